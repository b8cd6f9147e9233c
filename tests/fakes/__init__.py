"""Strict stand-ins for the clouds that the tests cannot reach."""
