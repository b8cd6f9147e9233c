//! From config maps to node groups.

use std::cell::OnceCell;

use davit_sdk::*;
use serde::de::DeserializeOwned;

use crate::api::{Api, ConfigMap, Image, Server, ServerGroup, ServerType, Zone};
use crate::config_map::{self, GroupSpec};
use crate::instances::instance;
use crate::server_spec::{self, ServerSpec};

const GPU_LABEL: &str = "cloud.brightbox.com/gpu-node";
const WARN_AGAIN_MS: u32 = 600_000;

/// Why one config map gave no group.
enum Fault {
    /// The map is wrong, and is skipped.
    Broken(String),
    /// The API failed, which says nothing about the map.
    Api(Error),
}

impl From<String> for Fault {
    fn from(why: String) -> Self {
        Self::Broken(why)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Api(error)
    }
}

/// Each list is read at most once in a call, and only if a map needs it.
struct Account {
    api: Api,
    cluster: String,
    groups: OnceCell<Result<Vec<ServerGroup>>>,
    servers: OnceCell<Result<Vec<Server>>>,
    images: OnceCell<Result<Vec<Image>>>,
    types: OnceCell<Result<Vec<ServerType>>>,
    zones: OnceCell<Result<Vec<Zone>>>,
}

pub fn list() -> Result<GroupListing> {
    let settings = Settings::load();
    let account = Account {
        api: Api::new(&settings),
        cluster: settings.require("cluster-name")?.trim().trim_matches('.').into(),
        groups: OnceCell::new(),
        servers: OnceCell::new(),
        images: OnceCell::new(),
        types: OnceCell::new(),
        zones: OnceCell::new(),
    };
    let mut maps: Vec<ConfigMap> = account.api.list("config_maps")?;
    maps.retain(|map| map.name.as_ref().is_some_and(|name| config_map::belongs(name, &account.cluster)));
    maps.sort_by(|a, b| a.name.cmp(&b.name));
    if maps.is_empty() {
        warn(&format!("no config map is named NAME.{}, so there are no node groups", account.cluster));
    }

    let mut listing = GroupListing { groups: Vec::new(), unreadable: Vec::new(), gpu_label: GPU_LABEL.into() };
    let mut failure = None;
    for map in maps {
        let name = map.name.unwrap_or_default();
        let data = match map.data {
            Some(data) => Some(data),
            None => account.api.get::<ConfigMap>("config_maps", &map.id)?.and_then(|map| map.data),
        };
        let spec = GroupSpec::parse(&name, &data.unwrap_or_default());
        let id = spec.as_ref().map(|spec| spec.server_group.clone()).unwrap_or_default();
        let group = match listing.groups.iter().find(|group| group.id == id) {
            Some(first) => Err(Fault::Broken(format!("config map {} already describes {id}", first.name))),
            None => spec.map_err(Fault::Broken).and_then(|spec| account.node_group(spec)),
        };
        match group {
            Ok(group) => listing.groups.push(group),
            Err(Fault::Broken(why)) => warn(&format!("skipping config map {name}: {why}")),
            Err(Fault::Api(error)) => {
                warn(&format!("cannot read group {id} of config map {name}: {}", error.message));
                listing.unreadable.push(id);
                failure = Some(error);
            }
        }
    }
    failure.filter(|_| listing.groups.is_empty()).map_or(Ok(listing), Err)
}

/// The autoscaler refreshes every ten seconds, and a fault stays until someone mends it.
fn warn(message: &str) {
    let key = format!("warned/{message:.200}");
    if !cache::is_marked(&key) {
        cache::mark(&key, WARN_AGAIN_MS);
        host::warn(message);
    }
}

/// A group that has shrunk to nothing has no server left to infer from, so what was last inferred is kept.
fn remembered<T: serde::Serialize + DeserializeOwned>(
    spec: &GroupSpec,
    key: &str,
    inferred: Option<T>,
) -> Result<T, String> {
    let entry = format!("inferred/{}/{key}", spec.server_group);
    if let Some(value) = &inferred {
        cache::set(&entry, value, cache::LONGEST_MS);
    }
    inferred
        .or_else(|| cache::get(&entry))
        .ok_or_else(|| format!("it has no `{key}`, and its group has no server with a usable one"))
}

