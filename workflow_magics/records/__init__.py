"""What a run leaves behind: events, the journal, the fold, the store and the replay index."""
