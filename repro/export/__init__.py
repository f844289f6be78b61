"""A case as a standalone script and a bug report, for a vendor."""
