//! The values of the `volumes` interface, through which a provider makes volumes for claims.

use serde::{Deserialize, Serialize};

use crate::aliases::Pairs;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct VolumeRequest {
    pub name: String,
    pub claim: String,
    pub bytes: u64,
    pub access_modes: Vec<String>,
    pub parameters: Pairs,
}

/// The answer to making or deleting a volume.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct VolumeOutcome {
    pub bytes: Option<u64>,
    pub again_ms: Option<u32>,
}
