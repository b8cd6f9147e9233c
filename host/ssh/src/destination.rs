//! An account on a server, written `ssh://USER@HOST[:PORT]`.

use std::fmt;

use anyhow::{Context as _, Result, ensure};
use percent_encoding::percent_decode_str;
use url::{Host, Url};

pub(crate) const DEFAULT_PORT: u16 = 22;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Destination {
    pub user: String,
    /// In lower case, and without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
}

impl Destination {
    /// Whether the text is meant as one.
    pub fn is_written(text: &str) -> bool {
        text.trim().get(..4).is_some_and(|scheme| scheme.eq_ignore_ascii_case("ssh:"))
    }

    /// The error never quotes the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(text.trim()).context("an SSH address must be ssh://USER@HOST[:PORT]")
    }

    fn read(text: &str) -> Result<Self> {
        ensure!(Self::is_written(text), "it does not start with ssh://");
        let url = Url::parse(text)?;
        ensure!(url.password().is_none(), "it may hold no password; use a key, an agent or a control socket");
        let has_more = !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some();
        ensure!(!has_more, "it may have no path");
        let user = percent_decode_str(url.username()).decode_utf8()?.into_owned();
        ensure!(!user.is_empty() && !user.contains(char::is_control), "it names no user");
        let host = match url.host().context("it names no host")? {
            Host::Ipv6(address) => address.to_string(),
            name => name.to_string().to_lowercase(),
        };
        ensure!(!host.contains(['*', '{', '%', ',']), "it must name one host");
        Ok(Self { user, host, port: url.port().unwrap_or(DEFAULT_PORT) })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, host, port } = self;
        let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
        write!(formatter, "ssh://{user}@{open}{host}{close}:{port}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        for (text, expected) in [
            (" SSH://ada@Login.Example/ ", "ssh://ada@login.example:22"),
            ("ssh://ada%40site@[2001:db8::1]:2222", "ssh://ada@site@[2001:db8::1]:2222"),
            ("ssh://ada@site@192.0.2.1", "ssh://ada@site@192.0.2.1:22"),
        ] {
            assert_eq!(Destination::parse(text).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn mistakes_are_named_and_a_password_is_not_repeated() {
        for (text, cause) in [
            ("ada@login", "does not start with ssh://"),
            ("ssh://login", "names no user"),
            ("ssh://ada:hunter2@login", "no password"),
            ("ssh://ada@login/scratch", "no path"),
            ("ssh://ada@*.example", "one host"),
            ("ssh://ada@login:99999", "port"),
        ] {
            let error = format!("{:#}", Destination::parse(text).unwrap_err());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
