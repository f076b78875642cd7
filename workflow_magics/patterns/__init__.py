"""Common shapes of work, written on `agent()` and groups. They count nothing themselves."""
