use chrono::DateTime;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, ErrorKind, Pairs, Result, host, lookup, time};

/// How many characters of a backend's explanation an error keeps.
const LONGEST_MESSAGE: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Response {
    pub status: u16,
    pub headers: Pairs,
    pub body: Vec<u8>,
    /// The request was neither GET nor HEAD, so a failure of the backend leaves its outcome unknown.
    pub change: bool,
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Itself if it is a success, and otherwise [`Self::error`].
    pub fn success(self) -> Result<Self> {
        if self.is_success() { Ok(self) } else { Err(self.error()) }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        lookup(&self.headers, &name.to_ascii_lowercase())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| {
            Error::new(self.failure_kind(), format!("the backend's answer is not the JSON expected: {error}"))
        })
    }

    /// The error that this status stands for, explained by the JSON's `message` or `error.message`, or by the text.
    pub fn error(&self) -> Error {
        let json: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let message = json["message"].as_str().or(json["error"]["message"].as_str());
        self.error_saying(message.map_or_else(|| self.text(), str::to_owned))
    }

    /// The error that this status stands for, with an explanation that the caller found.
    pub fn error_saying(&self, message: impl AsRef<str>) -> Error {
        let kind = match self.status {
            401 | 403 | 407 => ErrorKind::Denied,
            405 | 501 => ErrorKind::Unsupported,
            429 => ErrorKind::Throttled,
            507 => ErrorKind::NoCapacity,
            // Time-outs, conflicts and locks pass.
            408 | 409 | 423 | 425 => ErrorKind::Unavailable,
            400..500 => ErrorKind::Invalid,
            500.. => self.failure_kind(),
            _ => ErrorKind::Unavailable,
        };
        let message = match message.as_ref().trim().chars().take(LONGEST_MESSAGE).collect::<String>() {
            text if text.is_empty() => format!("the backend answered HTTP {}", self.status),
            text => format!("{text} (HTTP {})", self.status),
        };
        Error { retry_after_ms: self.retry_after_ms(), ..Error::new(kind, message) }
    }

    /// `Retry-After`, which is a number of seconds or a date.
    pub fn retry_after_ms(&self) -> Option<u32> {
        let value = self.header("retry-after")?.trim();
        let seconds = match value.parse::<u64>() {
            Ok(seconds) => seconds,
            Err(_) => {
                let date = u64::try_from(DateTime::parse_from_rfc2822(value).ok()?.timestamp()).ok()?;
                date.saturating_sub(host::now() / time::SECOND)
            }
        };
        Some(seconds.saturating_mul(1000).try_into().unwrap_or(u32::MAX))
    }

    fn failure_kind(&self) -> ErrorKind {
        if self.change { ErrorKind::UnknownOutcome } else { ErrorKind::Unavailable }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pairs;

    fn answer(status: u16, body: &str) -> Response {
        Response { status, body: body.into(), ..Response::default() }
    }

    #[test]
    fn a_server_error_on_a_change_leaves_the_outcome_unknown() {
        assert_eq!(answer(503, "").error().kind, ErrorKind::Unavailable);
        assert_eq!(Response { change: true, ..answer(503, "") }.error().kind, ErrorKind::UnknownOutcome);
        assert_eq!(Response { change: true, ..answer(422, "") }.error().kind, ErrorKind::Invalid);
    }

    #[test]
    fn the_backends_explanation_is_kept() {
        for body in [r#"{"message":"no"}"#, r#"{"error":{"message":"no"}}"#, "no\n"] {
            assert_eq!(answer(403, body).error(), Error::denied("no (HTTP 403)"));
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        for (value, delay) in [("7", Some(7000)), ("Mon, 01 Jan 2024 00:00:09 GMT", Some(9000)), ("soon", None)] {
            let error = Response { headers: pairs([("retry-after", value)]), ..answer(429, "") }.error();
            assert_eq!((error.kind, error.retry_after_ms), (ErrorKind::Throttled, delay));
        }
    }
}
