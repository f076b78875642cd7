"""Models that are agents: each decides its own requests, and runs its own tools."""
