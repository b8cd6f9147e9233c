//! Holding back creates that Azure has just refused.
//!
//! A subscription has 100 creates in five minutes and 300 an hour. The host would repeat a failed one every 30 s, so
//! three pods with a wrong image could use them all. Pods that would fail alike therefore share one back-off. A pod
//! whose image or pull secret has been mended no longer shares it, and is tried at once.

use davit_azure::marks::hashed_name;
use davit_sdk::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FIRST_SECONDS: u64 = 10;
const REMEMBER_MS: u32 = 15 * 60 * 1000;

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Images,
    Capacity,
}

#[derive(Deserialize, Serialize)]
struct Hold {
    seconds: u64,
    until: Timestamp,
    message: String,
}

impl Cause {
    fn of(error: &Error) -> Option<Self> {
        match error.kind {
            ErrorKind::NoCapacity => Some(Self::Capacity),
            _ => (error.reason == "ErrImagePull").then_some(Self::Images),
        }
    }

    /// Stands for the parts of a group that decide whether it fails in this way.
    fn key(self, workload: &Workload, group: &Value) -> String {
        let properties = &group["properties"];
        let of_each = |field: &str| -> Value {
            let all = ["initContainers", "containers"].into_iter().filter_map(|list| properties[list].as_array());
            all.flatten().map(|container| container["properties"][field].clone()).collect()
        };
        let parts = match self {
            Self::Images => json!([of_each("image"), properties["imageRegistryCredentials"]]),
            Self::Capacity => json!([of_each("resources"), properties["sku"], properties["priority"]]),
        };
        // Azure's message names the group, which another namespace must not see.
        hashed_name("hold", &format!("{} {parts}", workload.id.namespace))
    }

    /// Room comes free by itself, and soon. An image waits for a person.
    fn longest_seconds(self) -> u64 {
        if self == Self::Images { 300 } else { 60 }
    }

    fn error(self, hold: &Hold) -> Error {
        match self {
            Self::Images => Error::unavailable(&hold.message).with_reason("ImagePullBackOff"),
            Self::Capacity => Error::no_capacity(&hold.message),
        }
    }
}

/// Calls `send`, unless a group like this one was refused a short while ago.
pub fn guard(workload: &Workload, group: &Value, send: impl FnOnce() -> Result<()>) -> Result<()> {
    let hold = |cause: Cause| cache::get::<Hold>(&cause.key(workload, group));
    for cause in [Cause::Images, Cause::Capacity] {
        if let Some(hold) = hold(cause).filter(|hold| host::now() < hold.until) {
            return Err(cause.error(&hold));
        }
    }
    send().inspect_err(|error| {
        let Some(cause) = Cause::of(error) else { return };
        let seconds = match hold(cause) {
            // Another pod failed at the same time.
            Some(hold) if host::now() < hold.until => return,
            Some(hold) => (hold.seconds * 2).min(cause.longest_seconds()),
            None => FIRST_SECONDS,
        };
        let hold = Hold { seconds, until: host::now() + seconds * time::SECOND, message: error.message.clone() };
        cache::set(&cause.key(workload, group), &hold, REMEMBER_MS);
    })
}
