"""From a log, an ending or an install to a cause."""
