"""A run's life: the script, its calls and groups, and settling once."""
