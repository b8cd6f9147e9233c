//! The native programs in `programs`, which `build.rs` compiles.

use davit_sdk::Result;

use crate::provider;

pub struct Programs {
    /// Go's name for it.
    architecture: &'static str,
    pub relay: &'static [u8],
    pub prober: &'static [u8],
}

const BUILT: &[Programs] = include!(concat!(env!("OUT_DIR"), "/programs.rs"));

/// Those for Podman's machine, unless the Rust that built this provider lacked its target.
pub fn find() -> Result<Option<&'static Programs>> {
    let architecture = provider::architecture()?;
    Ok(BUILT.iter().find(|programs| programs.architecture == architecture))
}
