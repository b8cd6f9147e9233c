//! The signals that end a command.

use tokio::signal::unix::{SignalKind, signal};

/// Resolves on SIGTERM or SIGINT. They are caught from this call on, not only from the first poll.
pub fn stopped() -> impl Future<Output = ()> {
    let caught =
        signal(SignalKind::terminate()).and_then(|terminate| Ok((terminate, signal(SignalKind::interrupt())?)));
    async move {
        // Without handlers, the signals still end the process.
        let Ok((mut terminate, mut interrupt)) = caught else { return std::future::pending().await };
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// Like [`stopped`], and also when the terminal closes, for a command that has something to clean up.
pub fn stopped_or_hung_up() -> impl Future<Output = ()> {
    let (stopped, hangup) = (stopped(), signal(SignalKind::hangup()));
    async move {
        let Ok(mut hangup) = hangup else { return stopped.await };
        tokio::select! {
            () = stopped => {}
            _ = hangup.recv() => {}
        }
    }
}
