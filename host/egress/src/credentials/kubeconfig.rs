//! The kind `kubeconfig`: a cluster's address, and the way to it and into it that kubectl would take.

use std::sync::Arc;

use async_trait::async_trait;
use davit_files::Reloading;
use davit_http::Route;
use davit_kubeconfig::{Config, Source};
use davit_model::{Pairs, Result};
use davit_tls::Trust;

use super::credential::{Credential, SignIn, unusable};
use super::parameters::Parameters;

struct Kubeconfig(Reloading<Arc<Config>>);

pub(super) fn build(mut parameters: Parameters) -> anyhow::Result<Arc<dyn Credential>> {
    let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    let source = match parameters.take("path") {
        Some(path) => Source::File(path.into()),
        // A pod's provider uses the pod's own cluster, even if the image happens to have a ~/.kube/config.
        None if !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST") => Source::ServiceAccount,
        None => Source::Ambient,
    };
    let context = parameters.take("context");
    parameters.finish()?;
    Ok(Arc::new(Kubeconfig(davit_kubeconfig::follow(source, context))))
}

#[async_trait]
impl Credential for Kubeconfig {
    async fn sign_in(&self) -> Result<SignIn> {
        let config = self.0.latest().map_err(unusable)?;
        let credential = config.credential().await.map_err(unusable)?;
        let route = Route { identity: credential.identity, ..config.route.clone() };
        Ok(SignIn { headers: credential.headers, keeps_trust: route.trust != Trust::System, route })
    }

    async fn facts(&self) -> Result<Pairs> {
        let config = self.0.latest().map_err(unusable)?;
        Ok(vec![("server".into(), config.server.clone()), ("namespace".into(), config.namespace.clone())])
    }

    async fn reject(&self, used: &SignIn) {
        if let Ok(config) = self.0.latest() {
            let used =
                davit_kubeconfig::Credential { headers: used.headers.clone(), identity: used.route.identity.clone() };
            config.reject(&used).await;
        }
    }

    fn files(&self) -> Option<String> {
        Some(self.0.latest().ok()?.credential_files.clone())
    }
}
