//! Everything that resolving a pod depends on.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use davit_lifecycle::{
    AUTOMATIC_TOKEN_PREFIX, AdmittedPod, Allowances, ObjectKind, PodExt, Reference, is_automatic_token_mount,
    is_resolved_by_host, supports,
};
use davit_model::{ProviderInfo, RegistryCredential};
use k8s_openapi::api::core::v1::{Pod, Volume};

use super::bound_volume::BoundVolume;
use super::budget::ByteBudget;
use super::keyring::Keyring;
use crate::config::NodeConfig;
use crate::sources::{Object, ObjectState};

pub(crate) struct Inputs {
    pub pod: AdmittedPod,
    pub budget: ByteBudget,
    pub(super) node: NodeInputs,
    /// None for a pod run whole, whose backend fills them in.
    pub pod_ips: Option<Vec<String>>,
    pub(super) fetched: Fetched,
    /// The names of the volumes that the provider is not given.
    left_out: Vec<String>,
    /// The names of the volumes whose claims the host resolves.
    claimed: Vec<String>,
}

pub(crate) struct NodeInputs {
    pub config: Arc<NodeConfig>,
    pub allocatable: BTreeMap<String, u64>,
}

#[derive(Default)]
pub(super) struct Fetched {
    pub objects: HashMap<Reference, ObjectState>,
    /// By volume and path.
    pub tokens: HashMap<(String, String), Result<String, String>>,
    /// By the name of the pod's volume, as are their Secrets.
    pub claims: BTreeMap<String, Arc<BoundVolume>>,
    pub claim_secrets: HashMap<String, Object>,
    pub service_variables: Vec<(String, String)>,
    /// The address of the cluster's DNS Service, if the node has to find it.
    pub dns_service: Option<String>,
    keyring: Keyring,
}

impl Inputs {
    pub fn new(pod: AdmittedPod, node: NodeInputs, provider: &ProviderInfo, pod_ips: Vec<String>) -> Self {
        let takes_token = node.config.gives_tokens(provider) && supports(provider, "volume.files");
        let allow = node.config.allow.of(pod.pod_namespace());
        let volumes = pod.pod_spec().volumes.iter().flatten();
        let claimed = volumes.clone().filter(|volume| is_resolved_by_host(volume, provider));
        let unused = claimed.clone().filter(|volume| !is_used_from_the_start(&pod, volume));
        let left_out = volumes.filter(|volume| !takes_token && goes_with_the_token(volume, allow)).chain(unused);
        Self {
            claimed: claimed.map(|volume| volume.name.clone()).collect(),
            left_out: left_out.map(|volume| volume.name.clone()).collect(),
            pod,
            budget: ByteBudget::default(),
            node,
            pod_ips: provider.capabilities.containers.then_some(pod_ips),
            fetched: Fetched::default(),
        }
    }

    pub(super) fn keeps_volume(&self, name: &str) -> bool {
        !self.left_out.iter().any(|left_out| left_out == name)
    }

    pub(super) fn kept_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.pod.pod_spec().volumes.iter().flatten().filter(|volume| self.keeps_volume(&volume.name))
    }

    pub(super) fn is_claimed(&self, volume: &str) -> bool {
        self.claimed.iter().any(|claimed| claimed == volume)
    }

    pub(super) fn claimed_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.kept_volumes().filter(|volume| self.is_claimed(&volume.name))
    }

    /// Each claimed volume that has been fetched, with what it is bound to.
    pub fn bound_volumes(&self) -> impl Iterator<Item = (&Volume, &BoundVolume)> {
        self.claimed_volumes().filter_map(|volume| Some((volume, self.fetched.claims.get(&volume.name)?.as_ref())))
    }

    pub(super) fn fs_group(&self) -> Option<u32> {
        self.pod.pod_spec().security_context.as_ref()?.fs_group?.try_into().ok()
    }

    /// Parses the pull secrets that have been fetched.
    pub(super) fn read_pull_secrets(&mut self) {
        let mut keyring = Keyring::default();
        for (kind, name) in davit_lifecycle::pull_secret_references(&self.pod) {
            keyring.add(&name, self.fetched.object(kind, &name, None).ok().flatten());
        }
        self.fetched.keyring = keyring;
    }

    /// The pull secrets that are missing or cannot be read. They only warn, since the image may need none.
    pub fn unusable_pull_secrets(&self) -> &[String] {
        self.fetched.keyring.unusable()
    }

    pub fn credentials(&self, image: &str) -> Vec<RegistryCredential> {
        self.fetched.keyring.credentials(image)
    }
}

/// As with the kubelet, a claim that no container uses is never looked at.
fn is_used_from_the_start(pod: &Pod, volume: &Volume) -> bool {
    let spec = pod.pod_spec();
    spec.init_containers.iter().flatten().chain(&spec.containers).any(|container| {
        container.volume_mounts.iter().flatten().any(|mount| mount.name == volume.name)
            || container.volume_devices.iter().flatten().any(|device| device.name == volume.name)
    })
}

/// Whether a volume is left out when the provider gets no token. Release 0.1.0 left out every volume with the token's
/// name, so an adopted pod that hid a host path or another token under that name must not gain it when it restarts.
fn goes_with_the_token(volume: &Volume, allow: Allowances) -> bool {
    let mut sources = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
    let is_forbidden =
        volume.host_path.is_some() && !allow.host_path || sources.any(|source| source.service_account_token.is_some());
    is_automatic_token_mount(volume) || is_forbidden && volume.name.starts_with(AUTOMATIC_TOKEN_PREFIX)
}

impl Fetched {
    /// None if the object is absent and `optional`.
    pub fn object(&self, kind: ObjectKind, name: &str, optional: Option<bool>) -> Result<Option<&Object>, String> {
        let word = if kind == ObjectKind::Secret { "secret" } else { "configmap" };
        match self.objects.get(&(kind, name.to_owned())) {
            Some(Ok(Some(object))) => Ok(Some(object)),
            Some(Err(error)) => Err(format!("failed to sync {word} cache: {error}")),
            _ if optional == Some(true) => Ok(None),
            _ => Err(format!("{word} {name:?} not found")),
        }
    }
}
