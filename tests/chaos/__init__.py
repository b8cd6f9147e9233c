"""Kills a real Davit at random moments while Jobs run on Podman, and counts what went wrong."""
