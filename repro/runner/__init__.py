"""From a case to a journaled attempt: the one path for tests, soak, bisect and shrink."""
