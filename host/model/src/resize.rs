//! Changing the resources of containers that run, as in the `resize` interface.

use serde::{Deserialize, Serialize};

use crate::aliases::Amounts;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ContainerSize {
    pub name: String,
    pub instance: u32,
    pub requests: Amounts,
    pub limits: Amounts,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ResizeOutcome {
    Done,
    InProgress,
    Deferred(String),
    Infeasible(String),
}
