//! Joining a cluster with a bootstrap token.

use std::path::Path;

use anyhow::{Context, Result};
use davit_kubeconfig::Client;
use davit_tls::Identity;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::issuer::{Issued, Issuer, Purpose};

/// Trades a bootstrap token for the identity `system:node:NODE`, as a kubelet does, and waits for approval.
///
/// The certificate is kept in `folder`, so a restart needs no token. The client renews it until `cancel`, and goes
/// back to the token only if the certificate has expired.
pub async fn bootstrap_client(
    with_token: Client,
    node: &str,
    folder: &Path,
    cancel: CancellationToken,
) -> Result<Client> {
    let issuer = Issuer::new(Purpose::Client, node, folder)?;
    let issued = match issuer.stored() {
        Some(issued) => issued,
        None => cancel
            .run_until_cancelled(issuer.obtain(|| with_token.kube().clone()))
            .await
            .context("stopped while waiting for a client certificate")?
            .context("the bootstrap token got no client certificate")?,
    };
    let file = issuer.certificate_file();
    let as_node = with_token.with_certificate(Identity(issued.pair.clone()), &file);

    let client = as_node.clone();
    let renewal = async move {
        let asker = |issued: Option<&Issued>| match issued {
            Some(issued) if !issued.is_expired() => as_node.kube().clone(),
            _ => with_token.kube().clone(),
        };
        let install = |issued: &Issued| as_node.replace_certificate(Identity(issued.pair.clone()), &file);
        issuer.keep_fresh(Some(issued), asker, install).await;
    };
    tokio::spawn(cancel.run_until_cancelled_owned(renewal).in_current_span());
    Ok(client)
}
