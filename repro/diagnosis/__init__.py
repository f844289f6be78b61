"""From a log or an ending to a cause."""
