//! What the `slurm` provider and `davit-runner` say to each other.
//!
//! The provider sends a [`login::Request`] to the runner on the login node, which stores a [`spec::Pod`] on the shared
//! file system. The runner in the job carries that out, and stores a [`status::Status`] beside it. Sessions such as
//! `kubectl exec` travel as [`frames`].
//!
//! A job outlives the Davit that submitted it. A later release must therefore read all that an earlier one stored, and
//! the other way round: add only fields that have a default, and rename none.

pub mod frames;
pub mod log;
pub mod login;
pub mod spec;
pub mod status;

/// Nanoseconds since 1970.
pub type Timestamp = u64;

/// The runner prints this before anything else, so that what a login script prints can be skipped.
pub const GREETING: &[u8] = b"\n--- davit-runner ---\n";

/// What follows the greeting, if it has come.
pub fn after_greeting(output: &[u8]) -> Option<&[u8]> {
    let start = output.windows(GREETING.len()).position(|window| window == GREETING)?;
    output.get(start + GREETING.len()..)
}

/// Bytes as Base64 text, for `#[serde(with)]`.
mod base64_bytes {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
