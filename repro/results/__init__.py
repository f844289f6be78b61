"""The journal, and everything that is read from it."""
