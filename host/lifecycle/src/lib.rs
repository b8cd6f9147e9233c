//! A pod's life as pure logic: no I/O, no clock and no WebAssembly.
//!
//! [`Gate`] decides whether a node takes a pod, and gives a [`Verdict`]. A [`Machine`] takes the pod from there. It is
//! told what happened ([`Input`]) and what time it is ([`Now`]), and answers with what to do ([`Action`]), which includes
//! writing the status that it derives. [`run_pod_worker`] is the loop between a machine and its [`PodHost`].
//!
//! Two decisions concern a whole node: [`LeaseHolder`] says which replica may act, and [`strays`] says which workloads
//! belong to no pod. [`provisioning`] decides when a provider makes or deletes a volume, and [`pressure`] which pods
//! are evicted and which images removed.

mod admission;
mod backoff;
mod claims;
mod container;
mod image;
mod lease;
mod machine;
pub mod pressure;
mod protocol;
pub mod provisioning;
mod quantity;
mod record;
mod references;
mod resize;
mod sizes;
mod spec;
mod status;
mod sweep;
mod time;
mod volumes;
mod waiting;
mod worker;

pub use admission::{
    AdmittedPod, Allowances, FEATURES, Feature, Gate, Permit, Refusal, RefusalReason, Reservation, ResizeRequest,
    Severity, Usage, Verdict, has_begun, supports,
};
pub use claims::{PROVISIONED_DRIVER, claim_name, is_resolved_by_host};
pub use image::{BadImageName, ImageName};
pub use lease::{Authority, Claim, LeaseHolder, LeaseView, RENEW_EVERY, ReplicaId, TAKE_OVER_AFTER, VALID_FOR};
pub use machine::{DormantMachine, Machine, PodSummary};
pub use protocol::{
    Action, Arrival, Call, Event, Failure, HookKind, HookResult, Input, NodeFacts, Notice, Pace, ProbeKind,
    ProbeResult, Reply, ResizeVerdict, TunnelAddress, WriteError,
};
pub use quantity::{BadQuantity, amounts, parse_amount, to_quantity};
pub use references::{
    ObjectKind, Reference, env_references, pull_secret_references, storage_secret, volume_references,
};
pub use resize::Obstacle;
pub use spec::{PodExt, capability_name, field_path, pull_policy};
pub use sweep::{Claimant, Stray, strays};
pub use time::{Monotonic, Now};
pub use volumes::{AUTOMATIC_TOKEN_PREFIX, is_automatic_token_mount, volume_kind};
pub use worker::{Inbox, PodHost, Shutdown, Wake, run_pod_worker};
