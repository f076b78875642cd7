"""A recorded run, played again by the real runtime: with no model and no script, on a virtual clock."""
