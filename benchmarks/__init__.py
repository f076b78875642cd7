"""`python -m benchmarks` measures workflow-magics beside its peers. See docs/performance.md."""
