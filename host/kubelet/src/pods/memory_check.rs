//! Holds back a memory limit that would have the kernel kill its container.

use davit_backend::Backend;
use davit_model::{Error, ErrorKind, Result, WorkloadId};

/// Fails if a container uses as much as its new limit. Like the kubelet's check, it cannot see what is used a moment
/// later.
pub(super) async fn check(backend: &dyn Backend, id: &WorkloadId, limits: &[(String, u64)]) -> Result<()> {
    if limits.is_empty() || !backend.info().borrow().capabilities.stats {
        return Ok(());
    }
    // Of a kind that is retried, whatever the cause.
    let failure = |why: &str| Error::new(ErrorKind::Unavailable, format!("cannot decrease memory limits: {why}"));
    let usage = backend.stats(std::slice::from_ref(id)).await.map_err(|error| failure(&error.message))?.concat();
    let objection = |(name, limit): &(String, u64)| {
        let Some(usage) = usage.iter().find(|usage| usage.name == *name) else {
            return Some(format!("missing container {name:?} memory usage"));
        };
        let used = usage.memory_bytes.unwrap_or(usage.working_set_bytes);
        (used >= *limit).then(|| {
            format!("attempting to set container {name:?} memory limit ({limit}) below current usage ({used})")
        })
    };
    let objections: Vec<_> = limits.iter().filter_map(objection).collect();
    if objections.is_empty() { Ok(()) } else { Err(failure(&objections.join(", "))) }
}
