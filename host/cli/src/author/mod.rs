//! The commands with which a provider's author starts and builds one.

pub mod build;
pub mod new;
