"""A run: open, plan, lease, attempt, close. pytest and the searches are its clients."""
