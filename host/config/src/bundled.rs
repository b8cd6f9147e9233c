//! The first-party providers that are built into the program.
//!
//! The binary embeds them and registers them here, so that a change to a provider rebuilds no other crate.

use std::sync::OnceLock;

pub struct Bundle {
    /// Every first-party provider, even in a build that holds none.
    pub names: &'static [&'static str],
    pub components: &'static [(&'static str, &'static [u8])],
    /// Why a provider in `names` is missing from `components`, and how to mend that.
    pub not_built: &'static str,
}

static REGISTERED: OnceLock<Bundle> = OnceLock::new();

/// Only the first call counts.
pub fn register(bundle: Bundle) {
    REGISTERED.get_or_init(|| bundle);
}

pub fn names() -> &'static [&'static str] {
    REGISTERED.get().map_or(&[], |bundle| bundle.names)
}

pub(crate) fn not_built() -> &'static str {
    REGISTERED.get().map_or("this program bundles no providers", |bundle| bundle.not_built)
}

pub(crate) fn get(name: &str) -> Option<&'static [u8]> {
    let (_, bytes) = REGISTERED.get()?.components.iter().find(|(bundled, _)| *bundled == name)?;
    Some(bytes)
}
