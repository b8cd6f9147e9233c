//! The summary's figures for networks and disks, which only some providers have and metrics-server never asks for.

use std::collections::HashMap;

use davit_model::{DiskUsage, InterfaceUsage};

use crate::node::Node;

pub(super) const PODS_PER_CALL: usize = 100;

#[derive(Default)]
pub(crate) struct IoSample {
    /// By the pod's UID.
    pub(super) networks: HashMap<String, Vec<InterfaceUsage>>,
    pub(super) disk: Option<DiskUsage>,
}

impl IoSample {
    /// What cannot be read is left out, so that the summary still has CPU and memory.
    pub(super) async fn take(node: &Node, uids: Vec<&str>) -> Self {
        let mut sample = Self::default();
        if !node.provider().capabilities.io_stats {
            return sample;
        }
        let ids: Vec<_> = uids.into_iter().filter_map(|uid| node.pods.by_uid(uid)?.workload).collect();
        // A node with no pods still has its disk.
        for start in (0..ids.len().max(1)).step_by(PODS_PER_CALL) {
            let batch = &ids[start..ids.len().min(start + PODS_PER_CALL)];
            match node.backend.io_stats(batch).await {
                Ok(usage) => {
                    sample.networks.extend(batch.iter().map(|id| id.uid.clone()).zip(usage.networks));
                    sample.disk = usage.disk;
                }
                Err(error) => {
                    tracing::warn!("cannot read the use of networks and disks: {}", error.message);
                    break;
                }
            }
        }
        sample
    }
}
