//! The volumes that outlive a pod. The infra container mounts each, and the pod's containers bind it from there.

use davit_sdk::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::layout;
use super::pod::PodVolume;
use crate::names::Names;

/// What Podman can apply to a bind mount.
const BIND_OPTIONS: [&str; 6] = ["exec", "noexec", "suid", "nosuid", "dev", "nodev"];

/// One of the pod's volumes, which the host has resolved from a claim.
#[derive(Debug, PartialEq)]
pub struct Claim {
    pub volume: String,
    pub source: Source,
    pub read_only: bool,
}

#[derive(Debug, PartialEq)]
pub enum Source {
    HostPath(HostPath),
    Local {
        path: String,
        options: Vec<String>,
    },
    Nfs {
        export: String,
        options: Vec<String>,
    },
    /// A named volume that the provider made.
    Provisioned {
        name: String,
        options: Vec<String>,
    },
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    path: String,
    server: String,
    read_only: bool,
    mount_options: Vec<String>,
}

impl Claim {
    pub fn all(workload: &Workload) -> Result<Vec<Self>> {
        let claims = workload.volumes.iter().filter_map(|volume| Self::of(&workload.id, volume).transpose());
        let mut claims: Vec<_> = claims.collect::<Result<_>>()?;
        // A host path has no field that says so, and shows it only in its mounts.
        for claim in claims.iter_mut().filter(|claim| matches!(claim.source, Source::HostPath(_))) {
            let mut mounts = workload.containers.iter().flat_map(|container| &container.mounts);
            claim.read_only = mounts.all(|mount| mount.volume != claim.volume || mount.read_only);
        }
        Ok(claims)
    }

    /// None for a volume that is the pod's own, or a hostPath that the pod names itself.
    pub fn of(id: &WorkloadId, volume: &Volume) -> Result<Option<Self>> {
        let (source, read_only) = match &volume.source {
            VolumeSource::HostPath(_) if pods::volume_kind(&id.uid, &volume.name).as_deref() == Some("hostPath") => {
                return Ok(None);
            }
            VolumeSource::HostPath(host_path) => (Source::HostPath(host_path.clone()), false),
            VolumeSource::Other(other) => {
                source(other, volume.provisioned()).map_err(|it| it.context(format!("volume {}", volume.name)))?
            }
            VolumeSource::Files(_) | VolumeSource::EmptyDir(_) => return Ok(None),
        };
        Ok(Some(Self { volume: volume.name.clone(), source, read_only }))
    }

    /// Where the infra container has it.
    pub fn path(&self) -> String {
        layout::claim(&self.volume)
    }

    /// As with a kubelet, `fsGroup` leaves alone what is shared or cannot be written.
    pub fn takes_fs_group(&self) -> bool {
        !self.read_only && !matches!(self.source, Source::HostPath(_) | Source::Nfs { .. })
    }

    /// The options for each container's mount of it.
    pub fn bind_options(&self) -> &[String] {
        match &self.source {
            Source::Local { options, .. } | Source::Provisioned { options, .. } => options,
            Source::HostPath(_) | Source::Nfs { .. } => &[],
        }
    }

    /// The infra container's mount, if the volume is a path on Podman's machine.
    pub fn bind(&self) -> Option<Value> {
        let (Source::HostPath(HostPath { path, .. }) | Source::Local { path, .. }) = &self.source else { return None };
        let options = ["rbind", "rprivate", if self.read_only { "ro" } else { "rw" }];
        Some(json!({ "type": "bind", "source": path, "destination": self.path(), "options": options }))
    }

    /// The Podman volume that mounts an NFS export for one attempt.
    pub fn nfs_volume(&self, id: &WorkloadId) -> Option<PodVolume> {
        let Source::Nfs { export, options } = &self.source else { return None };
        // Podman holds the container's lock while it mounts, and the host tries again anyway. A later option wins.
        let all = ["retry=0"].into_iter().chain(options.iter().map(String::as_str));
        let all: Vec<_> = all.chain(self.read_only.then_some("ro")).collect();
        let options = json!({ "type": "nfs", "device": export, "o": all.join(",") });
        Some(PodVolume {
            name: Names::of(id).nfs_volume(&self.volume),
            path: self.path(),
            options,
            read_only: self.read_only,
        })
    }
}

