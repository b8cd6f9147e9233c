//! What signs one request in.

use davit_tls::Identity;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};

#[derive(Clone, Default, PartialEq)]
pub struct Credential {
    /// `Authorization`, and those that impersonate another user.
    pub headers: HeaderMap,
    /// The certificate to connect with.
    pub identity: Option<Identity>,
}

impl Credential {
    pub(crate) fn new(authorization: Option<HeaderValue>, identity: Option<Identity>) -> Self {
        Self { headers: authorization.map(|value| (AUTHORIZATION, value)).into_iter().collect(), identity }
    }
}
