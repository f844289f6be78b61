"""What is kept on disk: the journal, runs as they are read back, and the searches' state."""
