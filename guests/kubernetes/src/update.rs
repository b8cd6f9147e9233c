//! Changes to a pod that runs.

use davit_sdk::*;
use serde_json::{Value, json};

use crate::api::{ApiRequest, Remote};
use crate::marks::Marks;
use crate::remote_pod::Object;
use crate::translate::{self, secrets};
use crate::{Kubernetes, create};

impl Update for Kubernetes {
    fn files(id: WorkloadId, volumes: Vec<Volume>) -> Result<()> {
        let (remote, marks) = (Remote::connect()?, Marks::of(&id));
        let mut versions = Vec::new();
        for volume in &volumes {
            if let VolumeSource::Files(files) = &volume.source
                && let Some(stored) =
                    remote.put("secrets", &secrets::files_secret(&marks, &volume.name, files)).if_present()?
            {
                versions.push(stored.json::<Object>()?.metadata.resource_version);
            }
        }
        if !versions.is_empty() {
            // A kubelet refreshes volumes when their pod changes, and otherwise only about once a minute.
            let patch = json!({"metadata": {"annotations": {"davit.dev/file-versions": versions.join(",")}}});
            remote.patch("pods", &marks.name, &patch).if_present()?;
        }
        Ok(())
    }

    fn spec(workload: Workload) -> Result<()> {
        let (remote, marks) = (Remote::connect()?, Marks::of(&workload.id));
        let Some(pod) = remote.pod(&marks)? else { return Ok(()) };
        let local = translate::local_pod(&workload.id)?;
        let (mut images, mut added) = (json!({}), Vec::new());
        for container in &workload.containers {
            let (field, present) = match container.role {
                Role::App => ("containers", &pod.spec.containers),
                Role::Init | Role::Sidecar => ("initContainers", &pod.spec.init_containers),
                Role::Ephemeral => ("ephemeralContainers", &pod.spec.ephemeral_containers),
            };
            let image = translate::image(&remote.config, &workload, container);
            match present.iter().find(|spec| spec.name == container.name) {
                Some(spec) if spec.image != image && container.role != Role::Ephemeral => {
                    translate::push(&mut images[field], json!({"name": container.name, "image": image}));
                }
                None if container.role == Role::Ephemeral => {
                    let (spec, secret) = translate::container(&remote.config, &marks, &workload, &local, container)?;
                    if let Some(secret) = &secret {
                        create::put_secret(&remote, secret)?;
                    }
                    added.push(spec);
                }
                _ => {}
            }
        }
        let patch = |spec: Value| remote.patch("pods", &marks.name, &json!({"spec": spec}));
        if images != json!({}) {
            patch(images).if_present()?;
        }
        if !added.is_empty() {
            patch(json!({"ephemeralContainers": added})).path("/ephemeralcontainers").if_present()?;
        }
        Ok(())
    }
}
