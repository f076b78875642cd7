"""A run's state as HTML, Markdown and plain text."""
