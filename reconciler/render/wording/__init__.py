"""What every format shares: what is worth showing, and in which words."""
