//! The life of an application, with its network and gateway.

use davit_azure::arm::{self, Collection, Resource, Scope};
use davit_azure::marks;
use davit_sdk::http::Request;
use davit_sdk::*;
use serde_json::{Value, json};

use crate::Mesh;
use crate::status::{self, Properties, Replica};
use crate::translate::{self, ResourceBodies, service_name};

pub const PROVIDER: &str = "Microsoft.ServiceFabricMesh";
pub const API_VERSION: &str = "2018-09-01-preview";

const AGAIN_MS: u32 = 2_000;

/// Without a `tail`, Mesh gives the last 100 lines.
const ALL_LINES: u32 = 1_000_000;

pub struct Resources {
    pub applications: Collection,
    networks: Collection,
    gateways: Collection,
    region: String,
}

impl Resources {
    pub fn load() -> Result<Self> {
        let scope = Scope::load()?;
        let root = scope.path(PROVIDER)?;
        let of = |kind| Collection { path: format!("{root}/{kind}"), api_version: API_VERSION };
        Ok(Self {
            applications: of("applications"),
            networks: of("networks"),
            gateways: of("gateways"),
            region: scope.region()?,
        })
    }

    fn bodies(&self, workload: &Workload, name: &str) -> Result<ResourceBodies> {
        translate::translate(workload, name, &format!("{}/{name}", self.networks.path), &self.region)
    }

    /// virtual-kubelet named an application after its pod alone.
    fn application(&self, id: &WorkloadId) -> Result<Option<Resource<Properties>>> {
        self.applications.find(id, &id.name)
    }

    fn existing(&self, id: &WorkloadId) -> Result<Resource<Properties>> {
        self.application(id)?.ok_or_else(|| Error::invalid("the pod has no Mesh application"))
    }

    fn service(&self, name: &str) -> Request {
        self.applications.request("GET", name).path("/services").segment(service_name(name))
    }

    fn observe(&self, id: &WorkloadId) -> Result<Option<Report>> {
        let Some(application) = self.application(id)? else { return Ok(None) };
        let name = &application.name;
        let replica: Replica = arm::fetch_optional(&self.service(name).path("/replicas/0"))?.unwrap_or_default();
        let ip = if replica.has_ports() { self.address(name, *name != marks::name(id))? } else { None };
        Ok(Some(status::report(&application, &replica, ip)))
    }

    fn address(&self, name: &str, legacy: bool) -> Result<Option<String>> {
        let read = |kind: &Collection| Ok::<_, Error>(kind.get::<Properties>(name)?.and_then(|found| found.properties));
        let mut ip = read(&self.gateways)?.and_then(|gateway| gateway.ip_address);
        if ip.is_none() && legacy {
            let ingress = read(&self.networks)?.and_then(|network| network.ingress_config).unwrap_or_default();
            ip = ingress["publicIPAddress"].as_str().map(String::from);
        }
        Ok(ip.filter(|ip| !ip.is_empty()))
    }
}

/// Asks for the resource to go, unless it is going already. Only a later read can say that it has gone.
fn remove(kind: &Collection, resource: Resource<Properties>) -> Result<Outcome> {
    if !resource.properties.is_some_and(|properties| properties.is_deleting()) {
        kind.delete(&resource.name)?;
    }
    Ok(Outcome::again(AGAIN_MS).with_handle(resource.name))
}

