"""What the store knows of each kind of call, and the usage to expect from that."""
