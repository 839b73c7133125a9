"""Render Markdown for pull-request comments, and annotations for GitHub Actions."""
