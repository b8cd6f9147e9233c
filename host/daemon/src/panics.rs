//! Keeping a panic, which may be a library's answer to one node's files, from reaching any other node.

use std::panic::AssertUnwindSafe;

use anyhow::Result;
use futures::FutureExt;

/// The panic hook has logged where it happened.
#[derive(Debug, thiserror::Error)]
#[error("Davit met an internal error, which is a bug; please report it: {0}")]
pub struct Panic(String);

/// Runs `work`, and turns a panic in it into an error that holds a [`Panic`].
pub async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    // What `work` shares with others is behind locks that do not poison, and stays usable.
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Panic(message.unwrap_or("no message").to_owned()).into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_an_error_that_keeps_its_message() {
        let error = catch_panic::<()>(async { panic!("bad header {}", std::hint::black_box(7)) }).await.unwrap_err();
        assert!(error.is::<Panic>() && error.to_string().ends_with("bad header 7"), "{error}");
        let ordinary = catch_panic::<()>(async { anyhow::bail!("refused") }).await.unwrap_err();
        assert!(!ordinary.is::<Panic>());
    }
}
