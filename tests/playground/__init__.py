"""`./dev demo`, `./dev up` and `./dev down`."""
