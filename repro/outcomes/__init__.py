"""The words for what happened to an attempt."""
