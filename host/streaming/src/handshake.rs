//! Chooses a transport and a protocol from an upgrade request's headers.

use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

const SPDY_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");
const SPDY_ACCEPTED: HeaderName = HeaderName::from_static("x-accepted-stream-protocol-versions");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Spdy,
    WebSocket,
    /// SPDY inside a WebSocket.
    Tunnel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Protocol {
    name: &'static str,
    pub(crate) transport: Transport,
    /// 3 adds resizing, 4 a result in JSON, and 5 a way to close one WebSocket channel.
    pub(crate) version: u8,
    pub(crate) base64: bool,
}

const fn protocol(name: &'static str, transport: Transport, version: u8, base64: bool) -> Protocol {
    Protocol { name, transport, version, base64 }
}

pub(crate) const COMMAND: &[Protocol] = &[
    protocol("v4.channel.k8s.io", Transport::Spdy, 4, false),
    protocol("v3.channel.k8s.io", Transport::Spdy, 3, false),
    protocol("v2.channel.k8s.io", Transport::Spdy, 2, false),
    protocol("channel.k8s.io", Transport::Spdy, 1, false),
    protocol("v5.channel.k8s.io", Transport::WebSocket, 5, false),
    protocol("v4.channel.k8s.io", Transport::WebSocket, 4, false),
    protocol("v4.base64.channel.k8s.io", Transport::WebSocket, 4, true),
    protocol("v3.channel.k8s.io", Transport::WebSocket, 3, false),
    protocol("v2.channel.k8s.io", Transport::WebSocket, 2, false),
    protocol("channel.k8s.io", Transport::WebSocket, 1, false),
    protocol("base64.channel.k8s.io", Transport::WebSocket, 1, true),
    protocol("", Transport::WebSocket, 1, false),
];

pub(crate) const PORT_FORWARD: &[Protocol] = &[
    protocol("portforward.k8s.io", Transport::Spdy, 1, false),
    protocol("SPDY/3.1+portforward.k8s.io", Transport::Tunnel, 1, false),
    protocol("v4.channel.k8s.io", Transport::WebSocket, 4, false),
    protocol("v4.base64.channel.k8s.io", Transport::WebSocket, 4, true),
    protocol("", Transport::WebSocket, 1, false),
];

/// Why a request cannot be upgraded.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    message: String,
    accepted: Vec<&'static str>,
}

impl Refusal {
    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, message: message.into(), accepted: Vec::new() }
    }

    pub fn into_response(self) -> Response<String> {
        let mut response = Response::new(self.message);
        *response.status_mut() = self.status;
        for name in self.accepted {
            response.headers_mut().append(SPDY_ACCEPTED, HeaderValue::from_static(name));
        }
        response
    }
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim).filter(|token| !token.is_empty())
}

/// Takes the first protocol that the client offers and `supported` has. The response is the 101.
pub(crate) fn negotiate(headers: &HeaderMap, supported: &[Protocol]) -> Result<(Protocol, Response<String>), Refusal> {
    let has = |name, wanted: &str| tokens(headers, name).any(|token| token.eq_ignore_ascii_case(wanted));
    let websocket = has(UPGRADE, "websocket");
    if !has(CONNECTION, "upgrade") || !(websocket || has(UPGRADE, "SPDY/3.1")) {
        return Err(Refusal::bad_request("unable to upgrade: ask for an upgrade to SPDY/3.1 or websocket"));
    }
    let (upgrade, offer) = if websocket { ("websocket", SEC_WEBSOCKET_PROTOCOL) } else { ("SPDY/3.1", SPDY_PROTOCOL) };
    let mut offered: Vec<&str> = tokens(headers, offer.clone()).collect();
    if offered.is_empty() {
        if !websocket {
            return Err(Refusal::bad_request("unable to upgrade: X-Stream-Protocol-Version is required"));
        }
        offered.push("");
    }
    let candidates = || supported.iter().filter(|protocol| (protocol.transport != Transport::Spdy) == websocket);
    let Some(&chosen) = offered.iter().find_map(|name| candidates().find(|protocol| protocol.name == *name)) else {
        let accepted: Vec<_> = candidates().map(|protocol| protocol.name).filter(|name| !name.is_empty()).collect();
        let message = format!(
            "unable to upgrade: unable to negotiate protocol: client supports [{}], server accepts [{}]",
            offered.join(" "),
            accepted.join(" ")
        );
        return Err(Refusal { status: StatusCode::FORBIDDEN, message, accepted });
    };

    let mut response = Response::new(String::new());
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    let reply = response.headers_mut();
    reply.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    reply.insert(UPGRADE, HeaderValue::from_static(upgrade));
    if !chosen.name.is_empty() {
        reply.insert(offer, HeaderValue::from_static(chosen.name));
    }
    if websocket {
        let accept = headers.get(SEC_WEBSOCKET_KEY).and_then(|key| derive_accept_key(key.as_bytes()).parse().ok());
        let missing = || Refusal::bad_request("unable to upgrade: Sec-WebSocket-Key is required");
        reply.insert(SEC_WEBSOCKET_ACCEPT, accept.ok_or_else(missing)?);
    }
    Ok((chosen, response))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spdy(offers: &[&'static str]) -> Result<&'static str, StatusCode> {
        let mut headers = HeaderMap::new();
        headers.insert(CONNECTION, HeaderValue::from_static("keep-alive, Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("SPDY/3.1"));
        for offer in offers {
            headers.append(SPDY_PROTOCOL, HeaderValue::from_static(offer));
        }
        negotiate(&headers, COMMAND).map(|(protocol, _)| protocol.name).map_err(|refusal| refusal.status)
    }

    #[test]
    fn the_clients_first_shared_protocol_wins() {
        assert_eq!(spdy(&["v5.channel.k8s.io", "v4.channel.k8s.io", "channel.k8s.io"]), Ok("v4.channel.k8s.io"));
        assert_eq!(spdy(&["v9, v2.channel.k8s.io , v4.channel.k8s.io"]), Ok("v2.channel.k8s.io"));
        assert_eq!(spdy(&[]), Err(StatusCode::BAD_REQUEST));
        assert_eq!(spdy(&["base64.channel.k8s.io"]), Err(StatusCode::FORBIDDEN));
    }
}
