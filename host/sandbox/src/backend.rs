//! The host's traits, each method bound to its export and to the check of its answer.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use davit_backend::{Backend, Pipe, Terminal};
use davit_model::{
    Container, ContainerSize, ContainerUsage, ContainerUser, GroupListing, Growth, Health, Image, IoUsage, LogChunk,
    LogRequest, NodeGroup, NodeGroups, NodeTemplate, Outcome, ProviderInfo, RegistryCredential, Report, ResizeOutcome,
    Result, Signal, Volume, VolumeOutcome, VolumeRequest, Workload, WorkloadId,
};
use davit_model::{MachineUsage, NodePlacement, PodFiles, UnusedImage};
use tokio::sync::{mpsc, oneshot, watch};
use wasmtime::Store;
use wasmtime::component::Instance;

use crate::call::Call;
use crate::code::Code;
use crate::convert::{Convert, to_wit};
use crate::fault::Fault;
use crate::imports::Guest;
use crate::instance::export;
use crate::{Provider, placement, validate};

impl Provider {
    /// The warnings of the component's deep check. A component that has none passes.
    pub async fn preflight(&self) -> Result<Vec<String>> {
        if !self.current().capabilities.preflight {
            return Ok(Vec::new());
        }
        self.call(Call::Preflight, export!(preflight.call_run()), validate::warnings).await
    }

    async fn call<T, F>(
        &self,
        call: Call,
        function: impl FnOnce(Store<Guest>, Instance, Arc<Code>) -> F,
        check: impl FnOnce(&mut T) -> Result<(), Fault>,
    ) -> Result<T>
    where
        F: Future<Output = wasmtime::Result<Result<T>>>,
    {
        self.serve(call, |generation| async move {
            let mut answer = generation.scope.run(&generation.component.code, call, function).await?;
            answer.as_mut().map_or(Ok(()), check)?;
            Ok(answer)
        })
        .await
    }
}

#[async_trait]
impl Backend for Provider {
    fn info(&self) -> watch::Receiver<Arc<ProviderInfo>> {
        self.info.subscribe()
    }

    async fn check(&self) -> Result<Health> {
        self.serve(Call::Check, |generation| async move { generation.check().await }).await
    }

    async fn placement(&self) -> Result<NodePlacement> {
        if !self.current().capabilities.placement {
            return Ok(NodePlacement::default());
        }
        self.call(Call::Placement, export!(placement.call_read()), placement::check).await
    }

    async fn create(&self, workload: &Workload) -> Result<Outcome> {
        self.call(Call::Create, export!(workloads.call_create(&to_wit(workload))), validate::outcome).await
    }

    async fn observe(&self, ids: &[WorkloadId]) -> Result<Vec<Result<Option<Report>>>> {
        self.serve(Call::Observe, |generation| async move { generation.observe(ids).await }).await
    }

    async fn list(&self) -> Result<Vec<WorkloadId>> {
        self.serve(Call::List, |generation| async move { generation.list().await }).await
    }

    async fn stop(&self, id: &WorkloadId, grace_seconds: u32) -> Result<Outcome> {
        self.call(Call::Stop, export!(workloads.call_stop(&to_wit(id), grace_seconds)), validate::outcome).await
    }

    async fn delete(&self, id: &WorkloadId) -> Result<Outcome> {
        self.call(Call::Delete, export!(workloads.call_delete(&to_wit(id))), validate::outcome).await
    }

    async fn find_image(&self, id: &WorkloadId, image: &str) -> Result<Option<Image>> {
        let check = |found: &mut Option<Image>| found.as_mut().map_or(Ok(()), validate::image);
        self.call(Call::FindImage, export!(containers.call_find_image(&to_wit(id), image)), check).await
    }

    async fn pull_image(&self, id: &WorkloadId, image: &str, credential: Option<&RegistryCredential>) -> Result<Image> {
        self.call(
            Call::PullImage,
            export!(containers.call_pull_image(&to_wit(id), image, credential.map(to_wit).as_ref())),
            validate::image,
        )
        .await
    }

