//! Builds a Rust guest and turns it into a component.
