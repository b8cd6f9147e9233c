//! The life of a container group.

use davit_azure::arm::{self, Collection, Resource, Scope};
use davit_azure::marks;
use davit_sdk::http::Request;
use davit_sdk::*;

use crate::group::{self, NodeDefaults};
use crate::network::{self, Network};
use crate::service::{groups, is_windows};
use crate::sizing::Basis;
use crate::status::Group;
use crate::{Aci, analytics, backoff, kube_proxy};

const AGAIN_MS: u32 = 2_000;

fn find(groups: &Collection, id: &WorkloadId) -> Result<Option<(String, Group)>> {
    let found = groups.find(id, &format!("{}-{}", id.namespace, id.name))?;
    Ok(found.map(|Resource { name, properties, .. }| (name, properties.unwrap_or_default())))
}

/// A request for one container's `logs`, `exec` or `attach`.
pub fn container_request(method: &str, id: &WorkloadId, container: &str, action: &str) -> Result<Request> {
    let groups = groups(&Scope::load()?)?;
    // Only Davit's own name for the group is sure not to have passed to another pod.
    let name = match id.handle.clone().filter(|handle| *handle == marks::name(id)) {
        Some(name) => name,
        None => find(&groups, id)?.ok_or_else(|| Error::invalid("the pod has no container group"))?.0,
    };
    Ok(groups.request(method, &name).path("/containers").segment(container).segment(action))
}

/// Azure answers a DELETE before the group has gone, so only a later read can say that it has.
fn remove(groups: &Collection, name: &str, group: &Group) -> Result<Outcome> {
    if !group.is_deleting() {
        groups.delete(name)?;
    }
    Ok(Outcome::again(AGAIN_MS))
}

fn node_defaults(scope: &Scope, workload: &Workload) -> Result<NodeDefaults> {
    let settings = &scope.settings;
    Ok(NodeDefaults {
        region: scope.region()?,
        windows: is_windows(settings)?,
        network: Network::of(scope)?,
        size_by: Basis::of(settings)?,
        identities: strings(settings.list("identities")),
        diagnostics: analytics::diagnostics(settings, &workload.id.uid)?,
        kube_proxy: kube_proxy::extension(settings)?,
    })
}

fn is_being_deleted(id: &WorkloadId) -> bool {
    host::pod::<serde_json::Value>(&id.uid).is_some_and(|pod| !pod["metadata"]["deletionTimestamp"].is_null())
}

impl Workloads for Aci {
    fn create(workload: Workload) -> Result<Outcome> {
        let scope = Scope::load()?;
        let groups = groups(&scope)?;
        // A group that exists is kept, even if it has another name or its pod would be refused today.
        if workload.id.handle.is_some()
            && let Some((name, group)) = find(&groups, &workload.id)?
        {
            return Ok(Outcome::done().with_report(group.report(&name)));
        }
        let body = group::translate(&workload, &node_defaults(&scope, &workload)?)?;
        if !network::ensure_subnet(&scope)? {
            return Ok(Outcome::again(AGAIN_MS));
        }
        let name = marks::name(&workload.id);
        let existing = groups.get_own::<Group>(&name, &workload.id)?;
        if existing.is_none() {
            backoff::guard(&workload, &body, || groups.put(&name, &body))?;
            if workload.dns.is_some() && kube_proxy::is_missing(&scope.settings)? {
                host::pod_event(&workload.id.uid, true, "NoKubeProxy", kube_proxy::MISSING);
            }
        }
        let group = existing.and_then(|resource| resource.properties).unwrap_or_default();
        Ok(Outcome::done().with_report(group.report(&name)).with_handle(name))
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        let groups = groups(&Scope::load()?)?;
        Ok(ids.iter().map(|id| Ok(find(&groups, id)?.map(|(name, group)| group.report(&name)))).collect())
    }

    fn list() -> Result<Vec<WorkloadId>> {
        groups(&Scope::load()?)?.workloads()
    }

    fn stop(id: WorkloadId, _grace_seconds: u32) -> Result<Outcome> {
        let groups = groups(&Scope::load()?)?;
        match find(&groups, &id)? {
            None => Ok(Outcome::done()),
            // Such a group cannot be stopped, and even after a failure it may yet start and be billed.
            Some((name, group)) if !group.is_provisioned() => remove(&groups, &name, &group),
            Some((name, group)) if group.has_ended() => Ok(Outcome::done().with_report(group.report(&name))),
            Some((name, group)) => match arm::call_optional(&groups.request("POST", &name).path("/stop")) {
                // Azure counts a stop as a write, like a create. Deletes have a limit of their own.
                Err(error) if error.kind == ErrorKind::Throttled && is_being_deleted(&id) => {
                    remove(&groups, &name, &group)
                }
                stopped => stopped.map(|_| Outcome::again(AGAIN_MS)),
            },
        }
    }

    fn delete(id: WorkloadId) -> Result<Outcome> {
        let groups = groups(&Scope::load()?)?;
        find(&groups, &id)?.map_or(Ok(Outcome::done()), |(name, group)| remove(&groups, &name, &group))
    }
}
