//! Running out of Podman's locks. Podman 4 cannot say how many are free, so a refusal is the only sign.

use davit_sdk::{Error, Result, cache};

const EXHAUSTED: &str = "out-of-locks";
/// Someone else may free locks, and a node that takes no new pods would never find out.
const BELIEVED_FOR_MS: u32 = 120_000;

/// The error for a refusal that says there is no free lock, which is noted for [`check`]. None for any other.
pub fn notice_refusal(message: &str) -> Option<Error> {
    message.contains("exceeded num_locks").then(|| {
        cache::set(EXHAUSTED, &true, BELIEVED_FOR_MS);
        exhausted()
    })
}

pub fn notice_freed() {
    cache::set(EXHAUSTED, &false, BELIEVED_FOR_MS);
}

pub fn check() -> Result<()> {
    if cache::get(EXHAUSTED) == Some(true) { Err(exhausted()) } else { Ok(()) }
}

fn exhausted() -> Error {
    Error::no_capacity(
        "Podman has no free lock for another pod, container or volume; \
         delete pods, or raise `num_locks` in containers.conf and run `podman system renumber`",
    )
}
