//! Digests as registries write them.

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", davit_sandbox::digest(bytes))
}

/// A digest goes into a URL as it is, so one from a registry is checked first.
pub fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|c| c.is_ascii_hexdigit()))
}
