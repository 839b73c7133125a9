"""Markdown for pull requests, and GitHub's annotations."""
