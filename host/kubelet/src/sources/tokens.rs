//! One pod's service-account tokens.

use std::time::Duration;

use davit_lifecycle::{AdmittedPod, PodExt};
use k8s_openapi::api::authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{Pod, ServiceAccount, ServiceAccountTokenProjection};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::Instant;

use crate::requests::{describe, with_timeout};
use crate::write_queue::WriteQueue;

const LONGEST_USE: Duration = Duration::from_secs(24 * 3600);
const RETRY_AFTER: Duration = Duration::from_secs(10);

struct Token {
    /// Audience and lifetime, as asked for.
    asked: (Option<String>, Option<i64>),
    text: String,
    renew_at: Instant,
    expires_at: Instant,
}

#[derive(Default)]
pub(crate) struct Tokens(Vec<Token>);

impl Tokens {
    pub fn next_renewal(&self) -> Option<Instant> {
        self.0.iter().map(|token| token.renew_at).min()
    }

    /// A token that cannot be renewed is kept until it expires.
    pub async fn get(
        &mut self,
        client: &Client,
        queue: &WriteQueue,
        pod: &AdmittedPod,
        wanted: &ServiceAccountTokenProjection,
    ) -> Result<String, String> {
        let asked = (wanted.audience.clone().filter(|audience| !audience.is_empty()), wanted.expiration_seconds);
        let mut cached = self.0.iter_mut().find(|token| token.asked == asked);
        if let Some(token) = &mut cached {
            if Instant::now() < token.renew_at {
                return Ok(token.text.clone());
            }
            token.renew_at = Instant::now() + RETRY_AFTER;
        }
        match (request(client, queue, pod, asked).await, cached) {
            (Ok(token), _) => {
                let text = token.text.clone();
                self.0.retain(|old| old.asked != token.asked);
                self.0.reserve_exact(1);
                self.0.push(token);
                Ok(text)
            }
            (Err(_), Some(token)) if Instant::now() < token.expires_at => Ok(token.text.clone()),
            (Err(error), _) => Err(format!("failed to fetch token: {error}")),
        }
    }
}

async fn request(
    client: &Client,
    queue: &WriteQueue,
    pod: &Pod,
    asked: (Option<String>, Option<i64>),
) -> Result<Token, String> {
    let bound = BoundObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        name: pod.metadata.name.clone(),
        uid: pod.metadata.uid.clone(),
    };
    let audiences = asked.0.iter().cloned().collect();
    let spec = TokenRequestSpec { audiences, bound_object_ref: Some(bound), expiration_seconds: asked.1 };
    let request = TokenRequest { spec, ..TokenRequest::default() };
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), pod.pod_namespace());
    let account = pod.pod_spec().service_account_name.as_deref().unwrap_or("default");
    let _turn = queue.turn().await;
    let issued = Instant::now();
    let answer = with_timeout(accounts.create_token_request(account, &PostParams::default(), &request)).await;
    let answer = answer.map_err(|error| describe(&error))?;
    // The server may shorten the life. It is counted on this clock, which need not agree with the server's.
    let life =
        Duration::from_secs(answer.spec.expiration_seconds.unwrap_or(3600).clamp(60, u32::MAX.into()).unsigned_abs());
    let jitter = Duration::from_millis(fastrand::u64(..10_000));
    Ok(Token {
        asked,
        text: answer.status.ok_or("the API server's answer holds no token")?.token,
        renew_at: issued + life.mul_f64(0.8).min(LONGEST_USE) - jitter,
        expires_at: issued + life,
    })
}
