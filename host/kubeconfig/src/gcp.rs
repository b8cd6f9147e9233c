//! The `gcp` auth-provider. kubectl dropped it in 1.26, but kube has it, and kubeconfigs that rely on that work.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{Request, Response, Uri};
use kube::client::ConfigExt;
use kube::config::AuthProviderConfig;
use tower::{BoxError, Layer, ServiceExt};

use crate::credential::Credential;
use crate::renewal::{Issued, Issuer};

/// kube's own errors quote the command's output.
const FAILED: &str = "the gcp auth-provider gave no token; use gke-gcloud-auth-plugin in its place";

/// The provider's `config`.
pub(crate) struct Gcp(pub BTreeMap<String, String>);

impl Issuer for Gcp {
    fn issue(&self) -> BoxFuture<'_, Result<Issued>> {
        let mut config = kube::Config::new(Uri::default());
        let provider = serde_json::json!({"name": "gcp", "config": self.0});
        Box::pin(async move {
            config.auth_info.auth_provider = Some(serde_json::from_value::<AuthProviderConfig>(provider)?);
            let layer =
                tokio::task::spawn_blocking(move || config.auth_layer().ok().flatten()).await?.context(FAILED)?;

            // kube offers its tokens only as a layer, so a blank request is passed through that.
            let take_header = tower::service_fn(|mut request: Request<String>| {
                std::future::ready(Ok::<_, BoxError>(Response::new(request.headers_mut().remove(AUTHORIZATION))))
            });
            let signing: BoxFuture<'static, _> =
                Box::pin(layer.layer(take_header).oneshot(Request::new(String::new())));
            let authorization = signing.await.ok().context(FAILED)?.into_body();
            Ok(Issued { credential: Credential::new(authorization, None), expires: None })
        })
    }
}
