//! Resource usage. A node's CPU is the sum of its pods', and so is its memory unless the provider measures a machine.

mod files;
mod io;
mod metrics;
mod sample;
mod summary;

pub(crate) use metrics::{counts, resources};
pub(crate) use sample::Sampler;
pub(crate) use summary::summary;