/// The source, and whether it is read-only.
fn source(volume: &OtherVolume, provisioned: Option<ProvisionedVolume>) -> Result<(Source, bool)> {
    let fields: Fields = serde_json::from_str(&volume.json).map_err(|error| Error::invalid(error.to_string()))?;
    if let Some(ProvisionedVolume { name, read_only, .. }) = provisioned {
        return Ok((Source::Provisioned { name, options: bind_options(fields.mount_options)? }, read_only));
    }
    let source = match volume.kind.as_str() {
        "local" => Source::Local { path: absolute(fields.path)?, options: bind_options(fields.mount_options)? },
        "nfs" => {
            Source::Nfs { export: export(&fields.server, &absolute(fields.path)?)?, options: fields.mount_options }
        }
        kind => return Err(Error::unsupported(format!("Podman has no {kind} volumes"))),
    };
    Ok((source, fields.read_only))
}

fn absolute(path: String) -> Result<String> {
    if path.starts_with('/') { Ok(path) } else { Err(Error::invalid(format!("path {path:?} must be absolute"))) }
}

fn bind_options(mut options: Vec<String>) -> Result<Vec<String>> {
    options.retain(|option| option != "rw" && option != "defaults");
    match options.iter().find(|option| !BIND_OPTIONS.contains(&option.as_str())) {
        None => Ok(options),
        Some(option) => Err(Error::unsupported(format!(
            "Podman cannot apply mount option {option} to a local volume; it has ro, rw, {}",
            BIND_OPTIONS.join(", ")
        ))),
    }
}

/// This becomes an argument of `mount`, so it must not pass for an option.
fn export(server: &str, path: &str) -> Result<String> {
    let host = server.trim_start_matches('[').trim_end_matches(']');
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || ".:-_".contains(letter);
    if host.is_empty() || host.starts_with('-') || !host.chars().all(is_allowed) {
        return Err(Error::invalid(format!("NFS server {server:?} is not a host name or an address")));
    }
    Ok(if host.contains(':') { format!("[{host}]:{path}") } else { format!("{host}:{path}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(kind: &str, fields: Value) -> Result<Claim> {
        let source = VolumeSource::Other(OtherVolume { kind: kind.into(), json: fields.to_string(), secret: vec![] });
        Claim::of(&testing::workload().id, &Volume { name: "v".into(), source }).map(Option::unwrap)
    }

    #[test]
    fn an_nfs_server_is_only_ever_a_host() {
        assert_eq!(export("fd00::1", "/a b"), Ok("[fd00::1]:/a b".into()));
        assert_eq!(export("[fd00::1]", "/"), Ok("[fd00::1]:/".into()));
        for server in ["", "--bind", "a,b", "a b", "/dev/sda"] {
            assert!(claim("nfs", json!({"server": server, "path": "/"})).is_err(), "{server}");
        }
    }

    #[test]
    fn a_local_volume_takes_only_the_options_of_a_bind_mount() {
        let local = |options| claim("local", json!({"path": "/d", "mountOptions": options}));
        assert_eq!(local(json!(["rw", "noexec"])).unwrap().bind_options(), ["noexec"]);
        // Podman would take this one as an order to give the volume to the container's user.
        assert!(local(json!(["U"])).unwrap_err().message.contains("mount option U "));
    }

    #[test]
    fn a_host_path_is_the_pods_own_only_if_the_pod_says_so() {
        let (id, mut facts) = (testing::workload().id, testing::PodFacts::default());
        facts.volume_kinds = [("own".into(), "hostPath".into()), ("claimed".into(), "ephemeral".into())].into();
        testing::set_pod_facts(&id.uid, facts);
        let source = VolumeSource::HostPath(HostPath { path: "/d".into(), kind: String::new() });
        let is_claim = |name: &str| Claim::of(&id, &Volume { name: name.into(), source: source.clone() }).unwrap();
        assert_eq!(["own", "claimed", "unknown"].map(|name| is_claim(name).is_some()), [false, true, true]);
    }
}