impl Account {
    fn all<'a, T: DeserializeOwned>(&self, cell: &'a OnceCell<Result<Vec<T>>>, collection: &str) -> Result<&'a [T]> {
        cell.get_or_init(|| self.api.list(collection)).as_deref().map_err(Clone::clone)
    }

    fn node_group(&self, spec: GroupSpec) -> Result<NodeGroup, Fault> {
        let groups = self.all(&self.groups, "server_groups")?;
        let group = groups.iter().find(|group| group.id == spec.server_group);
        let group = group.ok_or_else(|| format!("there is no server group {}", spec.server_group))?;
        let members: Vec<_> = group.servers.iter().filter(|server| server.deleted_at.is_none()).collect();

        let mut models = Vec::new();
        if !members.is_empty() && [&spec.image, &spec.server_type, &spec.zone].iter().any(|value| value.is_none()) {
            let servers = self.all(&self.servers, "servers")?;
            models.extend(members.iter().filter_map(|member| servers.iter().find(|server| server.id == member.id)));
        }
        let server_spec = ServerSpec {
            image: self.image(&spec, &models)?,
            server_type: self.server_type(&spec, &models)?,
            zone: self.zone(&spec, &models),
            server_groups: self.groups_to_join(&spec, groups),
            user_data: spec.user_data,
            labels: spec.labels,
            taints: spec.taints,
        };
        for (id, status) in [
            (&server_spec.image.id, &server_spec.image.status),
            (&server_spec.server_type.id, &server_spec.server_type.status),
        ] {
            if status == "deprecated" {
                warn(&format!("new servers of {} use {id}, which is deprecated", spec.name));
            }
        }
        Ok(NodeGroup {
            id: spec.server_group,
            name: spec.name,
            min: spec.min,
            max: spec.max,
            instances: members.into_iter().map(instance).collect(),
            handle: serde_json::to_string(&server_spec).map_err(|error| error.to_string())?,
        })
    }

    fn image(&self, spec: &GroupSpec, models: &[&Server]) -> Result<Image, Fault> {
        let used = models.iter().filter_map(|server| server.image.as_ref());
        Ok(match spec.image.as_deref() {
            Some(id) if server_spec::is_id(id, "img-") => {
                let image = self.api.get::<Image>("images", id)?;
                server_spec::first_usable(image.iter(), |image| &image.status)
                    .ok_or(format!("image {id} is not available"))?
            }
            Some(pattern) => server_spec::newest_official(
                self.all(&self.images, "images")?,
                pattern,
                spec.arch.as_deref().unwrap_or("x86_64"),
            )?,
            None => remembered(spec, "image", server_spec::first_usable(used, |image| &image.status))?,
        })
    }

    fn server_type(&self, spec: &GroupSpec, models: &[&Server]) -> Result<ServerType, Fault> {
        let Some(wanted) = &spec.server_type else {
            let used = models.iter().filter_map(|server| server.server_type.as_ref());
            return Ok(remembered(spec, "type", server_spec::first_usable(used, |kind| &kind.status))?);
        };
        let types = self.all(&self.types, "server_types")?.iter();
        let named = types.filter(|kind| {
            kind.id == *wanted || kind.handle.as_ref().is_some_and(|handle| handle.eq_ignore_ascii_case(wanted))
        });
        // A retired type can share its handle with its successor.
        let best = named.min_by_key(|kind| kind.status != "available");
        Ok(best.cloned().ok_or_else(|| format!("there is no server type `{wanted}`"))?)
    }

    /// The API takes a handle wherever it takes an ID. Only the template's label needs the handle of an ID.
    fn zone(&self, spec: &GroupSpec, models: &[&Server]) -> Option<Zone> {
        let Some(id) = spec.zone.clone() else { return server_spec::common_zone(models) };
        if !server_spec::is_id(&id, "zon-") {
            return Some(Zone { handle: Some(id.clone()), id });
        }
        let listed = self.all(&self.zones, "zones").unwrap_or_default().iter().find(|zone| zone.id == id);
        Some(Zone { id, handle: listed.and_then(|zone| zone.handle.clone()) })
    }

    fn groups_to_join(&self, spec: &GroupSpec, groups: &[ServerGroup]) -> Vec<String> {
        let is_clusters =
            |group: &&ServerGroup| group.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(&self.cluster));
        let inferred =
            groups.iter().find(is_clusters).filter(|_| spec.default_groups.is_empty()).map(|group| &group.id);
        let mut ids = vec![spec.server_group.clone()];
        for id in inferred.into_iter().chain(&spec.default_groups).chain(&spec.additional_groups) {
            if !ids.contains(id) {
                ids.push(id.clone());
            }
        }
        ids
    }
}
