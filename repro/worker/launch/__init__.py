"""Start a process, preload a framework, fork, and leave nothing behind."""