    async fn start(&self, workload: &Workload, container: &Container, instance: u32) -> Result<Outcome> {
        self.call(
            Call::Start,
            export!(containers.call_start(&to_wit(workload), &to_wit(container), instance)),
            validate::outcome,
        )
        .await
    }

    async fn signal(&self, id: &WorkloadId, container: &str, instance: u32, signal: Signal) -> Result<Outcome> {
        let function = export!(containers.call_signal(&to_wit(id), container, instance, signal.convert()));
        self.call(Call::Signal, function, validate::outcome).await
    }

    async fn watch(&self, changed: mpsc::Sender<Vec<String>>) -> Result<()> {
        let function = export!(
            |guest| {
                guest.change_reader = Some(changed);
            },
            watch.call_run()
        );
        self.serve(Call::Watch, |generation| async move {
            let watching = generation.scope.run(&generation.component.code, Call::Watch, function);
            generation.retired.run_until_cancelled(watching).await.unwrap_or(Ok(Ok(())))
        })
        .await
    }

    async fn update_files(&self, id: &WorkloadId, volumes: &[Volume]) -> Result<()> {
        self.call(Call::UpdateFiles, export!(update.call_files(&to_wit(id), &to_wit(volumes))), validate::nothing).await
    }

    async fn update_spec(&self, workload: &Workload) -> Result<()> {
        self.call(Call::UpdateSpec, export!(update.call_spec(&to_wit(workload))), validate::nothing).await
    }

    async fn resize(&self, id: &WorkloadId, containers: &[ContainerSize]) -> Result<ResizeOutcome> {
        let function = export!(resize.call_apply(&to_wit(id), &to_wit(containers)));
        self.call(Call::Resize, function, validate::resize_outcome).await
    }

    async fn user(&self, id: &WorkloadId, container: &str, instance: u32) -> Result<Option<ContainerUser>> {
        self.call(Call::User, export!(users.call_read(&to_wit(id), container, instance)), validate::user).await
    }

    async fn logs(
        &self,
        id: &WorkloadId,
        request: &LogRequest,
        chunks: mpsc::Sender<Vec<LogChunk>>,
    ) -> Result<Option<String>> {
        let function = export!(
            |guest| {
                guest.log_reader = Some(chunks);
            },
            logs.call_read(&to_wit(id), &to_wit(request))
        );
        self.call(Call::Logs, function, validate::cursor).await
    }

    async fn exec(
        &self,
        id: &WorkloadId,
        container: &str,
        instance: u32,
        command: &[String],
        terminal: Terminal,
    ) -> Result<Option<i32>> {
        let function = export!(
            |guest| {
                let pipes = guest.adopt_terminal(terminal)?;
            },
            exec.call_run(&to_wit(id), container, instance, command, pipes)
        );
        self.call(Call::Exec, function, validate::nothing).await
    }

    async fn exec_probe(
        &self,
        id: &WorkloadId,
        container: &str,
        instance: u32,
        command: &[String],
        terminal: Terminal,
        started: Option<oneshot::Sender<()>>,
    ) -> Result<Option<i32>> {
        let call = if started.is_some() { Call::ExecProbe } else { Call::ExecHook };
        let function = export!(
            |guest| {
                let pipes = guest.adopt_terminal(terminal)?;
                let _ = started.map(|started| started.send(()));
            },
            exec.call_run(&to_wit(id), container, instance, command, pipes)
        );
        self.call(call, function, validate::nothing).await
    }

    async fn attach(&self, id: &WorkloadId, container: &str, instance: u32, terminal: Terminal) -> Result<()> {
        let function = export!(
            |guest| {
                let pipes = guest.adopt_terminal(terminal)?;
            },
            attach.call_run(&to_wit(id), container, instance, pipes)
        );
        self.call(Call::Attach, function, validate::nothing).await
    }

    async fn port_forward(&self, id: &WorkloadId, port: u16, connection: Pipe) -> Result<()> {
        let function = export!(
            |guest| {
                let pipe = guest.adopt(connection.into())?;
            },
            port_forward.call_run(&to_wit(id), port, pipe)
        );
        self.call(Call::PortForward, function, validate::nothing).await
    }

