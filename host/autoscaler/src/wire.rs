//! The messages of cluster-autoscaler's `externalgrpc` service, with only the fields in use. Their numbers are the
//! same in every release.

use prost::Message;

#[derive(Message)]
pub(crate) struct Empty {}

/// Any message whose one field is a string: a group's ID, or the GPU label.
#[derive(Message)]
pub(crate) struct Text {
    #[prost(string, tag = "1")]
    pub(crate) value: String,
}

#[derive(Message)]
pub(crate) struct Group {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(int32, tag = "2")]
    pub(crate) min_size: i32,
    #[prost(int32, tag = "3")]
    pub(crate) max_size: i32,
    #[prost(string, tag = "4")]
    pub(crate) debug: String,
}

/// Also the answer that holds one group: on the wire, a list of one is the same.
#[derive(Message)]
pub(crate) struct Groups {
    #[prost(message, repeated, tag = "1")]
    pub(crate) groups: Vec<Group>,
}

#[derive(Message)]
pub(crate) struct Node {
    #[prost(string, tag = "1")]
    pub(crate) provider_id: String,
}

/// Also the request that holds one node, and no group.
#[derive(Message)]
pub(crate) struct Nodes {
    #[prost(message, repeated, tag = "1")]
    pub(crate) nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    pub(crate) group: String,
}

#[derive(Message)]
pub(crate) struct Size {
    #[prost(int32, tag = "1")]
    pub(crate) target: i32,
}

#[derive(Message)]
pub(crate) struct Resize {
    #[prost(int32, tag = "1")]
    pub(crate) delta: i32,
    #[prost(string, tag = "2")]
    pub(crate) group: String,
}

#[derive(Message)]
pub(crate) struct Instances {
    #[prost(message, repeated, tag = "1")]
    pub(crate) instances: Vec<Instance>,
}

#[derive(Message)]
pub(crate) struct Instance {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(message, optional, tag = "2")]
    status: Option<InstanceStatus>,
}

#[derive(Message)]
struct InstanceStatus {
    #[prost(int32, tag = "1")]
    state: i32,
    #[prost(message, optional, tag = "2")]
    error: Option<InstanceError>,
}

#[derive(Message)]
struct InstanceError {
    #[prost(string, tag = "1")]
    code: String,
    #[prost(string, tag = "2")]
    message: String,
    #[prost(int32, tag = "3")]
    class: i32,
}

/// The same encoded `v1.Node` twice: releases before 1.35 read the first field, and later ones the second.
#[derive(Message)]
pub(crate) struct Template {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) node_info: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) node_bytes: Vec<u8>,
}

pub(crate) fn size(count: u32) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

impl From<&davit_model::NodeGroup> for Group {
    fn from(group: &davit_model::NodeGroup) -> Self {
        let debug = format!("{} ({}, {} to {} servers)", group.name, group.id, group.min, group.max);
        Self { id: group.id.clone(), min_size: size(group.min), max_size: size(group.max), debug }
    }
}

impl From<davit_model::Instance> for Instance {
    fn from(instance: davit_model::Instance) -> Self {
        let state = match instance.state {
            davit_model::InstanceState::Running => 1,
            davit_model::InstanceState::Creating => 2,
            davit_model::InstanceState::Deleting => 3,
        };
        let error = instance.failure.map(|failure| InstanceError {
            code: failure.code,
            message: failure.message,
            class: if failure.out_of_resources { 1 } else { 99 },
        });
        Self { id: instance.id, status: Some(InstanceStatus { state, error }) }
    }
}
