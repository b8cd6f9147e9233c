//! What the host tells a guest, and takes from it.

#[cfg(target_arch = "wasm32")]
use crate::bindings::host as imported;
pub use crate::bindings::host::{Level, Owner, is_probe, keep_pipe, open_file, take_pipe};
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::stand_in as imported;

pub use imported::{cache_get, cache_set, identity, log, now, pod_json, settings};

/// One of this node's admitted pods, read into any type that has the fields wanted. None if there is no such pod, or it
/// does not fit the type.
pub fn pod<T: serde::de::DeserializeOwned>(uid: &str) -> Option<T> {
    serde_json::from_str(&pod_json(uid)?).ok()
}

/// Records a Kubernetes event on one of this node's pods.
pub fn pod_event(uid: &str, warning: bool, reason: &str, message: &str) {
    imported::pod_event(uid, None, warning, reason, message);
}

/// Like [`pod_event`], for an event about one container.
pub fn container_event(uid: &str, container: &str, warning: bool, reason: &str, message: &str) {
    imported::pod_event(uid, Some(container), warning, reason, message);
}

pub fn debug(message: impl AsRef<str>) {
    log(Level::Debug, message.as_ref());
}

pub fn info(message: impl AsRef<str>) {
    log(Level::Info, message.as_ref());
}

pub fn warn(message: impl AsRef<str>) {
    log(Level::Warning, message.as_ref());
}

pub fn sleep(milliseconds: u32) {
    crate::wait(&[], Some(milliseconds));
}

/// During `Watch::run`: these pods' workloads may have changed. Call it first with no UIDs.
pub fn changed(uids: &[String]) {
    crate::bindings::sink::changed(uids);
}

/// Without this a panic is a bare trap, with no message.
#[doc(hidden)]
pub extern "C" fn log_panics() {
    std::panic::set_hook(Box::new(|panic| log(Level::Error, &panic.to_string())));
}
