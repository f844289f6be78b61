"""Start, watch and end a process."""
