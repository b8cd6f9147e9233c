//! Images, signals, logs, users and usage of single containers.

use serde::{Deserialize, Serialize};

use crate::aliases::Timestamp;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub id: String,
    pub user: String,
    pub size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    Terminate,
    Kill,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LogRequest {
    pub container: String,
    pub instance: u32,
    pub previous: bool,
    pub timestamps: bool,
    pub follow: bool,
    pub tail: Option<u32>,
    pub since: Option<Timestamp>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LogChunk {
    pub time: Option<Timestamp>,
    pub data: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ContainerUser {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ContainerUsage {
    pub name: String,
    pub time: Timestamp,
    pub cpu_nanoseconds: u64,
    pub working_set_bytes: u64,
    pub memory_bytes: Option<u64>,
    pub rss_bytes: Option<u64>,
}
