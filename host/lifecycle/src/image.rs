//! Image references, as Docker's grammar has them.

/// An image's name with Docker Hub's defaults filled in, and without tag or digest.
#[derive(Debug, PartialEq, Eq)]
pub struct ImageName {
    /// Host and optional port.
    pub registry: String,
    pub repository: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadImageName {
    #[error("invalid reference format: repository name ({0}) must be lowercase")]
    UpperCase(String),
    #[error("invalid reference format")]
    Malformed,
    #[error("invalid repository name ({0}), cannot specify 64-byte hexadecimal strings")]
    BareId(String),
}

impl ImageName {
    pub fn parse(image: &str) -> Result<Self, BadImageName> {
        if image.len() == 64 && image.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
            return Err(BadImageName::BareId(image.into()));
        }
        let is_host =
            |first: &str| first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_uppercase());
        let (registry, rest) =
            image.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or(("docker.io", image));
        let registry = if registry == "index.docker.io" { "docker.io" } else { registry };
        let (rest, digest) = rest.split_once('@').map_or((rest, None), |(rest, digest)| (rest, Some(digest)));
        let (path, tag) = rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag)));
        let official = registry == "docker.io" && !path.contains('/');
        let repository = if official { format!("library/{path}") } else { path.to_owned() };
        if repository.contains(char::is_uppercase) {
            return Err(BadImageName::UpperCase(repository));
        }
        let valid = is_word(registry, ".-:[]")
            && repository.len() <= 255
            && repository.split('/').all(is_path_component)
            && tag.is_none_or(|tag| tag.len() <= 128 && is_word(tag, "_.-") && !tag.starts_with(['.', '-']))
            && digest.is_none_or(is_digest);
        valid.then(|| Self { registry: registry.to_owned(), repository }).ok_or(BadImageName::Malformed)
    }
}

fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_path_component(part: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.chars().all(|c| c == '-');
    part.starts_with(alphanumeric) && part.ends_with(alphanumeric) && part.split(alphanumeric).all(is_separator)
}

fn is_digest(digest: &str) -> bool {
    digest.split_once(':').is_some_and(|(algorithm, hex)| {
        is_word(algorithm, "+._-") && hex.len() >= 32 && hex.chars().all(|c| c.is_ascii_hexdigit())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_get_docker_hubs_defaults() {
        let digest = format!("a/b:1@sha256:{}", "0".repeat(64));
        for (image, registry, repository) in [
            ("nginx", "docker.io", "library/nginx"),
            ("nginx:1.2-Alpine", "docker.io", "library/nginx"),
            (digest.as_str(), "docker.io", "a/b"),
            ("localhost/a__b", "localhost", "a__b"),
            ("host:443/a/b--c:1", "host:443", "a/b--c"),
        ] {
            assert_eq!(
                ImageName::parse(image),
                Ok(ImageName { registry: registry.into(), repository: repository.into() })
            );
        }
    }

    #[test]
    fn malformed_names_are_refused() {
        assert_eq!(ImageName::parse("Nginx"), Err(BadImageName::UpperCase("library/Nginx".into())));
        assert_eq!(ImageName::parse(&"a".repeat(64)), Err(BadImageName::BareId("a".repeat(64))));
        for image in ["", "a b", "a:", "a::b", "a//b", "a..b", "-a", "a@sha256:12", "https://a.io/b", "a:b?c"] {
            assert_eq!(ImageName::parse(image), Err(BadImageName::Malformed), "{image}");
        }
    }
}
