//! The keys with which to sign in: a file, a certificate, and those of an agent.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use russh::client::{AuthResult, Handle, Handler};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{Certificate, HashAlg, PrivateKey, PrivateKeyWithHashAlg, decode_secret_key};
use tokio::net::UnixStream;

use crate::settings::Keys;

const MAX_MIB: u64 = 1;
/// OpenSSH's default for `MaxAuthTries`, past which it hangs up.
const MAX_OFFERS: usize = 6;

enum Offer {
    File(Arc<PrivateKey>, Option<Box<Certificate>>),
    Agent(Box<AgentIdentity>),
}

/// The keys as they are at this moment, in the order in which they are offered.
pub(crate) struct Identity {
    offers: Vec<Offer>,
    agent: Option<AgentClient<UnixStream>>,
}

pub(crate) enum Verdict {
    Accepted,
    /// With what to mend.
    Refused(String),
    /// The connection ended before the server had judged any key.
    Undecided,
}

impl Keys {
    fn certificate_path(&self) -> Option<PathBuf> {
        let beside = |identity: &PathBuf| PathBuf::from(format!("{}-cert.pub", identity.display()));
        self.certificate_file.clone().or_else(|| self.identity_file.as_ref().map(beside))
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = PathBuf> {
        [self.identity_file.clone(), self.passphrase_file.clone(), self.certificate_path()].into_iter().flatten()
    }

    /// The agent, and the keys that it holds.
    pub(crate) async fn ask_agent(&self) -> Result<(Option<AgentClient<UnixStream>>, Vec<AgentIdentity>)> {
        let Some(socket) = &self.agent_socket else { return Ok((None, Vec::new())) };
        let unusable = || format!("cannot ask the SSH agent at {}; start it, or set identity-file", socket.display());
        let mut agent = AgentClient::connect_uds(socket).await.with_context(unusable)?;
        let held = agent.request_identities().await.with_context(unusable)?;
        Ok((Some(agent), held))
    }

    /// None if the key is locked and the agent may hold it.
    fn read_key(&self) -> Result<Option<PrivateKey>> {
        let Some(path) = &self.identity_file else { return Ok(None) };
        let (text, file) = (read_tidied(path)?, path.display());
        match (decode_secret_key(&text, None), &self.passphrase_file) {
            (Ok(key), _) => Ok(Some(key)),
            (Err(_), _) if text.starts_with("ssh-") || text.starts_with("ecdsa-") => {
                bail!("{file} is a public key; identity-file must be the private key, which has no .pub in its name")
            }
            (Err(_), Some(passphrase_file)) => {
                let passphrase = davit_files::read_text(passphrase_file, MAX_MIB)?;
                // Spaces around a passphrase are more often an editor's than the user's, but may be either.
                let line = passphrase.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
                let mut readings = [line.trim()].into_iter().chain(Some(line).filter(|line| *line != line.trim()));
                let key = readings.find_map(|passphrase| decode_secret_key(&text, Some(passphrase)).ok());
                let wrong = || anyhow!("the passphrase in {} does not open {file}", passphrase_file.display());
                key.ok_or_else(wrong).map(Some)
            }
            (Err(error), None) if matches!(error, russh::keys::Error::KeyIsEncrypted) || text.contains("ENCRYPTED") => {
                ensure!(self.agent_socket.is_some(), "{file} needs a passphrase; set passphrase-file, or use an agent");
                Ok(None)
            }
            (Err(_), None) => bail!("{file} is not an Ed25519, ECDSA or RSA private key"),
        }
    }

    fn read_certificate(&self) -> Result<Option<Certificate>> {
        let path = self.certificate_path().filter(|path| self.certificate_file.is_some() || path.exists());
        let Some(path) = path else { return Ok(None) };
        let words = read_tidied(&path)?.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
        let certificate = Certificate::from_openssh(&words).ok();
        certificate.with_context(|| format!("{} is not an OpenSSH certificate", path.display())).map(Some)
    }
}

/// Without the spaces and empty lines that copying a key by hand adds.
fn read_tidied(path: &Path) -> Result<String> {
    let text = davit_files::read_text(path, MAX_MIB)?;
    Ok(text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"))
}

impl Identity {
    pub async fn load(keys: &Keys) -> Result<Self> {
        // Opening a key is slow by design.
        let files = keys.clone();
        let read = move || anyhow::Ok((files.read_key()?, files.read_certificate()?));
        let (key, certificate) = tokio::task::spawn_blocking(read).await??;
        let (agent, held) = keys.ask_agent().await?;

        let key = key.map(Arc::new);
        let mut offers = Vec::new();
        if let Some(certificate) = certificate {
            let certified = certificate.public_key();
            if let Some(key) = key.clone().filter(|key| key.public_key().key_data() == certified) {
                offers.push(Offer::File(key, Some(certificate.into())));
            } else if held.iter().any(|identity| identity.public_key().key_data() == certified) {
                offers.push(Offer::Agent(Box::new(certificate.into())));
            } else if let Some(path) = &keys.certificate_file {
                bail!("the certificate {} is for another key", path.display());
            }
        }
        offers.extend(key.map(|key| Offer::File(key, None)));
        offers.extend(held.into_iter().map(|identity| Offer::Agent(identity.into())));
        ensure!(agent.is_none() || !offers.is_empty(), "the SSH agent holds no key; add one with ssh-add");
        ensure!(
            !offers.is_empty(),
            "there is no key to sign in with; set identity-file, agent-socket or control-socket"
        );
        offers.truncate(MAX_OFFERS);
        Ok(Self { offers, agent })
    }

    /// `now` is in seconds since 1970.
    pub async fn sign_in(&mut self, server: &mut Handle<impl Handler>, user: &str, now: u64) -> Verdict {
        let uses_rsa = self.offers.iter().any(|offer| offer.public_key().algorithm().is_rsa());
        let announced = if uses_rsa { server.best_supported_rsa_hash().await.ok().flatten().flatten() } else { None };
        let mut refused = Vec::new();
        for offer in &self.offers {
            // Never SHA-1, which is what no hash means.
            let hash = offer.public_key().algorithm().is_rsa().then(|| announced.unwrap_or(HashAlg::Sha512));
            match offer.make(server, user, hash, self.agent.as_mut()).await {
                Ok(AuthResult::Success) => return Verdict::Accepted,
                Ok(AuthResult::Failure { partial_success: true, .. }) => {
                    let why =
                        "it accepted the key, and wants a second factor; sign in with ssh, and set control-socket";
                    return Verdict::Refused(why.into());
                }
                // This is how the library reports a connection that has ended.
                Ok(AuthResult::Failure { remaining_methods, .. }) if remaining_methods.is_empty() => break,
                Ok(AuthResult::Failure { .. }) => refused.push(offer.describe(now)),
                Err(_) if server.is_closed() => break,
                Err(error) => refused.push(format!("{}, with which signing failed ({error})", offer.describe(now))),
            }
        }
        if refused.is_empty() {
            return Verdict::Undecided;
        }
        Verdict::Refused(format!("it did not accept {}; check the user's name and keys", refused.join(" or ")))
    }
}

impl Offer {
    fn public_key(&self) -> russh::keys::PublicKey {
        match self {
            Self::File(key, _) => key.public_key().clone(),
            Self::Agent(identity) => identity.public_key().into_owned(),
        }
    }

    fn certificate(&self) -> Option<&Certificate> {
        match self {
            Self::File(_, certificate) => certificate.as_deref(),
            Self::Agent(identity) => match &**identity {
                AgentIdentity::Certificate { certificate, .. } => Some(certificate),
                AgentIdentity::PublicKey { .. } => None,
            },
        }
    }

    fn describe(&self, now: u64) -> String {
        let what = match self.certificate() {
            Some(certificate) if certificate.valid_before() <= now => "the expired certificate of",
            Some(_) => "the certificate of",
            None => "the key",
        };
        format!("{what} {}", self.public_key().fingerprint(HashAlg::Sha256))
    }

    async fn make(
        &self,
        server: &mut Handle<impl Handler>,
        user: &str,
        hash: Option<HashAlg>,
        agent: Option<&mut AgentClient<UnixStream>>,
    ) -> Result<AuthResult> {
        let certificate = self.certificate().cloned();
        if let Self::File(key, _) = self {
            let key = PrivateKeyWithHashAlg::new(key.clone(), hash);
            return Ok(match certificate {
                Some(certificate) => server.authenticate_openssh_cert(user, key, certificate).await?,
                None => server.authenticate_publickey(user, key).await?,
            });
        }
        let agent = agent.context("there is no agent")?;
        Ok(match certificate {
            Some(certificate) => server.authenticate_certificate_with(user, certificate, hash, agent).await?,
            None => server.authenticate_publickey_with(user, self.public_key(), hash, agent).await?,
        })
    }
}
