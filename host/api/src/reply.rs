//! Responses and failures in the forms that the kubelet gives them.

use std::convert::Infallible;

use bytes::Bytes;
use davit_model::ErrorKind;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

pub(crate) type Body = UnsyncBoxBody<Bytes, Infallible>;
pub(crate) type Reply = Result<Response<Body>, Failure>;

pub(crate) const TEXT: &str = "text/plain; charset=utf-8";

/// The API server shows a user the message of a 400 or a 500, and hides the others'.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub(crate) fn into_response(self) -> Response<Body> {
        let mut response = typed(TEXT, whole(self.message));
        *response.status_mut() = self.status;
        response
    }
}

impl From<davit_model::Error> for Failure {
    fn from(error: davit_model::Error) -> Self {
        match error.kind {
            ErrorKind::Invalid | ErrorKind::Unsupported => Self::bad_request(error.message),
            _ => Self::internal(error.message),
        }
    }
}

pub(crate) fn whole(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).boxed_unsync()
}

pub(crate) fn typed(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn json(value: &impl serde::Serialize) -> Reply {
    let text = serde_json::to_vec(value).map_err(|error| Failure::internal(error.to_string()))?;
    Ok(typed("application/json", whole(text)))
}
