//! Whose fault it is that a connection to a pod failed or was late.

use std::time::Duration;

use davit_lifecycle::ProbeResult;
use davit_model::DialError;
use tokio::time::{Instant, timeout};

/// How much of a reply or of a command's output is kept.
pub(super) const OUTPUT_BYTES: usize = 10 * 1024;
/// A timer that fires this late shows that the process itself was not running.
const TIMER_SLACK: Duration = Duration::from_millis(500);

/// Whether this process had no file, memory or local port left to connect with.
pub(super) fn is_exhaustion(error: &DialError) -> bool {
    let DialError::Failed { source, .. } = error else { return false };
    matches!(
        source.raw_os_error(),
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS | libc::EADDRNOTAVAIL)
    )
}

pub(super) fn dial_result(error: &DialError, message: String) -> ProbeResult {
    if matches!(error, DialError::Outside(_)) || is_exhaustion(error) {
        ProbeResult::Errored(message)
    } else {
        ProbeResult::Failed(message)
    }
}

/// `probe`'s result, or a failure with the message `late` once `limit` has passed.
pub(super) async fn within(
    limit: Duration,
    probe: impl Future<Output = ProbeResult>,
    late: impl FnOnce() -> String,
) -> ProbeResult {
    let started = Instant::now();
    match timeout(limit, probe).await {
        Ok(result) => result,
        Err(_) if started.elapsed() > limit + TIMER_SLACK => {
            ProbeResult::Errored("Davit was paused or too busy to wait for the answer".into())
        }
        Err(_) => ProbeResult::Failed(late()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_files_is_not_the_containers_fault() {
        let result = |code| {
            let error = DialError::Failed { address: String::new(), source: std::io::Error::from_raw_os_error(code) };
            dial_result(&error, String::new())
        };
        assert_eq!(result(libc::EMFILE), ProbeResult::Errored(String::new()));
        assert_eq!(result(libc::ECONNREFUSED), ProbeResult::Failed(String::new()));
    }

    #[tokio::test]
    async fn a_pause_of_the_process_is_not_the_containers_fault() {
        let paused = async {
            std::thread::sleep(TIMER_SLACK * 2);
            std::future::pending().await
        };
        assert!(matches!(within(Duration::from_millis(1), paused, String::new).await, ProbeResult::Errored(_)));
    }
}
