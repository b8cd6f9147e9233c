//! The request of an HTTP probe or hook. Only the status and a redirect matter, and they are read as leniently as a
//! kubelet reads them: a strict client would get a healthy container killed for an odd header.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use davit_slurm_protocol::spec::HttpGet;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme, StreamOwned};

const MOST_REDIRECTS: usize = 10;
const LONGEST_HEAD: u64 = 1 << 20;
const BODY_BYTES: u64 = 10 << 10;

/// The last status, after the redirects that stay on the server. `authority` is its host and port.
pub fn status(get: &HttpGet, authority: &str, agent: &str, dial: impl Fn() -> Result<TcpStream>) -> Result<u16> {
    let origin = format!("{}://{authority}", get.scheme);
    let mut path = format!("/{}", get.path.strip_prefix('/').unwrap_or(&get.path));
    for _ in 0..MOST_REDIRECTS {
        let request = request(get, &path, authority, agent);
        let answer = dial().and_then(|stream| match get.scheme.as_str() {
            "https" => exchange(secured(stream)?, &request),
            _ => exchange(stream, &request),
        });
        let (status, location) = answer.map_err(name_time_out).with_context(|| format!("Get \"{origin}{path}\""))?;
        match location.strip_prefix(&origin).unwrap_or(&location) {
            next if (300..400).contains(&status) && next.starts_with('/') && !next.starts_with("//") => {
                path = next.into()
            }
            _ => return Ok(status),
        }
    }
    bail!("stopped after {MOST_REDIRECTS} redirects")
}

/// Whether the server answered a TLS greeting with something else.
pub fn is_plain_http(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>().and_then(|error| error.get_ref()?.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidMessage(_)))
}

fn name_time_out(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(ErrorKind::WouldBlock) => {
            anyhow!("context deadline exceeded (Client.Timeout exceeded while awaiting headers)")
        }
        _ => error,
    }
}

fn request(get: &HttpGet, path: &str, authority: &str, agent: &str) -> String {
    let encoded = |byte: u8| if byte.is_ascii_graphic() { char::from(byte).into() } else { format!("%{byte:02X}") };
    let usual = [("Host", authority), ("User-Agent", agent), ("Accept", "*/*"), ("Connection", "close")];
    let usual =
        usual.into_iter().filter(|(name, _)| !get.headers.iter().any(|(own, _)| own.eq_ignore_ascii_case(name)));
    // An empty value is how a pod takes a usual header away.
    let headers =
        usual.chain(get.headers.iter().map(|(name, value)| (&**name, &**value))).filter(|it| !it.1.is_empty());
    let headers: String =
        headers.map(|(name, value)| format!("{name}: {}\r\n", value.replace(['\r', '\n'], " "))).collect();
    format!("GET {} HTTP/1.1\r\n{headers}\r\n", path.bytes().map(encoded).collect::<String>())
}

/// The status, and the `Location` header.
fn exchange(mut stream: impl Read + Write, request: &str) -> Result<(u16, String)> {
    stream.write_all(request.as_bytes())?;
    let mut answer = BufReader::new(stream.take(LONGEST_HEAD));
    loop {
        let lines =
            (&mut answer).split(b'\n').map(|line| line.map(|line| String::from_utf8_lossy(&line).trim().to_owned()));
        let head: Vec<_> =
            lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<io::Result<_>>()?;
        let first = head.first().context("EOF")?.strip_prefix("HTTP/");
        let status =
            first.and_then(|line| line.split_whitespace().nth(1)?.parse().ok()).context("malformed HTTP response")?;
        let header = |wanted| {
            head.iter().filter_map(|line| line.split_once(':')).find(|(name, _)| name.eq_ignore_ascii_case(wanted))
        };
        if !(100..200).contains(&status) {
            // Reading spares the server a broken pipe.
            let length = header("content-length").and_then(|(_, length)| length.trim().parse().ok()).unwrap_or(0);
            let _ = io::copy(&mut answer.take(BODY_BYTES.min(length)), &mut io::sink());
            return Ok((status, header("location").unwrap_or_default().1.trim().into()));
        }
    }
}

fn secured(stream: TcpStream) -> Result<impl Read + Write> {
    #[expect(deprecated, reason = "a probe trusts any server, so it has no use for post-quantum key exchange")]
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions()?.dangerous();
    let config = config.with_custom_certificate_verifier(Arc::new(AnyServer)).with_no_client_auth();
    Ok(StreamOwned::new(ClientConnection::new(Arc::new(config), stream.peer_addr()?.ip().into())?, stream))
}

/// A kubelet verifies nothing of a probed server either.
#[derive(Debug)]
struct AnyServer;

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        // By their numbers: ECDSA on three curves, Ed25519, and RSA with both paddings.
        [0x403, 0x503, 0x603, 0x807, 0x804, 0x805, 0x806, 0x401, 0x501, 0x601].map(SignatureScheme::from).into()
    }
}
