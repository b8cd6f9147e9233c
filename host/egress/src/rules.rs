//! Whether a method and a target are within a grant.

use davit_model::Pairs;
use davit_ssh::Destination;
use http::Method;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::grants::EndpointGrant;
use crate::origin::{Origin, parse_web};
use crate::request::Refusal::{self, Denied, Malformed};

const MAX_TARGET_BYTES: usize = 60 << 10;
/// More than any chain of proxies undoes.
const MAX_DECODINGS: usize = 4;

/// A grant's origin, methods and paths, with the credential's facts filled in.
pub(crate) struct Rules {
    pub origin: String,
    pub methods: Vec<String>,
    pub paths: Vec<String>,
}

impl Rules {
    pub fn filled(grant: &EndpointGrant, facts: &Pairs) -> Self {
        // An empty fact would widen a path to all of its siblings.
        let known = || facts.iter().filter(|(_, value)| !value.is_empty());
        let fill = |text: &str| {
            known().fold(text.trim().to_owned(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
        };
        Self {
            origin: fill(grant.origin.as_deref().unwrap_or_default()),
            methods: grant.methods.iter().map(|method| method.trim().to_uppercase()).collect(),
            paths: grant.paths.iter().map(|path| fill(path)).collect(),
        }
    }

    pub fn covers_origin(&self, other: &Self) -> bool {
        self.origin == other.origin
            || matches!((Destination::parse(&self.origin), Destination::parse(&other.origin)), (Ok(ours), Ok(theirs)) if ours == theirs)
            || matches!((Origin::parse(&self.origin), Origin::parse(&other.origin)), (Ok(ours), Ok(theirs)) if ours.covers(&theirs))
    }

    pub fn covers_methods(&self, other: &Self) -> bool {
        self.methods.is_empty()
            || (!other.methods.is_empty() && other.methods.iter().all(|method| self.methods.contains(method)))
    }

    pub fn covers_paths(&self, other: &Self) -> bool {
        self.allows_path("/") || (!other.paths.is_empty() && other.paths.iter().all(|path| self.allows_path(path)))
    }

    fn allows_path(&self, path: &str) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|prefix| starts_with_segments(path, prefix))
    }

    pub fn admit(&self, origin: &Origin, method: &str, target: &str) -> Result<(Method, Url), Refusal> {
        let method = Method::from_bytes(method.to_ascii_uppercase().as_bytes())
            .map_err(|_| Malformed("that is no method".into()))?;
        // TRACE echoes the credential, and CONNECT leaves the origin.
        let never = matches!(method.as_str(), "TRACE" | "TRACK" | "CONNECT");
        if never || !(self.methods.is_empty() || self.methods.iter().any(|granted| granted == method.as_str())) {
            return Err(Denied("the method is not granted".into()));
        }
        if target.len() > MAX_TARGET_BYTES || target.contains(|c: char| c.is_control() || c == ' ' || c == '#') {
            return Err(Malformed("the target must be percent-encoded, and at most 60 KiB".into()));
        }
        // Before parsing, which would resolve some of these and hide them.
        if could_climb(target.split('?').next().unwrap_or_default()) {
            return Err(Denied("the path has a dot segment, a backslash or a disguised character".into()));
        }
        let url = if target.starts_with('/') {
            parse_web(&format!("{}{target}", origin.base.as_str().trim_end_matches('/')))
        } else {
            parse_web(target)
        };
        let url = url
            .ok()
            .filter(|url| origin.holds(url))
            .ok_or_else(|| Denied(format!("the target is outside {origin}")))?;
        let path = url.path().strip_prefix(origin.base_path()).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        if !path.is_some_and(|path| self.allows_path(path)) {
            return Err(Denied("the path is not granted".into()));
        }
        Ok((method, url))
    }
}

/// What `asked` has beyond `granted`.
pub fn shortfall(granted: &EndpointGrant, asked: &EndpointGrant, facts: &Pairs) -> Option<String> {
    let (have, want) = (Rules::filled(granted, facts), Rules::filled(asked, facts));
    if !have.covers_origin(&want) {
        return Some(format!("is granted {}, not {}", have.origin, want.origin));
    }
    if !have.covers_methods(&want) {
        return Some(format!("is granted only the methods {}", have.methods.join(", ")));
    }
    if !have.covers_paths(&want) {
        return Some(format!("is granted only the paths {}", have.paths.join(", ")));
    }
    let wanted = asked.credential.as_ref().filter(|_| granted.credential.is_none());
    wanted.map(|credential| format!("is granted no {} credential", credential.kind))
}

fn starts_with_segments(path: &str, prefix: &str) -> bool {
    let mut segments = path.strip_prefix('/').unwrap_or(path).split('/');
    let mut wanted = prefix.split('/').filter(|segment| !segment.is_empty());
    wanted
        .all(|wanted| segments.next().is_some_and(|segment| percent_decode_str(segment).eq(percent_decode_str(wanted))))
}

