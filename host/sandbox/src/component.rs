//! A component that has been compiled, linked and type-checked.

use std::sync::{Arc, Weak};

use davit_model::{Capabilities, Description};
use sha2::{Digest, Sha256};

use crate::code::CompiledCode;

/// Whoever holds the lock compiles, so that nodes which start together share the work.
pub(crate) type Slot = tokio::sync::Mutex<Weak<Component>>;

/// Its code is freed when the last provider and call have let go of it.
pub struct Component {
    digest: String,
    description: Description,
    pub(crate) code: CompiledCode,
    _slot: Arc<Slot>,
}

impl Component {
    pub(crate) fn new(digest: String, description: Description, code: CompiledCode, slot: Arc<Slot>) -> Self {
        Self { digest, description, code, _slot: slot }
    }

    /// The SHA-256, in hex.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    pub fn capabilities(&self) -> Capabilities {
        self.code.capabilities()
    }
}

/// The SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
