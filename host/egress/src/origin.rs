//! Where an endpoint is.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use davit_files::expand_home;
use url::{Host, Url};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Origin {
    /// Its path, if any, comes before every request's.
    pub base: Url,
    /// Stands for the names below `base`'s host, and not for that host.
    pub wildcard: bool,
    pub socket: Option<PathBuf>,
}

/// Parses a URL, with `ws` and `wss` as the `http` and `https` that they start as.
pub(crate) fn parse_web(text: &str) -> anyhow::Result<Url> {
    let mut url = Url::parse(text)?;
    let scheme = match url.scheme() {
        "http" | "ws" => "http",
        "https" | "wss" => "https",
        other => anyhow::bail!("{other}: is not supported"),
    };
    ensure!(
        url.set_scheme(scheme).is_ok() && url.username().is_empty() && url.password().is_none(),
        "it may not name a user"
    );
    Ok(url)
}

impl Origin {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Self::read(text.trim())
            .context("its origin must be https://HOST[:PORT], http://HOST[:PORT], ssh://USER@HOST[:PORT] or unix:PATH")
    }

    /// None while the text has a `{FACT}` that a credential must fill in.
    pub fn parse_if_complete(text: &str) -> anyhow::Result<Option<Self>> {
        (!text.contains('{')).then(|| Self::parse(text)).transpose()
    }

    fn read(text: &str) -> anyhow::Result<Self> {
        if let Some(path) = text.strip_prefix("unix:") {
            let socket = std::path::absolute(expand_home(path.strip_prefix("//").unwrap_or(path)))?;
            return Ok(Self { base: Url::parse("http://localhost")?, wildcard: false, socket: Some(socket) });
        }
        let wildcard = text.contains("://*.");
        let base = parse_web(&text.replacen("://*.", "://", 1))?;
        ensure!(base.query().is_none() && base.fragment().is_none(), "it may have no query");
        ensure!(!base.as_str().contains('*'), "only a host's first label may be *");
        ensure!(!wildcard || matches!(base.host(), Some(Host::Domain(_))), "* may stand only before a name");
        Ok(Self { base, wildcard, socket: None })
    }

    pub fn base_path(&self) -> &str {
        self.base.path().trim_end_matches('/')
    }

    /// Whether scheme, host and port are this origin's.
    pub fn holds(&self, url: &Url) -> bool {
        let same_host = match (self.base.host(), url.host()) {
            (Some(Host::Domain(suffix)), Some(Host::Domain(name))) if self.wildcard => {
                name.strip_suffix(suffix).is_some_and(|labels| labels.len() > 1 && labels.ends_with('.'))
            }
            (ours, theirs) => ours == theirs,
        };
        same_host && url.scheme() == self.base.scheme() && url.port() == self.base.port()
    }

    pub fn covers(&self, other: &Self) -> bool {
        self == other || (self.wildcard && self.holds(&other.base) && self.base_path() == other.base_path())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let base = self.base.as_str().trim_end_matches('/');
        match &self.socket {
            Some(path) => write!(formatter, "unix:{}", path.display()),
            None if self.wildcard => formatter.write_str(&base.replacen("://", "://*.", 1)),
            None => formatter.write_str(base),
        }
    }
}