impl Workloads for Mesh {
    fn create(workload: Workload) -> Result<Outcome> {
        let (mesh, id) = (Resources::load()?, &workload.id);
        if marks::is_adopted(id) && mesh.application(id)?.is_some() {
            return Ok(Outcome::done());
        }
        let name = marks::name(id);
        let bodies = mesh.bodies(&workload, &name)?;
        match mesh
            .networks
            .ensure::<Properties>(&name, id, &bodies.network)?
            .map(|found| found.properties.unwrap_or_default())
        {
            Some(network) if network.has_failed() => {
                mesh.networks.delete(&name)?;
                let details = network.status_details.unwrap_or_default();
                return Err(Error::unavailable(format!("Mesh could not make the pod's network: {details}")));
            }
            Some(network) if network.is_provisioned() => {}
            _ => return Ok(Outcome::again(AGAIN_MS)),
        }
        mesh.applications.ensure::<Properties>(&name, id, &bodies.application)?;
        if let Some(gateway) = &bodies.gateway {
            mesh.gateways.ensure::<Properties>(&name, id, gateway)?;
        }
        if workload.restart_policy != RestartPolicy::Always {
            let message =
                "Mesh restarts every container, so this one may begin again before its pod is seen to have ended";
            host::pod_event(&id.uid, true, "MayRunAgain", message);
        }
        Ok(Outcome::done().with_handle(name))
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        let mesh = Resources::load()?;
        Ok(ids.iter().map(|id| mesh.observe(id)).collect())
    }

    fn list() -> Result<Vec<WorkloadId>> {
        let mesh = Resources::load()?;
        let mut ids = [mesh.applications.workloads()?, mesh.networks.workloads()?, mesh.gateways.workloads()?].concat();
        ids.sort_by(|a, b| a.handle.cmp(&b.handle));
        ids.dedup();
        Ok(ids)
    }

    /// Mesh stops containers only by deleting their application.
    fn stop(id: WorkloadId, _grace_seconds: u32) -> Result<Outcome> {
        let mesh = Resources::load()?;
        mesh.application(&id)?.map_or(Ok(Outcome::done()), |application| remove(&mesh.applications, application))
    }

    fn delete(id: WorkloadId) -> Result<Outcome> {
        let mesh = Resources::load()?;
        if let Some(application) = mesh.application(&id)? {
            return remove(&mesh.applications, application);
        }
        let name = id.handle.clone().unwrap_or_else(|| marks::name(&id));
        // virtual-kubelet's networks have no tags. One is this pod's unless another pod has taken over the name.
        let inherited = marks::is_adopted(&id) && mesh.applications.get::<Properties>(&name)?.is_none();
        for kind in [&mesh.gateways, &mesh.networks] {
            let unmarked = |found: &Resource<_>| found.tags.as_ref().is_none_or(|tags| tags.get("UID").is_none());
            if let Some(found) =
                kind.get(&name)?.filter(|found| found.belongs_to(&id) || (inherited && unmarked(found)))
            {
                return remove(kind, found);
            }
        }
        Ok(Outcome::done())
    }
}

impl Update for Mesh {
    fn files(_: WorkloadId, _: Vec<Volume>) -> Result<()> {
        Err(Error::unsupported("Mesh has no volumes"))
    }

    fn spec(workload: Workload) -> Result<()> {
        let mesh = Resources::load()?;
        let Resource { name, tags, .. } = mesh.existing(&workload.id)?;
        let service: Value = arm::call(&mesh.service(&name))?.json()?;
        let packages = service["properties"]["codePackages"].as_array().into_iter().flatten();
        let runs = |container: &Container| {
            packages.clone().any(|package| package["name"] == container.name && package["image"] == container.image)
        };
        // A PUT restarts the containers, even if it changes nothing.
        if workload.containers.iter().all(runs) {
            return Ok(());
        }
        let mut application = mesh.bodies(&workload, &name)?.application;
        application["tags"] = json!(tags);
        mesh.applications.put(&name, &application)
    }
}

impl Logs for Mesh {
    fn read(id: WorkloadId, request: LogRequest) -> Result<Option<String>> {
        if request.previous {
            return Err(Error::invalid("Mesh keeps no logs of a container's previous run"));
        }
        let mesh = Resources::load()?;
        let replica = mesh.service(&mesh.existing(&id)?.name).path("/replicas/0/codePackages");
        let target = replica.segment(&request.container).path("/logs").query("tail", request.tail.unwrap_or(ALL_LINES));
        let snapshot: Value = arm::call(&target)?.json()?;
        logs::send(&logs::untimed(snapshot["content"].as_str().unwrap_or_default().as_bytes()));
        Ok(None)
    }
}
