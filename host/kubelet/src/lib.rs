//! Runs one node: its Node object, Lease and pods.
