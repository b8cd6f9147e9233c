//! What a translation starts from, and what it gives.

use davit_sdk::Workload;
use davit_sdk::network::Ticket;
use serde_json::Value;

use crate::config::Config;
use crate::files::PodFiles;
use crate::marks::Marks;
use crate::script::Script;

pub struct Inputs<'a> {
    pub config: &'a Config,
    pub marks: &'a Marks<'a>,
    pub workload: &'a Workload,
    pub local: &'a Value,
    pub script: Option<&'a Script>,
    pub pod_files: &'a PodFiles,
    pub has_disk: bool,
    /// For a pod behind the node's tunnel.
    pub ticket: Option<&'a Ticket>,
}

#[derive(Default)]
pub struct Plan {
    pub secrets: Vec<Value>,
    pub pod: Value,
    pub runs_script: bool,
    /// Reasons and messages, for events.
    pub warnings: Vec<(&'static str, String)>,
}
