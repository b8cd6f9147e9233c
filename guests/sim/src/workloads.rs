//! The calls that make, change and read a simulated pod.

use davit_sdk::*;

use crate::pod::{Pod, image_id};
use crate::script::{ContainerScript, PodScript};
use crate::{Sim, logs};

/// Stands for a pod that was deleted.
const NO_POD: &str = "{}";

impl Workloads for Sim {
    fn create(workload: Workload) -> Result<Outcome> {
        if let Some(pod) = Pod::find(&workload.id) {
            return Ok(pod.outcome(&workload.id));
        }
        let script = PodScript::read(&workload)?;
        if let Some(kind) = script.create_error {
            return Err(Error::new(kind, "the simulator refused the pod, as sim.davit.dev/create-error asked"));
        }
        let mut pod = Pod::new(&workload.id, &script);
        for container in &workload.containers {
            let error = container_script(&workload, container)?.pull_error;
            pod.pull_errors.extend(error.map(|message| (container.image.clone(), message)));
        }
        Ok(pod.outcome(&workload.id))
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        Ok(ids.iter().map(|id| Ok(Pod::find(id).map(|pod| pod.report(id)))).collect())
    }

    /// A simulated pod exists only in its handle, so there are never any orphans.
    fn list() -> Result<Vec<WorkloadId>> {
        Ok(Vec::new())
    }

    fn stop(id: WorkloadId, grace_seconds: u32) -> Result<Outcome> {
        let Some(mut pod) = Pod::find(&id) else { return Ok(Outcome::done()) };
        let wait = pod.stop(u64::from(grace_seconds) * 1_000);
        logs::announce_ends(&id, &pod);
        Ok(Outcome { again_ms: (wait > 0).then(|| wait.try_into().unwrap_or(u32::MAX)), ..pod.outcome(&id) })
    }

    fn delete(_id: WorkloadId) -> Result<Outcome> {
        Ok(Outcome::done().with_handle(NO_POD))
    }
}

impl Containers for Sim {
    fn find_image(id: WorkloadId, image: String) -> Result<Option<Image>> {
        Ok(Self::pull_image(id, image, None).ok())
    }

    fn pull_image(id: WorkloadId, image: String, _credential: Option<RegistryCredential>) -> Result<Image> {
        match lookup(&Pod::find(&id).unwrap_or_default().pull_errors, &image) {
            Some(message) => Err(Error::unavailable(message).with_reason("ErrImagePull")),
            // A numeric user other than root, so that `runAsNonRoot` passes.
            None => Ok(Image { id: image_id(&image), user: "65532".into(), size: 0 }),
        }
    }

    fn start(workload: Workload, container: Container, instance: u32) -> Result<Outcome> {
        // Not `invalid`, which would fail the pod for the wrong reason: the host will observe that it has gone.
        let mut pod = Pod::find(&workload.id).ok_or_else(|| Error::unknown_outcome("the simulated pod has gone"))?;
        let script = container_script(&workload, &container)?;
        if let Some(message) = script.start_error {
            return Err(Error::invalid(message).with_reason("StartError"));
        }
        pod.start(&container, instance, script);
        Ok(pod.outcome(&workload.id))
    }

    fn signal(id: WorkloadId, container: String, instance: u32, signal: Signal) -> Result<Outcome> {
        let Some(mut pod) = Pod::find(&id) else { return Ok(Outcome::done()) };
        pod.signal(&container, instance, signal);
        logs::announce_ends(&id, &pod);
        Ok(pod.outcome(&id))
    }
}

impl Stats for Sim {
    fn read(ids: Vec<WorkloadId>) -> Result<Vec<Vec<ContainerUsage>>> {
        Ok(ids.iter().map(|id| Pod::find(id).unwrap_or_default().usage()).collect())
    }
}

fn container_script(workload: &Workload, container: &Container) -> Result<ContainerScript> {
    ContainerScript::read(&workload.annotations, &container.name, container.role == Role::App)
}
