//! Typed facts about the node's pods.

use k8s_openapi::api::core::v1::{Pod, PodSpec, SecurityContext, VolumeMount};

use super::Guest;
use crate::bindings::wit::pods::{Confinement, Host, PodState, Propagation};

impl Host for Guest {
    fn state(&mut self, uid: String) -> wasmtime::Result<Option<PodState>> {
        Ok(self.scope.environment.pod(&uid).map(|pod| state(&pod)))
    }

    fn fs_group(&mut self, uid: String) -> wasmtime::Result<Option<u32>> {
        Ok(self.scope.environment.pod(&uid).and_then(|pod| fs_group(pod.spec.as_ref()?)))
    }

    fn volume_kind(&mut self, uid: String, volume: String) -> wasmtime::Result<Option<String>> {
        Ok(self.scope.environment.pod(&uid).and_then(|pod| volume_kind(pod.spec.as_ref()?, &volume)))
    }

    fn container_confinement(&mut self, uid: String, container: String) -> wasmtime::Result<Option<Confinement>> {
        Ok(self.scope.environment.pod(&uid).and_then(|pod| Some(confinement(pod.spec.as_ref()?, &container))))
    }

    fn strict_groups(&mut self, uid: String) -> wasmtime::Result<Option<bool>> {
        Ok(self.scope.environment.pod(&uid).and_then(|pod| pod.spec.as_ref().map(has_strict_groups)))
    }

    fn own_users(&mut self, uid: String) -> wasmtime::Result<Option<bool>> {
        Ok(self.scope.environment.pod(&uid).and_then(|pod| Some(pod.spec.as_ref()?.host_users == Some(false))))
    }

    fn runtime_class(&mut self, uid: String) -> wasmtime::Result<Option<String>> {
        Ok(self.scope.environment.pod(&uid).and_then(|pod| pod.spec.as_ref()?.runtime_class_name.clone()))
    }

    fn mount_propagation(
        &mut self,
        uid: String,
        container: String,
        path: String,
    ) -> wasmtime::Result<Option<Propagation>> {
        Ok(self.scope.environment.pod(&uid).and_then(|pod| propagation(pod.spec.as_ref()?, &container, &path)))
    }
}

fn state(pod: &Pod) -> PodState {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let grace = pod.metadata.deletion_grace_period_seconds;
    PodState {
        finished: matches!(phase, Some("Succeeded" | "Failed")),
        deletion_grace_seconds: grace.map(|seconds| seconds.max(0).try_into().unwrap_or(u32::MAX)),
    }
}

fn fs_group(spec: &PodSpec) -> Option<u32> {
    spec.security_context.as_ref()?.fs_group?.try_into().ok()
}

fn has_strict_groups(spec: &PodSpec) -> bool {
    spec.security_context.as_ref().and_then(|context| context.supplemental_groups_policy.as_deref()) == Some("Strict")
}

fn propagation(spec: &PodSpec, container: &str, path: &str) -> Option<Propagation> {
    // A workload gives a relative path as an absolute one.
    let is_wanted = |mount: &&VolumeMount| [Some(path), path.strip_prefix('/')].contains(&Some(&mount.mount_path));
    let mount = mounts(spec, container)?.iter().find(is_wanted)?;
    Some(match mount.mount_propagation.as_deref() {
        Some("HostToContainer") => Propagation::HostToContainer,
        Some("Bidirectional") => Propagation::Bidirectional,
        _ => Propagation::Private,
    })
}

fn mounts<'a>(spec: &'a PodSpec, name: &str) -> Option<&'a [VolumeMount]> {
    let lasting = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let lasting = lasting.map(|container| (&container.name, &container.volume_mounts));
    let ephemeral = spec.ephemeral_containers.iter().flatten();
    let ephemeral = ephemeral.map(|container| (&container.name, &container.volume_mounts));
    lasting.chain(ephemeral).find(|(other, _)| *other == name)?.1.as_deref()
}

/// A volume has its name and one other field.
fn volume_kind(spec: &PodSpec, name: &str) -> Option<String> {
    let volume = spec.volumes.iter().flatten().find(|volume| volume.name == name)?;
    serde_json::to_value(volume).ok()?.as_object()?.keys().find(|field| *field != "name").cloned()
}

fn confinement(spec: &PodSpec, container: &str) -> Confinement {
    let (own, shared) = (own_context(spec, container), spec.security_context.as_ref());
    let selinux = own.and_then(|own| own.se_linux_options.as_ref()).or_else(|| shared?.se_linux_options.as_ref());
    let apparmor = own.and_then(|own| own.app_armor_profile.as_ref()).or_else(|| shared?.app_armor_profile.as_ref());

    let selinux = selinux.cloned().unwrap_or_default();
    let parts = [("user", selinux.user), ("role", selinux.role), ("type", selinux.type_), ("level", selinux.level)];
    Confinement {
        selinux: parts.into_iter().filter_map(|(part, value)| Some((part.to_owned(), value?))).collect(),
        apparmor: apparmor.map_or_else(String::new, |profile| match &profile.localhost_profile {
            Some(name) => format!("{}/{name}", profile.type_),
            None => profile.type_.clone(),
        }),
    }
}

fn own_context<'a>(spec: &'a PodSpec, name: &str) -> Option<&'a SecurityContext> {
    let lasting = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let lasting = lasting.map(|container| (&container.name, &container.security_context));
    let ephemeral = spec.ephemeral_containers.iter().flatten();
    let ephemeral = ephemeral.map(|container| (&container.name, &container.security_context));
    lasting.chain(ephemeral).find(|(other, _)| *other == name)?.1.as_ref()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_containers_own_labels_and_profile_replace_the_pods() {
        let profile = json!({"type": "Localhost", "localhostProfile": "strict"});
        let spec = from_value(json!({
            "securityContext": {"seLinuxOptions": {"level": "s0"}, "appArmorProfile": {"type": "Unconfined"}},
            "containers": [{"name": "main", "securityContext": {"seLinuxOptions": {"type": "spc_t"}}}],
            "ephemeralContainers": [{"name": "debug", "securityContext": {"appArmorProfile": profile}}],
        }))
        .unwrap();
        let [main, debug] = ["main", "debug"].map(|name| confinement(&spec, name));
        assert_eq!((main.selinux, main.apparmor), (vec![("type".into(), "spc_t".into())], "Unconfined".into()));
        assert_eq!((debug.selinux, debug.apparmor), (vec![("level".into(), "s0".into())], "Localhost/strict".into()));
    }

    #[test]
    fn propagation_is_found_by_the_path_that_the_workload_gives() {
        let mounts = json!([{"mountPath": "a", "mountPropagation": "HostToContainer"}, {"mountPath": "/b"}]);
        let spec = from_value(json!({"ephemeralContainers": [{"name": "debug", "volumeMounts": mounts}]})).unwrap();
        let found = ["/a", "/b", "/c"].map(|path| propagation(&spec, "debug", path));
        assert_eq!(found, [Some(Propagation::HostToContainer), Some(Propagation::Private), None]);
    }

    #[test]
    fn a_volumes_kind_is_its_field_and_a_huge_grace_saturates() {
        let pod: Pod = from_value(json!({
            "metadata": {"deletionGracePeriodSeconds": 5_000_000_000_i64},
            "spec": {"volumes": [{"name": "a", "secret": {}}]},
        }))
        .unwrap();
        let kinds = ["a", "b"].map(|name| volume_kind(pod.spec.as_ref().unwrap(), name));
        assert_eq!(kinds, [Some("secret".into()), None]);
        assert_eq!(state(&pod).deletion_grace_seconds, Some(u32::MAX));
    }
}
