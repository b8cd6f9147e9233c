//! Requests to the endpoints that the profile named.
//!
//! A [`Request`] is plain data until it is sent, so the code that builds one can be tested natively.

mod response;

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bindings::http as imported;
pub use crate::bindings::http::{Mode, Request, facts};
use crate::{Error, Pairs, Pipe, Result, lookup};
pub use response::Response;

/// All but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// How much of a refused stream's body is read for its message.
const REFUSAL_LIMIT: usize = 1 << 20;

/// Percent-encodes text for one path segment or query value.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// One fact of an endpoint's credential, such as a kubeconfig's `namespace`.
pub fn fact(endpoint: &str, name: &str) -> Result<String> {
    let missing = || Error::invalid(format!("the credential of endpoint `{endpoint}` gives no {name}"));
    lookup(&facts(endpoint)?, name).map(str::to_owned).ok_or_else(missing)
}

macro_rules! methods {
    ($($name:ident: $method:literal),+) => {
        $(pub fn $name(endpoint: &str, target: impl Into<String>) -> Self {
            Self::new($method, endpoint, target)
        })+
    };
}

impl Request {
    /// `target` is sent as it is: add anything that a user chose with [`Self::segment`] or [`Self::query`].
    pub fn new(method: &str, endpoint: &str, target: impl Into<String>) -> Self {
        let (endpoint, method) = (endpoint.into(), method.into());
        Self { endpoint, method, target: target.into(), headers: Vec::new(), body: Vec::new() }
    }

    methods!(get: "GET", head: "HEAD", post: "POST", put: "PUT", patch: "PATCH", delete: "DELETE");

    /// Adds a slash and the encoded text to the path.
    #[must_use]
    pub fn segment(self, text: impl AsRef<str>) -> Self {
        self.path(&format!("/{}", encode(text.as_ref())))
    }

    /// Adds to the path as it is, ahead of any query.
    #[must_use]
    pub fn path(mut self, literal: &str) -> Self {
        let end = self.target.find('?').unwrap_or(self.target.len());
        self.target.insert_str(end, literal);
        self
    }

    #[must_use]
    pub fn query(mut self, name: &str, value: impl Display) -> Self {
        let separator = if self.target.contains('?') { '&' } else { '?' };
        self.target += &format!("{separator}{}={}", encode(name), encode(&value.to_string()));
        self
    }

    #[must_use]
    pub fn query_opt(self, name: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.query(name, value),
            None => self,
        }
    }

    /// Sets a header, in place of any of that name.
    #[must_use]
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self.headers.push((name.to_ascii_lowercase(), value.into()));
        self
    }

    #[must_use]
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets a JSON body, and its content type unless there is one.
    ///
    /// # Panics
    /// If the type has no JSON form, as with a map whose keys are not text.
    #[must_use]
    pub fn json(self, body: &impl Serialize) -> Self {
        let request = self.body(serde_json::to_vec(body).expect("a request's body has a JSON form"));
        match lookup(&request.headers, "content-type") {
            Some(_) => request,
            None => request.header("content-type", "application/json"),
        }
    }

    /// The response, whatever its status.
    pub fn send(&self) -> Result<Response> {
        let imported::Response { status, headers, body } = imported::send(self)?;
        Ok(Response { status, headers, body, change: self.is_change() })
    }

    /// The response if it is a success, and otherwise [`Response::error`].
    pub fn call(&self) -> Result<Response> {
        self.send()?.success()
    }

    /// Like [`Self::call`], but a 404 is none.
    pub fn call_optional(&self) -> Result<Option<Response>> {
        Some(self.send()?).filter(|response| response.status != 404).map(Response::success).transpose()
    }

    pub fn fetch<T: DeserializeOwned>(&self) -> Result<T> {
        self.call()?.json()
    }

    pub fn fetch_optional<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.call_optional()?.map(|response| response.json()).transpose()
    }

    /// The response's body, as it arrives.
    pub fn stream(&self) -> Result<Pipe> {
        self.pipe(Mode::Body)
    }

    /// The connection, after `Upgrade: tcp`.
    pub fn upgrade(&self) -> Result<Pipe> {
        self.pipe(Mode::Raw)
    }

    pub fn websocket(&self) -> Result<Pipe> {
        self.pipe(Mode::Websocket)
    }

    /// The headers and pipe of a stream, or the whole response that declined it.
    pub fn open(&self, mode: Mode) -> Result<Result<(Pairs, Pipe), Response>> {
        let imported::Opened { status, headers, body } = imported::open(self, mode)?;
        let accepted = if mode == Mode::Body { (200..300).contains(&status) } else { status == 101 };
        if accepted {
            return Ok(Ok((headers, body)));
        }
        // The status says enough when the body cannot be read.
        let body = body.read_to_end(REFUSAL_LIMIT).unwrap_or_default();
        Ok(Err(Response { status, headers, body, change: self.is_change() }))
    }

    fn pipe(&self, mode: Mode) -> Result<Pipe> {
        self.open(mode)?.map(|(_, pipe)| pipe).map_err(|refusal| refusal.error())
    }

    fn is_change(&self) -> bool {
        !matches!(self.method.as_str(), "GET" | "HEAD")
    }
}

impl PartialEq for Request {
    fn eq(&self, other: &Self) -> bool {
        (&self.endpoint, &self.method, &self.target, &self.headers, &self.body)
            == (&other.endpoint, &other.method, &other.target, &other.headers, &other.body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_text_stays_text() {
        let request = Request::get("api", "/pods").query("q", "a&b=é #").segment("x/y?z").path("/log").query("n", 5);
        assert_eq!(request.target, "/pods/x%2Fy%3Fz/log?q=a%26b%3D%C3%A9%20%23&n=5");
    }

    #[test]
    fn a_chosen_content_type_wins_in_either_order() {
        let before = Request::post("api", "/").header("Content-Type", "text/json").json(&[1]);
        assert_eq!(before, Request::post("api", "/").json(&[1]).header("Content-Type", "text/json"));
        assert_eq!(before.headers, crate::pairs([("content-type", "text/json")]));
    }
}
