//! Which headers are the guest's to set, and which the host's.

use davit_model::{Pairs, text};
use http::Method;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::request::Mode;
use crate::request::Refusal::{self, Denied, Malformed};

const MAX_HEADERS: usize = 100;
const MAX_BYTES: usize = 64 << 10;

/// These steer the connection, or make a server act on another host, path, method or user than was checked.
const REFUSED: &[&str] = &[
    "connection",
    "forwarded",
    "host",
    "http2-settings",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];
const REFUSED_PREFIXES: &[&str] = &["impersonate-", "proxy-", "x-forwarded-", "x-remote-"];

pub(crate) fn checked(pairs: &Pairs, has_credential: bool) -> Result<HeaderMap, Refusal> {
    if pairs.len() > MAX_HEADERS
        || pairs.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_BYTES
    {
        return Err(Malformed(format!("a request may have {MAX_HEADERS} headers, of 64 KiB in all")));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(Malformed(format!("the header {:?} is malformed", text::line(name, 64))));
        };
        // CGI-style servers read `_` as `-`.
        let plain = name.as_str().replace('_', "-");
        let refused = REFUSED.contains(&&*plain) || REFUSED_PREFIXES.iter().any(|prefix| plain.starts_with(prefix));
        if refused || (has_credential && name == header::AUTHORIZATION) {
            return Err(Denied(format!("the header {name} is the host's to set")));
        }
        if name != header::CONTENT_LENGTH {
            headers.append(name, value);
        }
    }
    Ok(headers)
}

/// Adds the host's headers. For a WebSocket, returns the proof with which the server must answer.
pub(crate) fn complete(headers: &mut HeaderMap, method: &Method, empty_body: bool, mode: Mode) -> Option<String> {
    // The client sends no length for an empty body, to which some services answer 411.
    if empty_body && matches!(*method, Method::POST | Method::PUT | Method::PATCH) {
        headers.insert(header::CONTENT_LENGTH, 0.into());
    }
    let protocol = match mode {
        Mode::Body => return None,
        Mode::Raw => "tcp",
        Mode::Websocket => "websocket",
    };
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static(protocol));
    (mode == Mode::Websocket).then(|| {
        let key = generate_key();
        headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        headers.insert(header::SEC_WEBSOCKET_VERSION, 13.into());
        headers.insert(header::SEC_WEBSOCKET_KEY, HeaderValue::try_from(&key).expect("base64 suits a header"));
        derive_accept_key(key.as_bytes())
    })
}

pub(crate) fn accepts(headers: &HeaderMap, proof: &str) -> bool {
    headers.get(header::SEC_WEBSOCKET_ACCEPT).is_some_and(|answer| answer == proof)
}
