"""Find which change stops a failure, and whose fault that makes it."""
