"""Records, the journal, and everything that is read from them."""
