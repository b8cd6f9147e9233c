//! A provider as the rest of the host sees it. Each method is the call of the same name in `wit/exports.wit`.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use davit_model::{
    Container, ContainerSize, ContainerUsage, ContainerUser, Health, Image, IoUsage, LogChunk, LogRequest, Outcome,
    ProviderInfo, RegistryCredential, Report, ResizeOutcome, Result, Signal, Volume, VolumeOutcome, VolumeRequest,
    Workload, WorkloadId,
};
use davit_model::{MachineUsage, NodePlacement, PodFiles, UnusedImage};
use tokio::sync::{mpsc, oneshot, watch};

use crate::pipe::{Pipe, PipeReader, PipeWriter};

/// The provider's end of an exec or attach.
#[derive(Debug, Default)]
pub struct Terminal {
    pub stdin: Option<PipeReader>,
    pub stdout: Option<PipeWriter>,
    pub stderr: Option<PipeWriter>,
    /// Each message is a width and a height, as big-endian u16.
    pub resize: Option<PipeReader>,
    pub tty: bool,
}

/// Dropping a call's future cancels it. A call to an interface that is not exported fails as `unsupported`.
/// Results are bounded in size, and lists that answer ids have one entry for each.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Changes on a swap.
    fn info(&self) -> watch::Receiver<Arc<ProviderInfo>>;

    /// `pod_networks` holds only what the operator granted.
    async fn check(&self) -> Result<Health>;
    /// Empty for a provider that does not export it.
    async fn placement(&self) -> Result<NodePlacement>;

    async fn create(&self, workload: &Workload) -> Result<Outcome>;
    async fn observe(&self, ids: &[WorkloadId]) -> Result<Vec<Result<Option<Report>>>>;
    async fn list(&self) -> Result<Vec<WorkloadId>>;
    async fn stop(&self, id: &WorkloadId, grace_seconds: u32) -> Result<Outcome>;
    async fn delete(&self, id: &WorkloadId) -> Result<Outcome>;

    async fn find_image(&self, id: &WorkloadId, image: &str) -> Result<Option<Image>>;
    async fn pull_image(&self, id: &WorkloadId, image: &str, credential: Option<&RegistryCredential>) -> Result<Image>;
    async fn start(&self, workload: &Workload, container: &Container, instance: u32) -> Result<Outcome>;
    async fn signal(&self, id: &WorkloadId, container: &str, instance: u32, signal: Signal) -> Result<Outcome>;

    /// An empty list of UIDs says that the stream is open.
    async fn watch(&self, changed: mpsc::Sender<Vec<String>>) -> Result<()>;

    async fn update_files(&self, id: &WorkloadId, volumes: &[Volume]) -> Result<()>;
    async fn update_spec(&self, workload: &Workload) -> Result<()>;
    async fn resize(&self, id: &WorkloadId, containers: &[ContainerSize]) -> Result<ResizeOutcome>;
    async fn user(&self, id: &WorkloadId, container: &str, instance: u32) -> Result<Option<ContainerUser>>;

    async fn logs(
        &self,
        id: &WorkloadId,
        request: &LogRequest,
        chunks: mpsc::Sender<Vec<LogChunk>>,
    ) -> Result<Option<String>>;
    async fn exec(
        &self,
        id: &WorkloadId,
        container: &str,
        instance: u32,
        command: &[String],
        terminal: Terminal,
    ) -> Result<Option<i32>>;
    /// `exec` for a probe or a hook. It has a queue of its own, so that users' sessions never hold it up, and it tells
    /// `started` when it has left that queue. A hook, which has no time limit, has no `started`.
    async fn exec_probe(
        &self,
        id: &WorkloadId,
        container: &str,
        instance: u32,
        command: &[String],
        terminal: Terminal,
        started: Option<oneshot::Sender<()>>,
    ) -> Result<Option<i32>>;
    async fn attach(&self, id: &WorkloadId, container: &str, instance: u32, terminal: Terminal) -> Result<()>;
    async fn port_forward(&self, id: &WorkloadId, port: u16, connection: Pipe) -> Result<()>;
    /// Shares the queue of `exec_probe`.
    async fn dial(&self, id: &WorkloadId, ip: IpAddr, port: u16, limit: Duration, connection: Pipe) -> Result<()>;
    async fn tunnel_relay(&self, carrier: Pipe) -> Result<()>;
    async fn stats(&self, ids: &[WorkloadId]) -> Result<Vec<Vec<ContainerUsage>>>;
    async fn io_stats(&self, ids: &[WorkloadId]) -> Result<IoUsage>;
    async fn machine_usage(&self) -> Result<MachineUsage>;
    async fn pod_files(&self, id: &WorkloadId) -> Result<Option<PodFiles>>;
    async fn image_bytes(&self) -> Result<u64>;
    async fn unused_images(&self, wanted: &[String]) -> Result<Vec<UnusedImage>>;
    async fn remove_image(&self, id: &str) -> Result<()>;

    async fn create_volume(&self, request: &VolumeRequest) -> Result<VolumeOutcome>;
    async fn delete_volume(&self, name: &str) -> Result<VolumeOutcome>;
    async fn list_volumes(&self) -> Result<Vec<String>>;
}
