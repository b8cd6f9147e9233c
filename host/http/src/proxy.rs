//! Proxies, and which one the environment names for a server, by the rules of Go's `httpproxy`.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail};
use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http,
    Https,
    Socks5,
}

/// Shown without its password.
#[derive(Clone, PartialEq, Eq)]
pub struct Proxy {
    pub(crate) protocol: Protocol,
    /// With its port.
    pub(crate) address: Uri,
    /// A user's name and password.
    pub(crate) login: Option<(String, String)>,
}

impl fmt::Display for Proxy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.address.to_string().trim_end_matches('/'))
    }
}

impl Proxy {
    /// An address with no scheme is an HTTP proxy's. Errors never quote the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
        let url = url.context("it is not a URL")?;
        let (protocol, default_port) = match url.scheme() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            "socks5" | "socks5h" => (Protocol::Socks5, 1080),
            _ => bail!("its scheme must be http, https or socks5"),
        };
        let host = url.host_str().context("it names no host")?;
        let address = format!("{}://{host}:{}", url.scheme(), url.port().unwrap_or(default_port));
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let has_login = !url.username().is_empty() || url.password().is_some();
        let login = has_login.then(|| (decode(url.username()), decode(url.password().unwrap_or_default())));
        Ok(Self { protocol, address: address.parse().context("its host is not valid")?, login })
    }

    /// What `HTTPS_PROXY` or `HTTP_PROXY`, and `NO_PROXY`, say for this server. Loopback is never proxied.
    pub fn from_environment(server: &Url) -> Result<Option<Self>> {
        Self::from_variables(server, |name| std::env::var(name).ok())
    }

    fn from_variables(server: &Url, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let in_either_case = |name: &str| {
            [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|value| !value.trim().is_empty())
        };
        let name = if server.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        let (Some(proxy), Some(host)) = (in_either_case(name), server.host()) else { return Ok(None) };
        let port = server.port_or_known_default();
        let exceptions = in_either_case("NO_PROXY").unwrap_or_default().to_lowercase();
        let is_loopback = host == Host::Domain("localhost") || address_of(&host).is_some_and(|ip| ip.is_loopback());
        if is_loopback || exceptions.split(',').any(|exception| excepts(exception.trim(), &host, port)) {
            return Ok(None);
        }
        Self::parse(&proxy).map(Some).with_context(|| format!("the proxy in {name} cannot be used"))
    }
}

fn address_of(host: &Host<&str>) -> Option<IpAddr> {
    match *host {
        Host::Domain(_) => None,
        Host::Ipv4(ip) => Some(ip.into()),
        Host::Ipv6(ip) => Some(ip.to_canonical()),
    }
}

/// Whether one entry of `NO_PROXY` covers a server.
fn excepts(entry: &str, host: &Host<&str>, port: Option<u16>) -> bool {
    if entry == "*" {
        return true;
    }
    let Host::Domain(name) = *host else {
        return address_of(host).is_some_and(|ip| {
            entry.parse::<IpNet>().is_ok_and(|network| network.contains(&ip))
                || entry.parse() == Ok(ip)
                || entry.parse::<SocketAddr>().is_ok_and(|listed| listed.ip() == ip && Some(listed.port()) == port)
        });
    };
    let domain = match entry.split_once(':') {
        Some((domain, listed_port)) if listed_port.parse().ok() == port => domain,
        Some(_) => return false,
        None => entry,
    };
    match domain.strip_prefix("*.").or(domain.strip_prefix('.')) {
        Some(parent) => name.ends_with(&format!(".{parent}")),
        None => !domain.is_empty() && (name == domain || name.ends_with(&format!(".{domain}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into());
        Proxy::from_variables(&server.parse().unwrap(), variable).unwrap().map(|proxy| proxy.to_string())
    }

    #[test]
    fn the_variable_goes_by_the_servers_scheme_and_upper_case_wins() {
        let variables = [("https_proxy", "lower:1"), ("HTTPS_PROXY", "me:secret@upper:2"), ("http_proxy", "plain")];
        assert_eq!(chosen("https://api.example", &variables).unwrap(), "http://upper:2");
        assert_eq!(chosen("http://api.example", &variables).unwrap(), "http://plain:80");
        assert_eq!(chosen("https://api.example", &[("HTTPS_PROXY", ""), ("ALL_PROXY", "all")]), None);
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, exceptions, is_direct) in [
            ("localhost", "", true),
            ("127.0.0.2", "", true),
            ("[::1]", "", true),
            ("api.example", "", false),
            ("api.example", "other, *", true),
            ("api.example", "other, API.example ", true),
            ("api.example", "example", true),
            ("api.example", "pi.example", false),
            ("api.example", ".api.example", false),
            ("api.example", "*.example", true),
            ("api.example", "api.example:443", true),
            ("api.example:6443", "api.example:443", false),
            ("192.0.2.7", "192.0.2.0/24", true),
            ("192.0.2.7", "192.0.3.0/24,.2.7", false),
            ("192.0.2.7:6443", "192.0.2.7:6443", true),
            ("192.0.2.7:6443", "192.0.2.7:443", false),
            ("[2001:db8::1]", "2001:db8::1", true),
        ] {
            let proxy = chosen(&format!("https://{server}"), &[("HTTPS_PROXY", "proxy"), ("no_proxy", exceptions)]);
            assert_eq!(proxy.is_none(), is_direct, "{server} with {exceptions:?}");
        }
    }
}
