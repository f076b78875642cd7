"""What a call asks for: its options, history, files, workspace and fallbacks, once they are checked."""
