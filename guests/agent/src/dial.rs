//! Connecting to Davit, and making sure that it is Davit.

use std::io::Write;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use davit_tunnel::{Hello, Link, PROTOCOL, Ticket};
use ring::signature::{ED25519, UnparsedPublicKey};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{cipher_suite, kx_group};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme};

use crate::proxy::Proxy;

const CONNECT_WITHIN: Duration = Duration::from_secs(3);
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

pub struct Dialer {
    server: String,
    name: ServerName<'static>,
    hello: Hello,
    proxy: Option<Proxy>,
    tls: Arc<ClientConfig>,
}

impl Dialer {
    pub fn new(ticket: &Ticket, proxy: Option<Proxy>) -> Result<Self> {
        avoid_name_service_modules();
        #[allow(deprecated, reason = "Davit's end has only ring's key exchanges too")]
        let provider = CryptoProvider {
            cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
            kx_groups: vec![kx_group::X25519],
            ..rustls::crypto::ring::default_provider()
        };
        let mut tls = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(PinnedKey(ticket.server_key)))
            .with_no_client_auth();
        tls.alpn_protocols = vec![PROTOCOL.into()];
        // Load balancers can route by this name.
        let host = ticket.server.rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).context("the ticket's server is not HOST:PORT")?;
        Ok(Self { server: ticket.server.clone(), name, hello: ticket.hello, proxy, tls: Arc::new(tls) })
    }

    /// Looks the name up afresh and tries each of its addresses, because only the node's present owner listens.
    /// `turn` says which comes first, so that one that accepts and then refuses cannot hide the others.
    pub fn dial(&self, turn: usize) -> Result<Link> {
        let first_hop = self.proxy.as_ref().map_or(&self.server, |proxy| &proxy.address);
        let addresses = first_hop.to_socket_addrs().with_context(|| format!("cannot look up {first_hop}"))?;
        let mut addresses: Vec<_> = addresses.collect();
        let first = turn.checked_rem(addresses.len()).unwrap_or_default();
        addresses.rotate_left(first);
        let mut failure = anyhow!("{first_hop} has no address");
        for address in addresses {
            match TcpStream::connect_timeout(&address, CONNECT_WITHIN) {
                Ok(socket) => return self.greet(socket),
                Err(error) => failure = anyhow!(error).context(format!("cannot connect to {first_hop}")),
            }
        }
        Err(failure)
    }

    fn greet(&self, mut socket: TcpStream) -> Result<Link> {
        socket.set_read_timeout(Some(ANSWER_WITHIN))?;
        socket.set_write_timeout(Some(ANSWER_WITHIN))?;
        socket.set_nodelay(true)?;
        if let Some(proxy) = &self.proxy {
            proxy.connect(&mut socket, &self.server).with_context(|| format!("proxy {}", proxy.address))?;
        }
        let mut tls = ClientConnection::new(self.tls.clone(), self.name.clone())?;
        while tls.is_handshaking() {
            tls.complete_io(&mut socket).with_context(|| format!("no TLS handshake with {}", self.server))?;
        }
        tls.writer().write_all(&self.hello.to_bytes())?;
        Ok(Link::new(socket, tls)?)
    }
}

/// Trusts whoever signs the handshake with this key. The certificate is never read.
#[derive(Debug)]
struct PinnedKey([u8; 32]);

impl ServerCertVerifier for PinnedKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("the tunnel needs TLS 1.3".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let why = "the server lacks this pod's key; nothing on the way may end TLS, and every replica of Davit needs \
                   the same tunnel_key_file";
        let verified = UnparsedPublicKey::new(&ED25519, self.0).verify(message, signed.signature());
        verified.map(|()| HandshakeSignatureValid::assertion()).map_err(|_| Error::General(why.into()))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}

/// A static glibc would load the modules that `/etc/nsswitch.conf` names, which were built for another glibc.
#[allow(unsafe_code, reason = "glibc has no other switch for it")]
fn avoid_name_service_modules() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
        }
        // SAFETY: both are C strings, and there is no other thread yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
