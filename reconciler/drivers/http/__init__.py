"""What the drivers that speak HTTP share: their settings, whom they trust, and why a connection failed."""
