"""taskflow JSON: its schema, its expressions, and its phases, which are written on what scripts use."""