    async fn dial(&self, id: &WorkloadId, ip: IpAddr, port: u16, limit: Duration, connection: Pipe) -> Result<()> {
        let limit_ms = u32::try_from(limit.as_millis()).unwrap_or(u32::MAX);
        let function = export!(
            |guest| {
                let pipe = guest.adopt(connection.into())?;
            },
            dial.call_run(&to_wit(id), &ip.to_string(), port, limit_ms, pipe)
        );
        self.call(Call::Dial, function, validate::nothing).await
    }

    async fn tunnel_relay(&self, carrier: Pipe) -> Result<()> {
        let function = export!(
            |guest| {
                let pipe = guest.adopt(carrier.into())?;
            },
            tunnel_relay.call_run(pipe)
        );
        self.call(Call::TunnelRelay, function, validate::nothing).await
    }

    async fn stats(&self, ids: &[WorkloadId]) -> Result<Vec<Vec<ContainerUsage>>> {
        let check = |answers: &mut Vec<Vec<ContainerUsage>>| {
            validate::one_each(answers.len(), ids.len())?;
            answers.iter().try_for_each(|containers| validate::usage(containers))
        };
        self.call(Call::Stats, export!(stats.call_read(&to_wit(ids))), check).await
    }

    async fn io_stats(&self, ids: &[WorkloadId]) -> Result<IoUsage> {
        let check = |usage: &mut IoUsage| {
            validate::one_each(usage.networks.len(), ids.len())?;
            usage.networks.iter().try_for_each(|interfaces| validate::interfaces(interfaces))
        };
        self.call(Call::IoStats, export!(io_stats.call_read(&to_wit(ids))), check).await
    }

    async fn machine_usage(&self) -> Result<MachineUsage> {
        self.call(Call::MachineUsage, export!(usage.call_machine()), validate::nothing).await
    }

    async fn pod_files(&self, id: &WorkloadId) -> Result<Option<PodFiles>> {
        let check = |files: &mut Option<PodFiles>| files.iter().try_for_each(validate::pod_files);
        self.call(Call::PodFiles, export!(usage.call_pod(&to_wit(id))), check).await
    }

    async fn image_bytes(&self) -> Result<u64> {
        self.call(Call::ImageBytes, export!(usage.call_image_bytes()), validate::nothing).await
    }

    async fn unused_images(&self, wanted: &[String]) -> Result<Vec<UnusedImage>> {
        let check = |images: &mut Vec<UnusedImage>| validate::unused_images(images);
        self.call(Call::UnusedImages, export!(images.call_unused(wanted)), check).await
    }

    async fn remove_image(&self, id: &str) -> Result<()> {
        self.call(Call::RemoveImage, export!(images.call_remove(id)), validate::nothing).await
    }

    async fn create_volume(&self, request: &VolumeRequest) -> Result<VolumeOutcome> {
        self.call(Call::CreateVolume, export!(volumes.call_create(&to_wit(request))), validate::volume_outcome).await
    }

    async fn delete_volume(&self, name: &str) -> Result<VolumeOutcome> {
        self.call(Call::DeleteVolume, export!(volumes.call_delete(name)), validate::volume_outcome).await
    }

    async fn list_volumes(&self) -> Result<Vec<String>> {
        self.serve(Call::ListVolumes, |generation| async move { generation.list_volumes().await }).await
    }
}

#[async_trait]
impl NodeGroups for Provider {
    async fn groups(&self) -> Result<GroupListing> {
        self.call(Call::Groups, export!(node_groups.call_list()), validate::groups).await
    }

    async fn grow(&self, group: &NodeGroup, count: u32) -> Result<Growth> {
        let check = |growth: &mut Growth| validate::growth(growth, count);
        self.call(Call::Grow, export!(node_groups.call_grow(&to_wit(group), count)), check).await
    }

    async fn remove(&self, group: &NodeGroup, instance: &str) -> Result<()> {
        self.call(Call::Remove, export!(node_groups.call_remove(&to_wit(group), instance)), validate::nothing).await
    }

    async fn template(&self, group: &NodeGroup) -> Result<NodeTemplate> {
        self.call(Call::Template, export!(node_groups.call_template(&to_wit(group))), validate::template).await
    }
}
