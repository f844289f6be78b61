"""The host's side of a watched program. The hook inside the program is in worker/watch."""
