//! Image references, read as Kubernetes reads them rather than by Podman's search list.

use std::net::IpAddr;

use serde::Deserialize;

use crate::api::Labels;
use crate::names::PULLED_REPOSITORY;

/// What `sha256:HEX` reads as, if it is taken for a name and a tag.
const ID_REPOSITORY: &str = "docker.io/library/sha256";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LocalImage {
    pub id: String,
    pub repo_digests: Option<Vec<String>>,
    pub repo_tags: Option<Vec<String>>,
    pub names_history: Option<Vec<String>>,
    pub size: u64,
    pub labels: Option<Labels>,
    pub config: ImageConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ImageConfig {
    pub user: String,
    pub env: Option<Vec<String>>,
}

pub struct Reference {
    registry: String,
    repository: String,
    /// `:TAG` or `@DIGEST`.
    version: String,
}

impl Reference {
    pub fn parse(image: &str) -> Self {
        let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_registry = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, path) =
            name.split_once('/').filter(|(first, _)| is_registry(first)).unwrap_or(("docker.io", name));
        let registry = if registry == "index.docker.io" { "docker.io" } else { registry };
        let library = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
        Self {
            registry: registry.into(),
            repository: format!("{registry}/{library}{path}"),
            // Podman refuses a tag beside a digest; the digest decides.
            version: digest.map_or_else(|| format!(":{tag}"), |digest| format!("@{digest}")),
        }
    }

    pub fn full(&self) -> String {
        format!("{}{}", self.repository, self.version)
    }

    /// What the image is called in Podman's storage.
    pub fn local(&self) -> String {
        if self.is_id() { format!("sha256{}", self.version) } else { self.full() }
    }

    fn is_id(&self) -> bool {
        let is_hex = |tag: &str| tag.len() == 64 && tag.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        self.repository == ID_REPOSITORY && self.version.strip_prefix(':').is_some_and(is_hex)
    }

    /// Like containerd, pulls from a registry on the same machine need no TLS.
    pub fn is_loopback(&self) -> bool {
        let with_port = self.registry.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let host = with_port.map_or(self.registry.as_str(), |(host, _)| host).trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }

    /// What a container's status shows as its `imageID`.
    pub fn id_of(&self, image: &LocalImage) -> String {
        if self.version.starts_with('@') {
            return self.full();
        }
        let prefix = format!("{}@", self.repository);
        let mut digests = image.repo_digests.iter().flatten().filter(|digest| !digest.starts_with(PULLED_REPOSITORY));
        let digest = digests.find(|digest| self.is_id() || digest.starts_with(&prefix));
        digest.cloned().unwrap_or_else(|| format!("sha256:{}", image.id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_id_is_one() {
        let id = format!("sha256:{}", "0a".repeat(32));
        assert_eq!(Reference::parse(&id).local(), id);
        assert_eq!(Reference::parse("sha256:0a0a").local(), "docker.io/library/sha256:0a0a");
    }

    #[test]
    fn short_names_mean_docker_hub() {
        for (image, full, loopback) in [
            ("nginx", "docker.io/library/nginx:latest", false),
            ("index.docker.io/nginx:1", "docker.io/library/nginx:1", false),
            ("team/app:1@sha256:ab", "docker.io/team/app@sha256:ab", false),
            ("localhost:5000", "docker.io/library/localhost:5000", false),
            ("localhost/app", "localhost/app:latest", true),
            ("127.0.0.1:5000/a/b", "127.0.0.1:5000/a/b:latest", true),
            ("[::1]:5000/a:2", "[::1]:5000/a:2", true),
            ("localhost.example/a", "localhost.example/a:latest", false),
        ] {
            let reference = Reference::parse(image);
            assert_eq!((reference.full().as_str(), reference.is_loopback()), (full, loopback), "{image}");
        }
    }
}
