use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::AuthInfo;
use kube::{Client, Config};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::issuer::{Issued, Issuer, Purpose};

/// Trades a bootstrap token for the identity `system:node:NODE`, as a kubelet does, and waits for approval.
///
/// The certificate is kept in `folder`, so a restart needs no token. The client renews it until `cancel`, and goes
/// back to the token only if the certificate has expired.
pub async fn bootstrap_client(
    bootstrap: Config,
    node: &str,
    folder: &Path,
    cancel: CancellationToken,
) -> Result<Client> {
    let issuer = Issuer::new(Purpose::Client, node, folder)?;
    let with_token = Client::try_from(bootstrap.clone()).context("the bootstrap kubeconfig is unusable")?;
    let issued = match issuer.stored() {
        Some(issued) => issued,
        None => cancel
            .run_until_cancelled(issuer.obtain(|| with_token.clone()))
            .await
            .context("stopped while waiting for a client certificate")?
            .context("the bootstrap token got no client certificate")?,
    };
    let namespace = bootstrap.default_namespace.clone();
    let current = Arc::new(Mutex::new(client_for(&bootstrap, &issued)?));

    let latest = current.clone();
    let renewal = async move {
        let asker = |issued: Option<&Issued>| match issued {
            Some(issued) if !issued.is_expired() => latest.lock().clone(),
            _ => with_token.clone(),
        };
        let install = |issued: &Issued| match client_for(&bootstrap, issued) {
            Ok(client) => *latest.lock() = client,
            Err(error) => tracing::warn!("{error:#}"),
        };
        issuer.keep_fresh(Some(issued), asker, install).await;
    };
    tokio::spawn(cancel.run_until_cancelled_owned(renewal).in_current_span());

    // A whole new client behind this one, because pooled connections would go on showing the old certificate.
    let forward = tower::service_fn(move |request| {
        let client = current.lock().clone();
        async move { client.send(request).await }
    });
    Ok(Client::new(forward, namespace))
}

fn client_for(bootstrap: &Config, issued: &Issued) -> Result<Client> {
    let mut config = bootstrap.clone();
    config.auth_info = AuthInfo::default();
    config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(&issued.chain_pem));
    config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(&issued.key_pem).into());
    Client::try_from(config).context("the issued client certificate is unusable")
}
