//! Signing requests in. Credentials stay in the host, and are read again when they rotate.

mod azure;
mod certificate;
mod credential;
mod files;
mod kubeconfig;
mod oauth2;
mod parameters;
mod password;
mod token;

use std::sync::Arc;

use anyhow::bail;

pub(crate) use credential::{Credential, SignIn, mask};
pub(crate) use files::authority_file;
pub(crate) use parameters::Parameters;
pub use parameters::Supplied;

pub(crate) fn build(parameters: Parameters) -> anyhow::Result<Arc<dyn Credential>> {
    match parameters.kind.as_str() {
        "bearer-file" => password::bearer_file(parameters),
        "header-file" => password::header_file(parameters),
        "basic" => password::basic(parameters),
        "client-certificate" => certificate::build(parameters),
        "kubeconfig" => kubeconfig::build(parameters),
        "oauth2" => oauth2::build(parameters),
        "azure" => azure::build(parameters),
        "ssh" => bail!("it needs an origin that is written ssh://USER@HOST[:PORT]"),
        _ => bail!(
            "the kind must be bearer-file, header-file, basic, client-certificate, kubeconfig, oauth2, azure or ssh"
        ),
    }
}
