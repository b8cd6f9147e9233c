//! Judging a server's key by a `known_hosts` file, as sshd(8) describes it. The file is never written.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKeyOrCertificate, parse_public_key_base64};

use crate::destination::{DEFAULT_PORT, Destination};

const MAX_MIB: u64 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Marker {
    Host,
    Authority,
    Revoked,
}

struct Entry {
    line: usize,
    marker: Marker,
    key: KeyData,
    /// The line names the host with this very port. OpenSSH also accepts a key that is listed with none.
    is_exact: bool,
}

/// What the file says about one host.
pub(crate) struct KnownHost {
    file: PathBuf,
    host: String,
    /// As the file writes it.
    name: String,
    entries: Vec<Entry>,
}

impl KnownHost {
    /// A missing file knows no host.
    pub fn read(file: &Path, destination: &Destination) -> Result<Self> {
        let bytes = if file.exists() { davit_files::read(file, MAX_MIB)? } else { Vec::new() };
        // A comment in another encoding must not cost the keys.
        Ok(Self::parse(file, &encoding_rs::UTF_8.decode(&bytes).0, destination))
    }

    /// Like OpenSSH, this passes over lines that it cannot read.
    fn parse(file: &Path, text: &str, Destination { host, port, .. }: &Destination) -> Self {
        let name = if *port == DEFAULT_PORT { host.clone() } else { format!("[{host}]:{port}") };
        let entry = |(line, text): (usize, &str)| {
            let mut fields = text.split_whitespace();
            let (marker, hosts) = match fields.next()? {
                "@cert-authority" => (Marker::Authority, fields.next()?),
                "@revoked" => (Marker::Revoked, fields.next()?),
                other if other.starts_with(['#', '@']) => return None,
                hosts => (Marker::Host, hosts),
            };
            let is_exact = lists(hosts, &name);
            let key = fields.nth(1).filter(|_| is_exact || lists(hosts, host))?;
            Some(Entry { line, marker, is_exact, key: parse_public_key_base64(key).ok()?.key_data().clone() })
        };
        let mut entries: Vec<_> = (1..).zip(text.lines()).filter_map(entry).collect();
        if entries.iter().any(|entry| entry.is_exact && entry.marker == Marker::Host) {
            entries.retain(|entry| entry.is_exact || entry.marker != Marker::Host);
        }
        Self { file: file.into(), host: host.clone(), name, entries }
    }

    fn marked(&self, marker: Marker) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.marker == marker)
    }

    pub fn has_authority(&self) -> bool {
        self.marked(Marker::Authority).next().is_some()
    }

    /// A server has several keys, and must be asked for one that is known.
    pub fn has_key_for(&self, algorithm: &Algorithm) -> bool {
        let is_rsa = |algorithm: &Algorithm| matches!(algorithm, Algorithm::Rsa { .. });
        let mut known = self.marked(Marker::Host).map(|entry| entry.key.algorithm());
        known.any(|known| known == *algorithm || is_rsa(&known) && is_rsa(algorithm))
    }

    /// `now` is in seconds since 1970.
    pub fn verify(&self, presented: &PublicKeyOrCertificate, now: u64) -> Result<()> {
        let Self { name, .. } = self;
        let (key, certificate, file) = (presented.public_key(), presented.certificate(), self.file.display());
        let shown = format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256));
        let is_used = |entry: &&Entry| {
            entry.key == *key.key_data() || certificate.is_some_and(|it| *it.signature_key() == entry.key)
        };
        if let Some(Entry { line, .. }) = self.marked(Marker::Revoked).find(is_used) {
            bail!("the host key of {name}, {shown}, is revoked by line {line} of {file}");
        }
        if self.marked(Marker::Host).any(|entry| entry.key == *key.key_data()) {
            return Ok(());
        }
        if let Some(certificate) = certificate {
            return self
                .verify_certificate(certificate, now)
                .with_context(|| format!("the host certificate of {name}, for the key {shown}, is refused by {file}"));
        }
        match self.marked(Marker::Host).find(|entry| entry.is_exact) {
            Some(Entry { line, .. }) => bail!(
                "the host key of {name} has changed: it is now {shown}, which differs from line {line} of {file}. \
                 Somebody may be intercepting the connection; replace the line only if the site confirms the new key"
            ),
            None => bail!(
                "the host key of {name} is unknown: {shown} is not in {file}. Compare it with the fingerprint that the \
                 site publishes, and then add it, for example by signing in once with ssh"
            ),
        }
    }

    fn verify_certificate(&self, certificate: &Certificate, now: u64) -> Result<()> {
        let signer = certificate.signature_key().fingerprint(HashAlg::Sha256);
        let is_trusted = self.marked(Marker::Authority).any(|entry| entry.key == *certificate.signature_key());
        ensure!(is_trusted, "no @cert-authority line has its signer, {signer}");
        ensure!(
            (certificate.valid_after()..certificate.valid_before()).contains(&now),
            "it is expired or not yet valid"
        );
        certificate.validate_at(now, [&signer]).ok().context("its signature is wrong")?;
        ensure!(certificate.cert_type().is_host() && certificate.critical_options().is_empty(), "it is not for a host");
        let names = certificate.valid_principals();
        ensure!(names.is_empty() || names.iter().any(|name| fits(name, &self.host)), "it is for other hosts");
        Ok(())
    }
}

