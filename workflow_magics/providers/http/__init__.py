"""One request to a model's server: bounding it, sending it, reading its reply and billing it."""
