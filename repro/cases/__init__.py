"""Models and matrices, and the cases that they expand to."""
