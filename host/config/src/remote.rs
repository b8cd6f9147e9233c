//! A reference to a component in an OCI registry.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use oci_client::Reference;

const SCHEME: &str = "oci://";

/// A component in a registry, and the file of keys one of which must have signed it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Remote {
    pub reference: Reference,
    pub key: Option<PathBuf>,
}

impl Remote {
    /// The scheme is optional.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let rest = without_scheme(text).unwrap_or(text);
        let advice =
            format!("write {SCHEME}HOST/REPOSITORY:TAG or {SCHEME}HOST/REPOSITORY@sha256:DIGEST, in lower case");
        let host = rest.split_once('/').map_or("", |(host, _)| host);
        ensure!(!host.contains('@'), "a reference holds no user or password; sign in with `docker login`");
        // Other tools would take a missing host to be Docker Hub, where anyone may own that name.
        ensure!(host.contains(['.', ':']) || host == "localhost", "{text} names no registry: {advice}");
        let reference: Reference = rest.parse().with_context(|| format!("{text} is not a reference: {advice}"))?;
        ensure!(reference.digest().is_none_or(|digest| digest.starts_with("sha256:")), "{text}: {advice}");
        Ok(Self { reference, key: None })
    }

    /// The last part of its repository.
    pub fn name(&self) -> &str {
        self.reference.repository().rsplit('/').next().unwrap_or_default()
    }

    pub fn pinned_to(&self, digest: &str) -> Self {
        Self { reference: self.reference.clone_with_digest(digest.into()), key: None }
    }

    /// As with other clients, loopback needs no TLS.
    pub fn is_plain_http(&self, listed: &str) -> bool {
        let registry = self.reference.registry();
        let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
        host == "localhost"
            || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
            || listed.split(',').any(|entry| entry.trim().eq_ignore_ascii_case(registry))
    }
}

impl std::fmt::Display for Remote {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{SCHEME}{}", self.reference.whole())
    }
}

pub fn without_scheme(text: &str) -> Option<&str> {
    text.split_at_checked(SCHEME.len()).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(SCHEME)).map(|(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_must_name_its_registry() {
        for text in
            ["oci://registry.example/team/x", " OCI://registry.example/team/x:latest ", "registry.example/team/x"]
        {
            assert_eq!(Remote::parse(text).unwrap().to_string(), "oci://registry.example/team/x:latest");
        }
        for text in ["oci://", "oci://x", "oci://team/x:1", "oci://a.example/X", "oci://a.example/x@sha256:12"] {
            assert!(format!("{:#}", Remote::parse(text).unwrap_err()).contains("write oci://HOST/"), "{text}");
        }
        assert!(!format!("{:#}", Remote::parse("oci://me:hunter2@a.example/x").unwrap_err()).contains("hunter2"));
    }

    #[test]
    fn only_loopback_and_listed_registries_go_without_tls() {
        let is_plain =
            |host: &str| Remote::parse(&format!("{host}/x")).unwrap().is_plain_http("a.example:5000, b.example");
        assert_eq!(["localhost", "127.0.0.1:5000", "a.example:5000", "b.example"].map(is_plain), [true; 4]);
        assert_eq!(["localhost.example", "127.0.0.1.example", "a.example", "10.0.0.1"].map(is_plain), [false; 4]);
    }
}