/// Whether any server, however often it decodes the path, might take it to lead out of its prefix.
fn could_climb(path: &str) -> bool {
    let mut path = path.to_owned();
    for _ in 0..MAX_DECODINGS {
        // Some servers drop `;parameters` and trailing spaces from a segment.
        let is_dots =
            |segment: &str| matches!(segment.split([';', '?', '#']).next().unwrap_or_default().trim(), "." | "..");
        if path.contains(|c: char| c == '\\' || c.is_control()) || path.split('/').any(is_dots) {
            return true;
        }
        match percent_decode_str(&path).decode_utf8() {
            Ok(decoded) if decoded == path => return false,
            Ok(decoded) => path = decoded.into_owned(),
            Err(_) => return true,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(origin: &str, methods: &[&str], paths: &[&str]) -> Rules {
        let owned = |items: &[&str]| items.iter().map(|item| (*item).to_owned()).collect();
        let grant = EndpointGrant {
            origin: Some(origin.into()),
            methods: owned(methods),
            paths: owned(paths),
            ..Default::default()
        };
        Rules::filled(&grant, &vec![("team".into(), "a".into()), ("empty".into(), String::new())])
    }

    fn admit(rules: &Rules, method: &str, target: &str) -> Result<String, Refusal> {
        rules.admit(&Origin::parse(&rules.origin).unwrap(), method, target).map(|(_, url)| url.into())
    }

    #[test]
    fn targets_inside_the_grant_are_sent_unchanged() {
        let rules = rules("https://api.example", &["get"], &["/teams/{team}/"]);
        for path in ["/teams/a", "/teams/a/", "/teams/a/x%2Fy?next=../b", "/teams/%61/..x"] {
            assert_eq!(admit(&rules, "GET", path), Ok(format!("https://api.example{path}")));
        }
        assert_eq!(admit(&rules, "GET", "wss://API.example:443/teams/a").unwrap(), "https://api.example/teams/a");
    }

    #[test]
    fn targets_outside_the_grant_are_denied() {
        let rules = rules("https://api.example", &["GET"], &["/teams/{team}", "/users/{empty}"]);
        for target in [
            "/teams/ab",
            "/teams",
            "/users/b",
            "/teams%2Fa",
            "/x?/teams/a",
            "/teams/a/../b",
            "/teams/a/%2e%2E/b",
            "/teams/a/..%2fb",
            "/teams/a/%252e%252e/b",
            "/teams/a/..;/b",
            "/teams/a/..%20/b",
            "/teams/a/..\\b",
            "/teams/a/%5c..%5cb",
            "/teams/a/%c0%ae%c0%ae/b",
            "/teams/a/%00",
            "//other.example/teams/a",
            "@other.example/teams/a",
            ".other.example/teams/a",
            "http://api.example/teams/a",
            "https://api.example:444/teams/a",
            "https://api.example.other.example/teams/a",
            "https://api.example@other.example/teams/a",
            "https://user@api.example/teams/a",
        ] {
            assert!(matches!(admit(&rules, "GET", target), Err(Denied(_))), "{target}");
        }
        assert!(matches!(admit(&rules, "DELETE", "/teams/a"), Err(Denied(_))));
        assert!(matches!(admit(&rules, "GET", "/teams/a HTTP/1.1\r\nHost: x"), Err(Malformed(_))));
    }

    #[test]
    fn a_wildcard_holds_only_names_below_it() {
        let rules = rules("https://*.exec.example", &[], &[]);
        assert!(admit(&rules, "GET", "wss://a.b.exec.example/x").is_ok());
        for target in ["/x", "https://exec.example/", "https://badexec.example/", "https://192.0.2.1/"] {
            assert!(admit(&rules, "GET", target).is_err(), "{target}");
        }
        assert!(admit(&rules, "TRACE", "https://a.exec.example/").is_err());
    }

    #[test]
    fn an_origins_path_comes_first_and_cannot_be_left() {
        let rules = rules("https://gateway.example/clusters/one/", &[], &["/api"]);
        assert_eq!(admit(&rules, "GET", "/api/v1").unwrap(), "https://gateway.example/clusters/one/api/v1");
        assert!(admit(&rules, "GET", "https://gateway.example/clusters/oneapi").is_err());
        assert!(admit(&rules, "GET", "https://gateway.example/api").is_err());
    }

    #[test]
    fn wanting_everything_is_more_than_any_list() {
        let (narrow, wide) = (rules("https://a.example/", &["GET"], &["/x"]), rules("https://*.example", &[], &[]));
        assert!(wide.covers_origin(&narrow) && wide.covers_methods(&narrow) && wide.covers_paths(&narrow));
        assert!(!narrow.covers_origin(&wide) && !narrow.covers_methods(&wide) && !narrow.covers_paths(&wide));
    }
}
