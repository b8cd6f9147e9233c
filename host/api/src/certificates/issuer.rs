//! Gets a node's certificate from the cluster through a CertificateSigningRequest, and keeps it on disk.

use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::api::{Api, ObjectMeta, PostParams};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};
use tokio::time::sleep;
use x509_parser::extensions::GeneralName;

const SLOWEST_POLL: Duration = Duration::from_secs(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(300);
/// Keeps a signer whose certificates are due at once from being asked in a tight loop.
const AFTER_SUCCESS: Duration = Duration::from_secs(5);
/// The pauses between looks at a request that awaits approval.
const POLLS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_factor(1.25)
    .with_max_delay(SLOWEST_POLL)
    .without_max_times();
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(10)).with_max_delay(SLOWEST_RETRY).without_max_times();

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Client,
    Serving(IpAddr),
}

#[derive(Clone)]
pub(super) struct Issued {
    pub(super) pair: Arc<CertifiedKey>,
    chain_pem: String,
    key_pem: String,
    /// In seconds since 1970, as is `expires`.
    renew_at: i64,
    expires: i64,
}

impl Issued {
    pub(super) fn is_expired(&self) -> bool {
        self.expires <= now()
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub(super) struct Issuer {
    purpose: Purpose,
    /// `client` or `server`.
    role: &'static str,
    node: String,
    folder: PathBuf,
}

impl Issuer {
    pub(super) fn new(purpose: Purpose, node: &str, folder: &Path) -> Result<Self> {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(|| {
            format!("cannot make the certificate folder {}; choose another with --cert-dir", folder.display())
        })?;
        let role = if matches!(purpose, Purpose::Client) { "client" } else { "server" };
        Ok(Self { purpose, role, node: node.into(), folder: folder.into() })
    }

    fn path(&self, ending: &str) -> PathBuf {
        self.folder.join(format!("{}-{}{ending}", self.node, self.role))
    }

    /// It holds the key too.
    pub(super) fn certificate_file(&self) -> PathBuf {
        self.path(".pem")
    }

    /// The certificate from an earlier run, if it is still right for this node.
    pub(super) fn stored(&self) -> Option<Issued> {
        let path = self.certificate_file();
        let text = std::fs::read_to_string(&path).ok()?;
        let (key, chain) = text.split_at(text.find("-----BEGIN CERTIFICATE-----")?);
        self.accept(chain, key).inspect_err(|error| tracing::info!("replacing {}: {error:#}", path.display())).ok()
    }

    fn accept(&self, chain_pem: &str, key_pem: &str) -> Result<Issued> {
        let pair = davit_tls::certified_key(chain_pem.as_bytes(), key_pem.as_bytes())?;
        let (_, leaf) = x509_parser::parse_x509_certificate(pair.end_entity_cert()?)?;
        if let Purpose::Serving(ip) = self.purpose {
            let octets = match ip {
                IpAddr::V4(ip) => ip.octets().to_vec(),
                IpAddr::V6(ip) => ip.octets().to_vec(),
            };
            let names = leaf.subject_alternative_name()?.map(|names| &names.value.general_names);
            ensure!(names.is_some_and(|names| names.contains(&GeneralName::IPAddress(&octets))), "it is not for {ip}");
        }
        let (from, expires) = (leaf.validity().not_before.timestamp(), leaf.validity().not_after.timestamp());
        ensure!(expires > now(), "it has expired");
        // Spread, so that nodes that started together do not renew together.
        let renew_at = from + (expires - from) * fastrand::i64(70..90) / 100;
        Ok(Issued { pair, chain_pem: chain_pem.into(), key_pem: key_pem.into(), renew_at, expires })
    }

    /// Replaces the certificate whenever it is due, for ever. `client` picks the identity to ask with.
    pub(super) async fn keep_fresh(
        &self,
        mut current: Option<Issued>,
        client: impl Fn(Option<&Issued>) -> kube::Client,
        install: impl Fn(&Issued),
    ) {
        let mut retries = RETRIES.build();
        loop {
            // Short sleeps follow the wall clock across a suspend.
            while let Some(left) = current.as_ref().map(|issued| issued.renew_at - now()).filter(|left| *left > 0) {
                sleep(Duration::from_secs(left.unsigned_abs().min(60))).await;
            }
            match self.obtain(|| client(current.as_ref())).await {
                Ok(issued) => {
                    install(&issued);
                    current = Some(issued);
                    retries = RETRIES.build();
                    sleep(AFTER_SUCCESS).await;
                }
                Err(error) => {
                    let pause = retries.next().unwrap_or(SLOWEST_RETRY);
                    tracing::warn!("no new {} certificate, trying again in {pause:?}: {error:#}", self.role);
                    sleep(pause).await;
                }
            }
        }
    }

    /// Waits for approval. The key is saved first and names the request, so a restart resumes the same one.
    pub(super) async fn obtain(&self, client: impl Fn() -> kube::Client) -> Result<Issued> {
        let pending = self.path("-pending.key");
        let key = match std::fs::read_to_string(&pending).ok().and_then(|pem| KeyPair::from_pem(&pem).ok()) {
            Some(key) => key,
            None => KeyPair::generate()?,
        };
        self.save(&pending, &key.serialize_pem())?;
        let answer = self.await_answer(&client, &self.request(&key)?).await?;
        let issued = answer.and_then(|chain| self.accept(&chain, &key.serialize_pem()));
        if let Ok(issued) = &issued {
            self.save(&self.certificate_file(), &format!("{}{}", issued.key_pem, issued.chain_pem))?;
            tracing::info!("got a {} certificate that lasts {} s", self.role, issued.expires - now());
        }
        // An answer is final either way, so the next request needs a new key.
        std::fs::remove_file(&pending).with_context(|| format!("cannot remove {}", pending.display()))?;
        issued
    }

    fn request(&self, key: &KeyPair) -> Result<CertificateSigningRequest> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.distinguished_name.push(DnType::CommonName, format!("system:node:{}", self.node));
        let mut digest = Sha256::new_with_prefix(key.public_key_raw());
        let signer = match self.purpose {
            Purpose::Client => "kubernetes.io/kube-apiserver-client-kubelet",
            Purpose::Serving(ip) => {
                params.subject_alt_names.push(SanType::IpAddress(ip));
                digest.update(ip.to_string());
                "kubernetes.io/kubelet-serving"
            }
        };
        let name = format!("davit-{:.200}-{}-{}", self.node, self.role, hex::encode(&digest.finalize()[..8]));
        Ok(CertificateSigningRequest {
            metadata: ObjectMeta { name: Some(name), ..Default::default() },
            spec: CertificateSigningRequestSpec {
                request: ByteString(params.serialize_request(key)?.pem()?.into_bytes()),
                signer_name: signer.into(),
                usages: Some(vec!["digital signature".into(), format!("{} auth", self.role)]),
                ..Default::default()
            },
            status: None,
        })
    }

    /// The outer error leaves the request open; the inner one is the cluster's refusal.
    async fn await_answer(
        &self,
        client: impl Fn() -> kube::Client,
        request: &CertificateSigningRequest,
    ) -> Result<Result<String>> {
        let name = request.metadata.name.as_deref().unwrap_or_default();
        match Api::all(client()).create(&PostParams::default(), request).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            Err(kube::Error::Api(status)) => {
                bail!("cannot create CertificateSigningRequest {name}: {}", status.message)
            }
            other => {
                other.context("cannot reach the API server")?;
            }
        }
        tracing::info!("CertificateSigningRequest {name} awaits approval: kubectl certificate approve {name}");
        let mut polls = POLLS.build();
        loop {
            match Api::<CertificateSigningRequest>::all(client()).get(name).await {
                Ok(found) => {
                    let status = found.status.unwrap_or_default();
                    let mut conditions = status.conditions.into_iter().flatten();
                    if let Some(end) = conditions.find(|condition| ["Denied", "Failed"].contains(&&*condition.type_)) {
                        let (verdict, why) = (end.type_.to_lowercase(), end.message.unwrap_or_default());
                        return Ok(Err(anyhow::anyhow!("CertificateSigningRequest {name}: {verdict}: {why}")));
                    }
                    if let Some(ByteString(chain)) = status.certificate {
                        return Ok(String::from_utf8(chain).map_err(Into::into));
                    }
                }
                Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403 | 404) => {
                    bail!("cannot read CertificateSigningRequest {name}: {}", status.message);
                }
                Err(error) => tracing::warn!(%error, "cannot read CertificateSigningRequest {name}"),
            }
            sleep(polls.next().unwrap_or(SLOWEST_POLL)).await;
        }
    }

    /// All at once, and readable by this user alone.
    fn save(&self, path: &Path, text: &str) -> Result<()> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(path)?)
        };
        write().map(drop).with_context(|| format!("cannot write {}; choose a folder with --cert-dir", path.display()))
    }
}
