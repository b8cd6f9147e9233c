//! One repository of a registry, signed in to.

use std::io::Cursor;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use davit_config::Remote;
use davit_config::text::one_line;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Failure, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
    OciDescriptor, OciImageManifest,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};

use crate::digest::{digest, is_digest};
use crate::login::{self, Login};
use crate::token;

const PLAIN_HTTP_VARIABLE: &str = "DAVIT_PLAIN_HTTP_REGISTRIES";
/// For all but a blob, which only has to keep moving.
const ANSWER_TIME: Duration = Duration::from_secs(10);
const MAX_MANIFEST_MIB: usize = 4;
/// With indexes and images, so that a wrong reference is told apart from a missing one.
const MANIFEST_TYPES: [&str; 4] =
    [OCI_IMAGE_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE];

/// The kinds of failure that callers act on. Look for one in an error's chain with [`Self::is`].
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum RegistryError {
    #[error("the registry is down or out of reach")]
    Down,
    #[error("the registry does not have it; check the repository and the tag")]
    Missing,
    #[error("the registry refused access; sign in with `docker login`, or set DOCKER_CONFIG")]
    Refused,
}

impl RegistryError {
    pub fn is(self, error: &anyhow::Error) -> bool {
        error.downcast_ref() == Some(&self)
    }
}

pub struct Repository {
    client: Client,
    auth: RegistryAuth,
    reference: Reference,
}

impl Repository {
    pub async fn open(remote: &Remote, operation: RegistryOperation) -> Result<Self> {
        let plain = remote.is_plain_http(&std::env::var(PLAIN_HTTP_VARIABLE).unwrap_or_default());
        davit_tls::install_provider();
        let client = Client::try_from(ClientConfig {
            protocol: if plain { ClientProtocol::Http } else { ClientProtocol::Https },
            use_monolithic_push: true,
            // The clock also runs while a request's body is sent.
            read_timeout: (operation == RegistryOperation::Pull).then_some(ANSWER_TIME * 3),
            connect_timeout: Some(ANSWER_TIME),
            user_agent: token::USER_AGENT,
            ..ClientConfig::default()
        })?;
        let reference = remote.reference.clone();
        let auth = match login::find(reference.registry()).await? {
            // A push can outlast a token, and the client renews only those that it asked for itself.
            Login::Ready(auth) if operation == RegistryOperation::Push => auth,
            login => {
                let (http, scheme) = (token::client(&login, ANSWER_TIME)?, if plain { "http" } else { "https" });
                with_timeout(token::sign_in(&http, scheme, &reference, login, operation)).await?
            }
        };
        // Left to itself, the client would hide a failed sign-in.
        with_timeout(client.auth(&reference, &auth, operation)).await?;
        Ok(Self { client, auth, reference })
    }

    /// Asks with HEAD, which registries do not count as a pull.
    pub async fn digest(&self) -> Result<String> {
        with_timeout(self.client.fetch_manifest_digest(&self.reference, &self.auth)).await
    }

    pub async fn manifest(&self) -> Result<String> {
        self.manifest_at(&self.reference).await
    }

    /// The client checks a manifest against the digest by which it was asked for.
    async fn manifest_at(&self, reference: &Reference) -> Result<String> {
        let (bytes, _) = with_timeout(self.client.pull_manifest_raw(reference, &self.auth, &MANIFEST_TYPES)).await?;
        ensure!(bytes.len() <= MAX_MANIFEST_MIB << 20, "its manifest is over the limit of {MAX_MANIFEST_MIB} MiB");
        String::from_utf8(bytes.into()).context("its manifest is not text")
    }

