"""The parts of one run's card and report."""
