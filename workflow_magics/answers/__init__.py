"""What counts as an answer, and reading a model's reply as one."""
