"""A run's life: starting, stopping and settling once."""
