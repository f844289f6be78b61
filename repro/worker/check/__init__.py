"""The float64 reference, and the comparison with it."""
