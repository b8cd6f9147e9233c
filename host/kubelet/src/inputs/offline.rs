//! Resolves a pod with no cluster, for the tools of a provider's author.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use davit_lifecycle::{AdmittedPod, Allowances, Gate, ObjectKind, PodExt, Usage, Verdict, amounts, claim_name};
use davit_model::{Container, ProviderInfo, Workload, WorkloadId};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume, Pod, Secret};

use super::bound_volume::BoundVolume;
use super::pod_inputs::{Inputs, NodeInputs};
use crate::config::NodeConfig;
use crate::sources::objects;

/// From the ranges reserved for documentation.
const NODE_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const POD_IP: &str = "192.0.2.2";

/// Stands in for the cluster and the node.
#[derive(Default)]
pub struct Offline {
    pub config_maps: Vec<ConfigMap>,
    pub secrets: Vec<Secret>,
    /// By the name of the claim that each is bound to.
    pub volumes: BTreeMap<String, PersistentVolume>,
    pub allow: Allowances,
}

pub struct Resolved {
    /// What `create` takes.
    pub workload: Workload,
    /// What `start` takes, in order. Empty for a provider that runs pods whole.
    pub containers: Vec<Container>,
    pub warnings: Vec<String>,
}

impl Offline {
    /// The node has room for the pod and matches its selectors, so a refusal is about features alone.
    pub fn resolve(&self, pod: &Pod, provider: &ProviderInfo) -> Result<Resolved, String> {
        let config = NodeConfig::new(pod.pod_spec().node_name.clone().unwrap_or_default(), NODE_IP.into(), 10250);
        let (admitted, warnings) = self.admit(pod, &config, provider)?;
        let allocatable = BTreeMap::from([("cpu".into(), 4_000), ("memory".into(), 16 << 30)]);
        let node = NodeInputs { config: Arc::new(NodeConfig { allow: self.allow.into(), ..config }), allocatable };
        let mut inputs = Inputs::new(admitted, node, provider, vec![POD_IP.to_owned()]);
        self.fetch(&mut inputs);
        self.bind_claims(&mut inputs, provider)?;

        let id = WorkloadId {
            uid: pod.pod_uid().into(),
            attempt: 0,
            namespace: pod.pod_namespace().into(),
            name: pod.pod_name().into(),
            handle: None,
        };
        let volumes = inputs.volumes().collect::<Result<_, _>>()?;
        inputs.budget.check()?;
        let containers = pod.all_containers().map(|(role, spec)| inputs.container(role, &spec, None));
        let containers = containers.collect::<Result<_, _>>()?;
        let (workload, containers) = if provider.capabilities.containers {
            (inputs.supervised_workload(id, volumes), containers)
        } else {
            (inputs.workload(id, containers, volumes, provider.profile.backend_restarts), Vec::new())
        };
        Ok(Resolved { workload, containers, warnings })
    }

    fn admit(
        &self,
        pod: &Pod,
        config: &NodeConfig,
        provider: &ProviderInfo,
    ) -> Result<(AdmittedPod, Vec<String>), String> {
        // Without its status, a pod that was copied from a cluster is judged as a new one.
        let mut anywhere = Pod { status: None, ..pod.clone() };
        if let Some(spec) = &mut anywhere.spec {
            (spec.node_selector, spec.affinity) = (None, None);
        }
        let mut wanted = vec!["cpu".into(), "memory".into(), "ephemeral-storage".into(), "pods".into()];
        for resources in pod.all_containers().filter_map(|(_, spec)| spec.resources.clone()) {
            wanted.extend(amounts(resources.requests.as_ref()).into_keys());
        }
        let os = config.os(provider);
        let gate = Gate {
            pressure: Default::default(),
            name: &config.name,
            os,
            labels: &BTreeMap::from([("kubernetes.io/os".into(), os.into())]),
            taints: &[],
            allocatable: &wanted.into_iter().map(|name| (name, u64::MAX)).collect(),
            advertised: &[],
            namespaces: None,
            allow: self.allow,
            tokens: config.gives_tokens(provider),
            provider,
        };
        let (permit, warnings) = match gate.admit(&anywhere, &Usage::default()) {
            Verdict::Admitted { permit, warnings } => (permit, warnings),
            Verdict::Adopted { permit, .. } => (permit, Vec::new()),
            Verdict::DoesNotFit { refusal, .. } | Verdict::Forbidden(refusal) => return Err(refusal.message),
        };
        Ok((permit.admit(Arc::new(pod.clone())).ok_or("the permit is for another pod")?, warnings))
    }

    fn bind_claims(&self, inputs: &mut Inputs, provider: &ProviderInfo) -> Result<(), String> {
        for volume in inputs.claimed_volumes().cloned().collect::<Vec<_>>() {
            let claim = claim_name(&inputs.pod, &volume).unwrap_or_default();
            let missing = || format!("no PersistentVolume is given for persistentVolumeClaim {claim}");
            let bound = BoundVolume::new(&volume, self.volumes.get(&claim).ok_or_else(missing)?.clone());
            bound.check_support(provider)?;
            let name = bound.secret().map(|(_, name)| name);
            if let Some(secret) = self.secrets.iter().find(|secret| secret.metadata.name.as_deref() == name) {
                inputs.fetched.claim_secrets.insert(volume.name.clone(), objects::secret(secret.clone()));
            }
            inputs.fetched.claims.insert(volume.name, Arc::new(bound));
        }
        Ok(())
    }

    fn fetch(&self, inputs: &mut Inputs) {
        let maps =
            self.config_maps.iter().map(|it| (ObjectKind::ConfigMap, &it.metadata, objects::config_map(it.clone())));
        let secrets = self.secrets.iter().map(|it| (ObjectKind::Secret, &it.metadata, objects::secret(it.clone())));
        let (pod, fetched) = (&inputs.pod, &mut inputs.fetched);
        for (kind, metadata, object) in maps.chain(secrets) {
            fetched.objects.insert((kind, metadata.name.clone().unwrap_or_default()), Ok(Some(Arc::new(object))));
        }
        for volume in pod.pod_spec().volumes.iter().flatten() {
            let sources = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
            for token in sources.filter_map(|source| source.service_account_token.as_ref()) {
                fetched.tokens.insert((volume.name.clone(), token.path.clone()), Ok("[token]".into()));
            }
        }
        inputs.read_pull_secrets();
    }
}
