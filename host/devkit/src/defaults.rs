//! The cluster, node and time that a provider is given when there is no real cluster.

use jiff::Timestamp;

pub const CLUSTER: &str = "test-cluster";
pub const NODE: &str = "test-node";
pub const START: Timestamp = Timestamp::constant(1_704_067_200, 0);
