//! Keeps the provider's relay running, if it has one, so that agents which cannot dial Davit reach it all the same.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use davit_backend::{Backend, Pipe};
use davit_lifecycle::Event;
use davit_model::{Error, ErrorKind, Result};
use davit_network::tunnel::Tunnel;
use tokio::time::{Instant, sleep};

use crate::context::NodeContext;

const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();
/// An earlier relay may hold the port for a moment, so a first failure is no news.
const FAILURES_WORTH_TELLING: u32 = 3;

pub(super) async fn run(node: &NodeContext, backend: &dyn Backend) {
    let (mut providers, mut networks) = (backend.info(), node.network.subscribe());
    loop {
        let has_relay = providers.borrow_and_update().capabilities.tunnel_relay;
        let tunnel = networks.borrow_and_update().tunnel().filter(|_| has_relay);
        let relay = async {
            if let Some(tunnel) = tunnel {
                Box::pin(keep_relaying(node, backend, &tunnel)).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            () = relay => {}
            Ok(()) = providers.changed() => {}
            Ok(()) = networks.changed() => {}
        }
    }
}

/// Returns if the provider's settings ask for no relay.
async fn keep_relaying(node: &NodeContext, backend: &dyn Backend, tunnel: &Tunnel) {
    let (mut pauses, mut failures) = (PAUSES.build(), 0);
    loop {
        let started = Instant::now();
        let outcome = relay_once(backend, tunnel).await;
        match outcome {
            Err(error) if error.kind == ErrorKind::Unsupported => return,
            _ if started.elapsed() > 4 * LONGEST_PAUSE => (pauses, failures) = (PAUSES.build(), 0),
            Ok(()) => {}
            Err(error) => {
                failures += 1;
                if failures == FAILURES_WORTH_TELLING {
                    let message = format!("the tunnel's relay does not run: {}", error.message);
                    node.errors.note(message.clone());
                    node.record_node_event(Event::warning("TunnelRelayFailed", message));
                }
            }
        }
        sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
    }
}

async fn relay_once(backend: &dyn Backend, tunnel: &Tunnel) -> Result<()> {
    let failed = |error: std::io::Error| Error::new(ErrorKind::Unavailable, error.to_string());
    let (carrier, ended) = tunnel.serve_relay().map_err(failed)?;
    let (near, far) = Pipe::pair();
    let silence = async {
        // Once the carrier has ended in good order, the provider's answer says why.
        tokio::try_join!(
            async {
                near.relay(carrier).await;
                Ok(())
            },
            ended
        )?;
        std::future::pending().await
    };
    tokio::select! {
        outcome = backend.tunnel_relay(far) => outcome,
        Err::<(), _>(error) = silence => Err(failed(error)),
    }
}
