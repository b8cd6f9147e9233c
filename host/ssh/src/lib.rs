//! Runs commands and moves files over one SSH connection.