    /// The layers under another tag or digest of this repository.
    pub async fn layers_if_any(&self, name: &str) -> Result<Vec<OciDescriptor>> {
        let (registry, repository) = (self.reference.registry().into(), self.reference.repository().into());
        let make = if name.contains(':') { Reference::with_digest } else { Reference::with_tag };
        match self.manifest_at(&make(registry, repository, name.into())).await {
            Ok(text) => {
                Ok(serde_json::from_str::<OciImageManifest>(&text).map(|found| found.layers).unwrap_or_default())
            }
            Err(error) if RegistryError::Missing.is(&error) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// The digests of the manifests that refer to one. Not filtered by type, which cosign lists wrongly in a registry
    /// that lacks the referrers API.
    pub async fn referrers(&self, digest: &str) -> Result<Vec<String>> {
        let index =
            with_timeout(self.client.pull_referrers(&self.reference.clone_with_digest(digest.into()), None)).await?;
        Ok(index.manifests.into_iter().map(|entry| entry.digest).filter(|digest| is_digest(digest)).collect())
    }

    /// The client checks its digest. Other URLs that the descriptor lists are not followed.
    pub async fn blob(&self, layer: &OciDescriptor, max_mib: u64) -> Result<Bytes> {
        ensure!(is_digest(&layer.digest), "a layer's digest is not SHA-256");
        let size = u64::try_from(layer.size).ok().filter(|size| *size <= max_mib << 20);
        let size =
            size.with_context(|| format!("a layer of {} bytes is over the limit of {max_mib} MiB", layer.size))?;
        // It cannot grow, so the registry cannot send more than the manifest said.
        let mut bytes = vec![0; size.try_into()?];
        let mut cursor = Cursor::new(&mut bytes[..]);
        self.client.pull_blob(&self.reference, layer.digest.as_str(), &mut cursor).await.map_err(explain)?;
        ensure!(cursor.position() == size, "a layer is shorter than its manifest says");
        Ok(bytes.into())
    }

    pub async fn push(&self, blobs: [Bytes; 2], manifest: Bytes) -> Result<()> {
        for blob in blobs {
            self.client.push_blob(&self.reference, blob.clone(), &digest(&blob)).await.map_err(explain)?;
        }
        self.client
            .push_manifest_raw(&self.reference, manifest, OCI_IMAGE_MEDIA_TYPE.parse()?)
            .await
            .map_err(explain)?;
        Ok(())
    }
}

async fn with_timeout<T>(request: impl Future<Output = Result<T, Failure>>) -> Result<T> {
    let silent = |_| anyhow!("no answer in {ANSWER_TIME:?}").context(RegistryError::Down);
    tokio::time::timeout(ANSWER_TIME, request).await.map_err(silent)?.map_err(explain)
}

fn explain(failure: Failure) -> anyhow::Error {
    let kind = match &failure {
        Failure::RequestError(_) | Failure::ServerError { code: 408 | 429 | 500.., .. } => Some(RegistryError::Down),
        Failure::ServerError { code: 404, .. } => Some(RegistryError::Missing),
        Failure::ServerError { code: 401 | 403, .. } => Some(RegistryError::Refused),
        Failure::UnauthorizedError { .. } | Failure::AuthenticationFailure(_) => Some(RegistryError::Refused),
        Failure::RegistryError { envelope, .. } => envelope.errors.iter().find_map(|error| match error.code {
            OciErrorCode::Toomanyrequests => Some(RegistryError::Down),
            OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::NotFound => {
                Some(RegistryError::Missing)
            }
            OciErrorCode::Unauthorized | OciErrorCode::Denied => Some(RegistryError::Refused),
            _ => None,
        }),
        _ => None,
    };
    // A blob's URL may be a signed one, to which the registry redirected.
    let detail = match failure {
        Failure::RequestError(error) => format!("{:#}", anyhow::Error::new(error.without_url())),
        Failure::ServerError { code, message, .. } => format!("HTTP {code} {message}"),
        other => other.to_string(),
    };
    let error = anyhow!("{:.500}", one_line(detail.trim()));
    match kind {
        Some(kind) => error.context(kind),
        None => error,
    }
}
