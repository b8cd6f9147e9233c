//! The server's identity and the pods' tokens. All are derived from one secret, so a restarted Davit, or another
//! replica, knows them without having stored any.

use std::fs;
use std::io::{ErrorKind, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use davit_tunnel::{Hello, PROTOCOL};
use rcgen::{CertificateParams, KeyPair};
use ring::hmac::{self, HMAC_SHA256};
use ring::rand::SystemRandom;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::NoServerSessionStorage;

use super::plan::TunnelSettings;

const SHORTEST_SECRET: usize = 32;
/// What comes before an Ed25519 seed in PKCS #8, from RFC 8410.
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// One node's.
pub struct Keys {
    tokens: hmac::Key,
    pub(super) public: [u8; 32],
    pub(super) tls: Arc<ServerConfig>,
}

impl Keys {
    pub fn load(settings: &TunnelSettings, node: &str) -> Result<Self> {
        let file = &settings.key_file;
        if settings.makes_key && !file.exists() {
            make_secret(file).with_context(|| format!("cannot write {}; set `tunnel_key_file`", file.display()))?;
        }
        let secret = fs::read(file).with_context(|| format!("cannot read the tunnel's key {}", file.display()))?;
        ensure!(
            secret.trim_ascii().len() >= SHORTEST_SECRET,
            "the tunnel's key {} is shorter than {SHORTEST_SECRET} bytes; make one with `openssl rand -hex 32`",
            file.display()
        );
        Self::derive(secret.trim_ascii(), node)
    }

    fn derive(secret: &[u8], node: &str) -> Result<Self> {
        let secret = hmac::Key::new(HMAC_SHA256, secret);
        let derive = |purpose| hmac::sign(&secret, format!("{purpose} {node}").as_bytes());
        let private = PrivatePkcs8KeyDer::from([&PKCS8_PREFIX, derive("identity").as_ref()].concat());
        let pair = KeyPair::try_from(&private)?;
        // TLS needs a certificate, though agents look only at who signs the handshake.
        let certificate = CertificateParams::default().self_signed(&pair)?;
        let mut tls = ServerConfig::builder_with_provider(davit_tls::provider().clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], private.into())?;
        tls.alpn_protocols = vec![PROTOCOL.into()];
        tls.session_storage = Arc::new(NoServerSessionStorage {});
        tls.send_tls13_tickets = 0;
        let tokens = hmac::Key::new(HMAC_SHA256, derive("tokens").as_ref());
        Ok(Self { tokens, public: pair.public_key_raw().try_into()?, tls: Arc::new(tls) })
    }

    pub(super) fn hello(&self, uid: &str, attempt: u32, address: Ipv4Addr) -> Hello {
        let mut token = [0; 32];
        token.copy_from_slice(hmac::sign(&self.tokens, &subject(uid, attempt, address)).as_ref());
        Hello { address, token }
    }

    /// Takes the same time however much of the token is right.
    pub(super) fn accepts(&self, uid: &str, attempt: u32, hello: &Hello) -> bool {
        hmac::verify(&self.tokens, &subject(uid, attempt, hello.address), &hello.token).is_ok()
    }
}

fn subject(uid: &str, attempt: u32, address: Ipv4Addr) -> Vec<u8> {
    [&address.octets(), &attempt.to_be_bytes(), uid.as_bytes()].concat()
}

/// Several nodes or processes may try at once. The first wins, and none sees half a file.
fn make_secret(file: &Path) -> Result<()> {
    let folder = file.parent().context("it has no folder")?;
    fs::create_dir_all(folder)?;
    let secret = ring::rand::generate::<[u8; 32]>(&SystemRandom::new()).ok().context("no random numbers")?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", hex::encode(secret.expose()))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(file) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_good_for_one_secret_node_pod_attempt_and_address() {
        let keys = |secret: &str, node| Keys::derive(secret.as_bytes(), node).unwrap();
        let hello = keys("secret", "node").hello("uid", 1, [10, 0, 0, 2].into());
        let restarted = keys("secret", "node");
        assert!(restarted.accepts("uid", 1, &hello));
        assert_eq!(restarted.public, keys("secret", "node").public);

        assert!(!restarted.accepts("uid", 2, &hello) && !restarted.accepts("other", 1, &hello));
        assert!(!restarted.accepts("uid", 1, &Hello { address: [10, 0, 0, 3].into(), ..hello }));
        for other in [keys("other", "node"), keys("secret", "other")] {
            assert!(!other.accepts("uid", 1, &hello) && other.public != restarted.public);
        }
    }
}
