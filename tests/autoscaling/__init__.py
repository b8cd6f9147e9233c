"""Davit beside the real metrics-server. `./dev autoscaling` builds it and runs these tests."""
