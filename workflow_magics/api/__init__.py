"""The Python door: options, starting a run, and the `Run` that comes back."""
