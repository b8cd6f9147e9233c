//! Groups of servers, for cluster-autoscaler.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::aliases::{Amounts, Pairs};
use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum InstanceState {
    Creating,
    Running,
    Deleting,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InstanceFailure {
    pub code: String,
    pub message: String,
    pub out_of_resources: bool,
}

/// One server of a node group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub id: String,
    pub state: InstanceState,
    pub failure: Option<InstanceFailure>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeGroup {
    pub id: String,
    pub name: String,
    pub min: u32,
    pub max: u32,
    pub instances: Vec<Instance>,
    pub handle: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GroupListing {
    pub groups: Vec<NodeGroup>,
    pub unreadable: Vec<String>,
    pub gpu_label: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Growth {
    pub made: Vec<Instance>,
    pub stopped_by: Option<Error>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// What a group's next Node would look like.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeTemplate {
    pub labels: Pairs,
    pub taints: Vec<Taint>,
    pub capacity: Amounts,
    pub allocatable: Amounts,
}

/// A provider that exports `node-groups`. Each method is a call of that interface.
#[async_trait]
pub trait NodeGroups: Send + Sync + 'static {
    async fn groups(&self) -> Result<GroupListing>;
    async fn grow(&self, group: &NodeGroup, count: u32) -> Result<Growth>;
    async fn remove(&self, group: &NodeGroup, instance: &str) -> Result<()>;
    async fn template(&self, group: &NodeGroup) -> Result<NodeTemplate>;
}
