//! Asking a registry for an image's digest, which Apptainer cannot tell. The site's curl does it, because that knows
//! the site's proxies, resolver and certificate authorities.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::reference::Reference;
use crate::{command, files};

const LONGEST_REQUEST: Duration = Duration::from_secs(60);
const ACCEPT: &str = "Accept: application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

type Login = (String, String);

struct Response {
    status: u16,
    challenge: String,
    body: String,
}

/// The digest of the image's manifest, and the first login that may read it.
pub fn resolve<'a>(image: &Reference, logins: &'a [Login], plain_http: bool) -> Result<(String, Option<&'a Login>)> {
    let host = if image.registry == "docker.io" { "registry-1.docker.io" } else { &image.registry };
    let (scheme, version) = (if plain_http { "http" } else { "https" }, image.digest.as_ref().unwrap_or(&image.tag));
    let url = format!("{scheme}://{host}/v2/{}/manifests/{version}", image.repository);
    let manifest = |options: &[(&str, &str)]| get(&url, plain_http, &[&[("header", ACCEPT)], options].concat());
    let digest = |response: &Response| format!("sha256:{}", files::hashed(&response.body));

    let mut response = manifest(&[])?;
    if response.status == 200 {
        return Ok((digest(&response), None));
    }
    let challenge = std::mem::take(&mut response.challenge);
    for login in logins.iter().map(Some).chain([None]).filter(|_| !challenge.is_empty()) {
        let user = login.map(|(user, password)| format!("{user}:{password}"));
        let user: Vec<_> = user.iter().map(|user| ("user", user.as_str())).collect();
        response = match parameter(&challenge, "realm").filter(|_| challenge.to_lowercase().starts_with("bearer")) {
            Some(realm) => {
                let Some(token) = token(realm, &challenge, image, &user, plain_http)? else { continue };
                manifest(&[("oauth2-bearer", &token)])?
            }
            None => manifest(&user)?,
        };
        if response.status == 200 {
            return Ok((digest(&response), login));
        }
    }
    match response.status {
        401 | 403 => bail!("{host} refused access: check the name, and the pod's imagePullSecrets"),
        404 => bail!("{host} has no such image"),
        status => bail!("{host} answered with HTTP {status}"),
    }
}

fn token(realm: &str, challenge: &str, image: &Reference, user: &[(&str, &str)], http: bool) -> Result<Option<String>> {
    let scope = format!("scope=repository:{}:pull", image.repository);
    let service = format!("service={}", parameter(challenge, "service").unwrap_or_default());
    let response = get(realm, http, &[&[("data-urlencode", &*scope), ("data-urlencode", &service)], user].concat())?;
    let answer: serde_json::Value = serde_json::from_str(&response.body).unwrap_or_default();
    Ok(answer["token"].as_str().or(answer["access_token"].as_str()).map(Into::into))
}

fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    challenge.split_once(&format!("{name}=\""))?.1.split('"').next()
}

/// The options go in through curl's input, where other users cannot read them.
fn get(url: &str, plain_http: bool, options: &[(&str, &str)]) -> Result<Response> {
    let protocols = if plain_http { "=http,https" } else { "=https" };
    let quoted = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ");
    let fixed = [("url", url), ("proto", protocols), ("proto-redir", protocols), ("max-filesize", "4194304")];
    let config: String =
        fixed.iter().chain(options).map(|(name, text)| format!("{name} = \"{}\"\n", quoted(text))).collect();
    let mut curl = Command::new("curl");
    curl.args([
        "--disable",
        "--silent",
        "--show-error",
        "--globoff",
        "--location",
        "--include",
        "--get",
        "--config",
        "-",
    ]);
    let output = command::stdout(&mut curl, &config, LONGEST_REQUEST)?;
    parse(&output).with_context(|| format!("{url} did not answer in HTTP"))
}

/// curl prints the head of each redirect, and of a proxy's answer, before the last response.
fn parse(output: &str) -> Option<Response> {
    let (mut head, mut body) = output.split_once("\r\n\r\n")?;
    while body.starts_with("HTTP/") {
        (head, body) = body.split_once("\r\n\r\n")?;
    }
    let mut headers = head.lines().filter_map(|line| line.split_once(':'));
    let challenge = headers.find(|(name, _)| name.eq_ignore_ascii_case("www-authenticate")).unwrap_or_default().1;
    Some(Response {
        status: head.split_whitespace().nth(1)?.parse().ok()?,
        challenge: challenge.trim().into(),
        body: body.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_response_counts() {
        let output = "HTTP/1.1 200 Connected\r\n\r\nHTTP/2 401 \r\nWww-Authenticate: Bearer realm=\"r\",service=\"s\"\r\n\r\n{}\n";
        let response = parse(output).unwrap();
        assert_eq!((response.status, response.body.as_str()), (401, "{}\n"));
        assert_eq!(
            ["realm", "service", "scope"].map(|name| parameter(&response.challenge, name)),
            [Some("r"), Some("s"), None]
        );
    }
}
