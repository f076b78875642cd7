"""Users' code: tools and toolsets, and the threads, processes and clusters that it runs on."""