/// Whether a line's first field, which is a hash or a list of patterns, stands for this name.
fn lists(hosts: &str, name: &str) -> bool {
    if let Some((salt, hash)) = hosts.strip_prefix("|1|").and_then(|hashed| hashed.split_once('|')) {
        let (Ok(salt), Ok(hash)) = (BASE64_STANDARD.decode(salt), BASE64_STANDARD.decode(hash)) else { return false };
        return hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt), name.as_bytes(), &hash)
            .is_ok();
    }
    let is_excluded = hosts.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(|it| fits(it, name));
    !is_excluded && hosts.split(',').any(|pattern| fits(pattern, name))
}

/// `*` stands for any text and `?` for one character. Brackets stand for themselves, unlike in a glob.
fn fits(pattern: &str, name: &str) -> bool {
    let name = name.as_bytes();
    // Whether the pattern so far fits the name's first so many bytes.
    let mut fitted: Vec<_> = (0..=name.len()).map(|length| length == 0).collect();
    for symbol in pattern.bytes() {
        if symbol == b'*' {
            let Some(shortest) = fitted.iter().position(|fits| *fits) else { return false };
            fitted[shortest..].fill(true);
            continue;
        }
        for (index, byte) in name.iter().enumerate().rev() {
            fitted[index + 1] = fitted[index] && (symbol == b'?' || symbol.eq_ignore_ascii_case(byte));
        }
        fitted[0] = false;
    }
    fitted[name.len()]
}

#[cfg(test)]
mod tests {
    use russh::keys::PublicKey;
    use russh::keys::ssh_key::public::Ed25519PublicKey;

    use super::*;

    fn key(seed: u8) -> PublicKey {
        KeyData::Ed25519(Ed25519PublicKey([seed; 32])).into()
    }

    /// What the file says when `ssh://ada@SERVER` presents key 1. In the file, `ONE` and `TWO` stand for keys.
    fn verdict(server: &str, file: &str) -> String {
        let text = file.replace("ONE", &key(1).to_string()).replace("TWO", &key(2).to_string());
        let known =
            KnownHost::parse("hosts".as_ref(), &text, &Destination::parse(&format!("ssh://ada@{server}")).unwrap());
        let presented = PublicKeyOrCertificate::PublicKey { key: key(1), hash_alg: None };
        known.verify(&presented, 0).map_or_else(|error| error.to_string(), |()| "accepted".into())
    }

    #[test]
    fn a_key_is_accepted_only_for_the_hosts_that_its_line_names() {
        for (server, file, expected) in [
            ("a.example", "# note\r\n\r\nbad line\r\n  b.example,A.Example\tONE  comment \r\n", "accepted"),
            ("a.example", "a.example TWO\na.example ONE", "accepted"),
            ("a1.example", "a?.* ONE", "accepted"),
            ("a.example:2222", "[a.example]:2222 ONE", "accepted"),
            ("a.example:2222", "*.example ONE", "accepted"),
            ("a.example:2222", "a.example TWO", "is unknown"),
            ("a.example:2222", "a.example ONE\n[a.example]:2222 TWO", "differs from line 2"),
            ("a.example", "[a.example]:2222 ONE", "is unknown"),
            ("a.example", "*.example,!a.* ONE", "is unknown"),
            ("a.example.org", "*.example ONE", "is unknown"),
            ("a.example", "#a.example ONE\n@cert-authority a.example ONE", "is unknown"),
            ("a.example", "a.example TWO", "has changed"),
            ("a.example", "a.example ONE\n@revoked * ONE", "revoked by line 2"),
        ] {
            let verdict = verdict(server, file);
            assert!(verdict.contains(expected), "{file}: {verdict}");
            assert!(expected == "accepted" || verdict.contains(&key(1).fingerprint(HashAlg::Sha256).to_string()));
        }
    }
}
