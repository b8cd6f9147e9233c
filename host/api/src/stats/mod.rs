//! Resource usage. A node has no machine of its own, so its CPU and memory are the sum of its pods'.

mod io;
mod render;
mod sample;

pub(crate) use render::{counts, resources, summary};
pub(crate) use sample::Sampler;
