"""Any source to a plan: scripts, prompts, flows and saved workflows."""
