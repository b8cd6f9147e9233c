//! The first-party providers that `build.rs` built into this program.
//!
//! `NAMES` lists them all, even in a build that holds none; `NOT_BUILT` then says why, and how to mend it.

include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

pub fn get(name: &str) -> Option<&'static [u8]> {
    COMPONENTS.iter().find(|(bundled, _)| *bundled == name).map(|(_, bytes)| *bytes)
}
