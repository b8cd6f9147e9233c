//! Whose fault it is that a connection to a pod failed or was late.

use std::pin::pin;
use std::time::Duration;

use davit_lifecycle::ProbeResult;
use davit_model::DialError;
use tokio::time::{Instant, timeout_at};

use super::dialer::Dialer;

/// How much of a reply or of a command's output is kept.
pub(super) const OUTPUT_BYTES: usize = 10 * 1024;
/// A timer that fires this late shows that the process itself was not running.
const TIMER_SLACK: Duration = Duration::from_millis(500);

/// Whether the provider failed, or this process had no file, memory or local port left to connect with.
pub(super) fn is_the_nodes_fault(error: &DialError) -> bool {
    let DialError::Failed { source, .. } = error else { return matches!(error, DialError::Backend(_)) };
    matches!(
        source.raw_os_error(),
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS | libc::EADDRNOTAVAIL)
    )
}

pub(super) fn dial_result(error: &DialError, message: String) -> ProbeResult {
    if matches!(error, DialError::Outside(_)) || is_the_nodes_fault(error) {
        ProbeResult::Errored(message)
    } else {
        ProbeResult::Failed(message)
    }
}

/// `probe`'s result, or a failure with the message `late` once `limit` has passed, not counting the provider's time.
pub(super) async fn within(
    dialer: &Dialer,
    limit: Duration,
    probe: impl Future<Output = ProbeResult>,
    late: impl FnOnce() -> String,
) -> ProbeResult {
    let (started, mut probe) = (Instant::now(), pin!(probe));
    let deadline = || started + limit + dialer.excused();
    while Instant::now() < deadline() {
        if let Ok(result) = timeout_at(deadline(), &mut probe).await {
            return result;
        }
    }
    if deadline().elapsed() > TIMER_SLACK {
        return ProbeResult::Errored("Davit was paused or too busy to wait for the answer".into());
    }
    ProbeResult::Failed(late())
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
        let dialer = Dialer::new(Default::default(), None);
        let result = within(&dialer, Duration::from_millis(1), paused, String::new).await;
        assert!(matches!(result, ProbeResult::Errored(_)));
    }
}
