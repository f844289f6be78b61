"""Bisect and shrink."""
