"""Models behind an HTTP API, which pydantic-ai talks to."""
