"""Read meters, and the draw of every GPU, from a Prometheus server."""
