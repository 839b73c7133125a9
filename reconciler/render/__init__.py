"""Turn plans, status and reports into text, Markdown, JSON, HTML and Prometheus metrics."""
