//! An image's name in a registry, as Docker's grammar has it.

/// Each part holds only characters that mean nothing in a URL, a path or an option.
#[derive(Debug, PartialEq)]
pub struct Reference {
    /// `docker`, or `oras` for a SIF that is stored in a registry.
    scheme: &'static str,
    pub registry: String,
    pub repository: String,
    pub tag: String,
    pub digest: Option<String>,
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, name) = match text.split_once("://") {
            None => ("docker", text),
            Some(("docker", name)) => ("docker", name),
            Some(("oras", name)) => ("oras", name),
            Some(_) => return Err("use a registry's name, docker://, oras:// or the absolute path of a SIF".into()),
        };
        let is_host = |first: &str| first == "localhost" || first.contains(['.', ':']);
        let (registry, rest) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or(("docker.io", name));
        let registry = if registry == "index.docker.io" { "docker.io" } else { registry };
        let (rest, digest) = rest.split_once('@').map_or((rest, None), |(rest, digest)| (rest, Some(digest)));
        let (path, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let is_official = registry == "docker.io" && !path.contains('/');
        let repository = if is_official { format!("library/{path}") } else { path.into() };
        if repository.contains(char::is_uppercase) {
            return Err(format!("invalid reference format: repository name ({path}) must be lowercase"));
        }
        let is_valid = is_word(registry, ".-:")
            && repository.split('/').all(|part| is_word(part, "._-"))
            && is_word(tag, "._-")
            && digest.is_none_or(is_digest);
        let (registry, tag, digest) = (registry.into(), tag.into(), digest.map(Into::into));
        is_valid.then_some(Self { scheme, registry, repository, tag, digest }).ok_or("invalid reference format".into())
    }

    /// The URL by which Apptainer pulls exactly this content.
    pub fn pinned(&self, digest: &str, plain_http: bool) -> String {
        // Without a port, Apptainer takes `localhost` for an account on Docker Hub, and would send the login there.
        let port = if self.registry != "localhost" {
            ""
        } else if plain_http {
            ":80"
        } else {
            ":443"
        };
        format!("{}://{}{port}/{}@{digest}", self.scheme, self.registry, self.repository)
    }
}

fn is_word(text: &str, punctuation: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    (1..=255).contains(&text.len()) && !text.starts_with(['.', '-']) && text.chars().all(is_allowed)
}

fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|hex| hex.len() == 64 && hex.chars().all(|c| c.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_get_docker_hubs_defaults() {
        for (text, pinned, tag) in [
            ("busybox", "docker://docker.io/library/busybox@D", "latest"),
            ("docker://index.docker.io/a/b:1.2", "docker://docker.io/a/b@D", "1.2"),
            ("localhost:5000/a/b_c:x", "docker://localhost:5000/a/b_c@D", "x"),
            ("localhost/a", "docker://localhost:443/a@D", "latest"),
            ("oras://registry.example/a:1", "oras://registry.example/a@D", "1"),
        ] {
            let reference = Reference::parse(text).unwrap();
            assert_eq!((reference.pinned("D", false).as_str(), reference.tag.as_str()), (pinned, tag));
        }
    }

    #[test]
    fn nothing_but_a_name_gets_through() {
        for text in
            ["", "a b", "a/../b", "-a", "a:$(id)", "a\nb", "a?b", "a@sha256:../..", "docker-archive:///etc", "a/B"]
        {
            assert!(Reference::parse(text).is_err(), "{text:?}");
        }
    }
}
