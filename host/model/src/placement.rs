//! The labels and taints that a provider gives its Node.

use serde::{Deserialize, Serialize};

use crate::aliases::Pairs;
use crate::node_groups::Taint;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodePlacement {
    pub labels: Pairs,
    pub taints: Vec<Taint>,
}
