//! Values for the `Authorization` header, marked so that they are never printed.

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;

/// Spaces and line endings around the token are left out.
pub fn bearer(token: &str) -> anyhow::Result<HeaderValue> {
    let value = HeaderValue::try_from(format!("Bearer {}", token.trim())).ok();
    value.map(sensitive).context("the token has several lines or characters that no header may hold")
}

pub fn basic(username: &str, password: &str) -> HeaderValue {
    let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
    sensitive(HeaderValue::try_from(format!("Basic {encoded}")).expect("base64 suits a header"))
}

fn sensitive(mut value: HeaderValue) -> HeaderValue {
    value.set_sensitive(true);
    value
}
