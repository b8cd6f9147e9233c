//! Fetches what one call to the provider needs, and resolves it within the pod's byte budget.

use std::sync::Arc;

use davit_lifecycle::{AdmittedPod, Event, Failure, PodExt, TunnelAddress, claim_name};
use davit_model::{Container, ProviderInfo, RegistryCredential, Role, Volume, Workload, WorkloadId};
use k8s_openapi::api::core::v1 as core;
use tokio::sync::SemaphorePermit;

use super::manager::PodManager;
use crate::events::Subject;
use crate::inputs::{ByteBudget, Inputs, NodeInputs, PodClaims, PodSources};

/// Inputs up to this size need no place among the node's large ones.
const SMALL_INPUTS_BYTES: usize = 1 << 20;

/// A resolved value. A large one holds one of the node's few places for such, until it is dropped.
pub(super) struct Resolution<'a, T> {
    pub value: T,
    _place: Option<SemaphorePermit<'a>>,
}

pub(super) struct Resolver<'a> {
    manager: &'a PodManager,
    sources: &'a PodSources,
    subject: &'a Arc<Subject>,
    provider: Arc<ProviderInfo>,
    inputs: Inputs,
}

impl<'a> Resolver<'a> {
    pub fn new(
        manager: &'a PodManager,
        sources: &'a PodSources,
        subject: &'a Arc<Subject>,
        pod: AdmittedPod,
        pod_ips: Vec<String>,
    ) -> Self {
        let provider = manager.provider();
        let node = NodeInputs { config: manager.node.config(), allocatable: manager.node.view().allocatable.clone() };
        let inputs = Inputs::new(pod, node, &provider, pod_ips);
        Self { manager, sources, subject, provider, inputs }
    }

    /// A pod behind a tunnel has its address before it is made, so no backend need fill it in.
    pub fn behind_tunnel(mut self, address: Option<TunnelAddress>) -> Self {
        if let Some(address) = address {
            self.inputs.pod_ips = Some(vec![address.ip.to_string()]);
        }
        self
    }

