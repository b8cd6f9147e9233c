//! Who a caller is, and whether the cluster lets them do what they ask.

mod cache;
mod client_ca;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use davit_tls::Purpose;
use http::HeaderMap;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::{Api, PostParams};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, UnixTime};

use cache::ReviewCache;
use client_ca::ClientAuthorities;
pub use client_ca::ClientCa;

const KEEP_IDENTITY: Duration = Duration::from_secs(120);
const KEEP_PERMISSION: Duration = Duration::from_secs(300);
const KEEP_REFUSAL: Duration = Duration::from_secs(30);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// What the nodes of one cluster share.
pub struct Access {
    pub(crate) client: kube::Client,
    authorities: ClientAuthorities,
    identities: ReviewCache<Option<UserInfo>>,
    permissions: ReviewCache<bool>,
    last_warning: Mutex<Option<Instant>>,
}

impl Access {
    pub fn new(client: &davit_kubeconfig::Client, client_ca: ClientCa) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            authorities: ClientAuthorities::new(client.clone(), client_ca)?,
            client: client.kube().clone(),
            identities: ReviewCache::new(),
            permissions: ReviewCache::new(),
            last_warning: Mutex::default(),
        }))
    }

    /// None for a caller who proved nothing.
    pub(crate) async fn identify(&self, chain: &[CertificateDer<'_>], headers: &HeaderMap) -> Result<Option<UserInfo>> {
        if let Some((leaf, intermediates)) = chain.split_first() {
            let authorities = self.authorities.current().await?;
            match authorities.map(|trusted| trusted.verify(leaf, intermediates, Purpose::Client, UnixTime::now())) {
                Some(Ok(())) => return Ok(subject(leaf)),
                Some(Err(error)) => self.warn_of_certificate(&error.to_string()),
                None => self.warn_of_certificate("no client CA is known"),
            }
        }
        match bearer_token(headers) {
            Some(token) => self.identities.get(token.as_bytes(), self.review_token(token)).await,
            None => Ok(None),
        }
    }

    fn warn_of_certificate(&self, cause: &str) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= WARN_EVERY) {
            *last = Some(Instant::now());
            tracing::warn!(
                "refused a client certificate ({cause}); if it is the API server's, name its CA with --client-ca-file"
            );
        }
    }

    async fn review_token(&self, token: &str) -> Result<(Option<UserInfo>, Duration)> {
        let spec = TokenReviewSpec { token: Some(token.into()), audiences: None };
        let review = TokenReview { spec, ..Default::default() };
        let answer = Api::all(self.client.clone()).create(&PostParams::default(), &review).await;
        let status = answer.context("cannot create a TokenReview")?.status;
        let user = status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user);
        let lifetime = if user.is_some() { KEEP_IDENTITY } else { KEEP_REFUSAL };
        Ok((user, lifetime))
    }

    pub(crate) async fn allows(&self, user: &UserInfo, verb: &str, node: &str, subresource: &str) -> Result<bool> {
        let spec = SubjectAccessReviewSpec {
            user: user.username.clone(),
            uid: user.uid.clone(),
            groups: user.groups.clone(),
            extra: user.extra.clone(),
            resource_attributes: Some(ResourceAttributes {
                verb: Some(verb.into()),
                version: Some("v1".into()),
                resource: Some("nodes".into()),
                subresource: Some(subresource.into()),
                name: Some(node.into()),
                ..Default::default()
            }),
            non_resource_attributes: None,
        };
        let question = serde_json::to_vec(&spec)?;
        let ask = async {
            let review = SubjectAccessReview { spec, ..Default::default() };
            let answer = Api::all(self.client.clone()).create(&PostParams::default(), &review).await;
            let allowed = answer.context("cannot create a SubjectAccessReview")?.status.is_some_and(|s| s.allowed);
            Ok((allowed, if allowed { KEEP_PERMISSION } else { KEEP_REFUSAL }))
        };
        self.permissions.get(&question, ask).await
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(http::header::AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn subject(certificate: &[u8]) -> Option<UserInfo> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let subject = certificate.subject();
    // Go, and so the API server, takes the last common name.
    let name = subject.iter_common_name().last()?.as_str().ok().filter(|name| !name.is_empty())?;
    let groups = subject.iter_organization().filter_map(|group| group.as_str().ok()).chain(["system:authenticated"]);
    Some(UserInfo { username: Some(name.into()), groups: Some(groups.map(Into::into).collect()), ..Default::default() })
}
