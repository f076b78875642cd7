"""What earlier runs offer a new call: its sample, why it has none, and the usage to expect."""
