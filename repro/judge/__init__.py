"""From what was observed of an attempt to its outcome and cause. Pure functions."""
