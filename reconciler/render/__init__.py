"""Plans and status become text, Markdown, JSON and HTML."""