    /// What `create` takes, once the pod's claims are bound to volumes that it can use here.
    pub async fn new_workload(mut self, id: &WorkloadId) -> Result<Resolution<'a, Workload>, Failure> {
        self.fetch_claims().await?;
        self.check_claims().inspect_err(|_| self.sources.claims.forget())?;
        self.take_claims().await?;
        self.workload(id).await
    }

    /// For a pod run whole, everything.
    pub async fn workload(mut self, id: &WorkloadId) -> Result<Resolution<'a, Workload>, Failure> {
        let pod = self.inputs.pod.clone();
        let is_supervised = self.provider.capabilities.containers;
        self.fetch_claims().await?;
        PodClaims::fetch_secrets(&self.manager.node, &mut self.inputs).await.map_err(Failure::Mount)?;
        self.fetch_volumes().await;
        self.fetch_pull_secrets().await;
        self.inputs.fetch_cluster_dns(&self.manager.node).await.map_err(Failure::NetworkNotReady)?;
        let whole_containers: Vec<_> = pod.all_containers().filter(|_| !is_supervised).collect();
        for (role, spec) in &whole_containers {
            self.fetch_env(*role, spec).await?;
        }

        let backend_restarts = self.provider.profile.backend_restarts;
        self.within_budget(|inputs| {
            let volumes = inputs.volumes().collect::<Result<_, _>>().map_err(Failure::Mount)?;
            if is_supervised {
                return Ok(inputs.supervised_workload(id.clone(), volumes));
            }
            let containers = whole_containers.iter().map(|(role, spec)| resolve_container(inputs, *role, spec, None));
            Ok(inputs.workload(id.clone(), containers.collect::<Result<_, _>>()?, volumes, backend_restarts))
        })
        .await
    }

    /// What `start` takes.
    pub async fn container(
        mut self,
        id: &WorkloadId,
        name: &str,
        image_user: &str,
    ) -> Result<Resolution<'a, (Workload, Container)>, Failure> {
        let pod = self.inputs.pod.clone();
        let found = pod.all_containers().find(|(_, spec)| spec.name == name);
        let (role, spec) = found.ok_or_else(|| misconfigured(name, "the pod has no such container".into()))?;
        self.fetch_claims().await?;
        self.take_claims().await?;
        self.fetch_env(role, &spec).await?;
        self.inputs.fetch_cluster_dns(&self.manager.node).await.map_err(|why| misconfigured(name, why))?;
        self.within_budget(|inputs| {
            let container = resolve_container(inputs, role, &spec, Some(image_user))?;
            Ok((inputs.supervised_workload(id.clone(), inputs.volume_outlines()), container))
        })
        .await
    }

    /// Each volume, or why it cannot be set up.
    pub async fn volumes(mut self) -> Result<Resolution<'a, Vec<Result<Volume, String>>>, Failure> {
        self.fetch_volumes().await;
        if self.provider.capabilities.containers {
            // An adopted pod has fetched no env or claim yet, and may have to restart while the API server is away.
            self.sources.follow_env(&self.manager.node, &self.inputs.pod).await;
            // A failure is for the start that needs the claim to report.
            let _ = self.fetch_claims().await;
        }
        self.within_budget(|inputs| Ok(inputs.volumes().collect())).await
    }

    pub async fn credentials(mut self, image: &str) -> Vec<RegistryCredential> {
        self.fetch_pull_secrets().await;
        self.inputs.credentials(image)
    }

    /// Tries with a small budget first, so that only the pods that need more queue for it.
    async fn within_budget<T>(
        mut self,
        resolve: impl Fn(&Inputs) -> Result<T, Failure>,
    ) -> Result<Resolution<'a, T>, Failure> {
        self.inputs.budget = ByteBudget::new(SMALL_INPUTS_BYTES);
        if let Some(value) = Some(resolve(&self.inputs)).filter(|_| !self.inputs.budget.is_exceeded()) {
            return Ok(Resolution { value: value?, _place: None });
        }
        // Acquiring fails only on a closed semaphore, and this one is never closed.
        let place = self.manager.large_inputs.acquire().await.ok();
        self.inputs.budget = ByteBudget::default();
        let value = resolve(&self.inputs);
        self.inputs.budget.check().map_err(Failure::TooLarge)?;
        Ok(Resolution { value: value?, _place: place })
    }

    async fn fetch_claims(&mut self) -> Result<(), Failure> {
        self.sources.claims.fetch(&self.manager.node, &mut self.inputs).await.map_err(Failure::Mount)
    }

    fn check_claims(&self) -> Result<(), Failure> {
        for (volume, bound) in self.inputs.bound_volumes() {
            bound.check_support(&self.provider).map_err(|why| {
                Failure::Unsupported(format!("spec.volumes{{{}}}: {why}; use another volume or node", volume.name))
            })?;
            let (node, namespace) = (&self.manager.node, self.inputs.pod.pod_namespace());
            let is_here = |selector| node.with_gate(&self.provider, namespace, |gate| gate.matches(selector));
            if !bound.node_affinity.as_ref().is_none_or(is_here) {
                return Err(Failure::Mount(format!(
                    "MountVolume.NodeAffinity check failed for volume {:?} : no matching NodeSelectorTerms",
                    bound.name
                )));
            }
        }
        Ok(())
    }

    /// Makes the pod the one user of its `ReadWriteOncePod` volumes.
    async fn take_claims(&self) -> Result<(), Failure> {
        let (node, pod) = (&self.manager.node, &self.inputs.pod);
        let for_one_pod = self.inputs.bound_volumes().filter(|(_, bound)| bound.is_for_one_pod);
        for (volume, bound) in for_one_pod.collect::<Vec<_>>() {
            // This fails only if the sender has gone, and the node has it.
            let _ = node.has_listed_pods.subscribe().wait_for(|has_listed| *has_listed).await;
            if !self.manager.sole_users.take(&node.pods, pod, &claim_name(pod, volume).unwrap_or_default()) {
                return Err(Failure::Mount(format!(
                    "MountVolume.SetUp failed for volume {:?} : volume uses the ReadWriteOncePod access mode and is \
                     already in use by another pod",
                    bound.name
                )));
            }
        }
        Ok(())
    }

    async fn fetch_volumes(&mut self) {
        self.sources.fetch_volumes(&self.manager.node, &mut self.inputs).await;
    }

    async fn fetch_pull_secrets(&mut self) {
        self.sources.fetch_pull_secrets(&self.manager.node, &mut self.inputs).await;
        let unusable = self.inputs.unusable_pull_secrets().join(", ");
        if !unusable.is_empty() {
            let message = format!(
                "Unable to retrieve some image pull secrets ({unusable}); attempting to pull the image may not succeed."
            );
            self.manager.node.record(self.subject.clone(), Event::warning("FailedToRetrieveImagePullSecret", message));
        }
    }

    async fn fetch_env(&mut self, role: Role, spec: &core::Container) -> Result<(), Failure> {
        let node = &self.manager.node;
        // It came after admission, and must not be a way around it.
        if role == Role::Ephemeral {
            let pod = &self.inputs.pod;
            let checked = node.with_gate(&self.provider, pod.pod_namespace(), |gate| gate.check_added(pod, role, spec));
            checked.map_err(|refusal| misconfigured(&spec.name, refusal.message))?;
        }
        let fetched = self.sources.fetch_env(node, &mut self.inputs, spec).await;
        fetched.map_err(|why| misconfigured(&spec.name, why))
    }
}

fn resolve_container(
    inputs: &Inputs,
    role: Role,
    spec: &core::Container,
    image_user: Option<&str>,
) -> Result<Container, Failure> {
    inputs.container(role, spec, image_user).map_err(|why| misconfigured(&spec.name, why))
}

fn misconfigured(container: &str, message: String) -> Failure {
    Failure::Config { container: container.into(), message }
}
