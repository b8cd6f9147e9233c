//! A pod's life as pure logic: no I/O and no clock.
//!
//! [`Gate`] decides whether a node takes a pod, and a [`Machine`] takes it from there: it is told what happened and
//! what time it is, and answers with what to do. [`Tenure`] and [`strays`] are the two decisions that concern a whole
//! node.

mod admission;
mod image;
mod machine;
mod quantity;
mod record;
mod spec;
mod status;
mod sweep;
mod tenure;
mod time;
mod track;

pub use admission::{
    Allowances, FEATURES, Feature, Gate, Refusal, Severity, Share, Usage, Verdict, is_automatic_token_mount, supports,
    volume_kind,
};
pub use image::{BadImageName, ImageName};
pub use machine::{
    Action, Arrival, Call, Event, Failure, HookKind, Input, Machine, NodeFacts, Pace, ProbeKind, ProbeResult, Reply,
    Standing, WriteError,
};
pub use quantity::{BadQuantity, amounts, parse_amount, to_quantity};
pub use spec::{PodExt, field_path, pull_policy};
pub use sweep::{Stray, strays};
pub use tenure::{Claim, LeaseView, RENEW_EVERY, TAKE_OVER_AFTER, Tenure, VALID_FOR};
