//! The calls that a step can make.

use std::net::IpAddr;
use std::time::Duration;

use davit_backend::{Backend, Message, Pipe, PipeReader, Terminal};
use davit_model::{
    Container, ContainerSize, LogRequest, NodeGroup, NodeGroups, RegistryCredential, Result, Signal, Volume,
    VolumeRequest, Workload, WorkloadId,
};
use davit_sandbox::Provider;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::file::Data;
use super::shorthand;
use crate::streams::gather;

macro_rules! calls {
    ($($name:literal => $case:ident($arguments:ident),)+) => {
        #[derive(Deserialize)]
        #[expect(clippy::large_enum_variant, reason = "there is one at a time")]
        pub enum Call {
            $(#[serde(rename = $name)] $case($arguments),)+
        }
    };
}

calls! {
    "provider.describe" => Describe(NoArgs),
    "provider.configure" => Configure(NoArgs),
    "provider.check" => Check(NoArgs),
    "placement.read" => Placement(NoArgs),
    "workloads.create" => Create(WorkloadArgs),
    "workloads.observe" => Observe(IdsArgs),
    "workloads.list" => List(NoArgs),
    "workloads.stop" => Stop(StopArgs),
    "workloads.delete" => Delete(IdArgs),
    "containers.find-image" => FindImage(FindImageArgs),
    "containers.pull-image" => PullImage(PullImageArgs),
    "containers.start" => Start(StartArgs),
    "containers.signal" => Signal(SignalArgs),
    "watch.run" => Watch(NoArgs),
    "update.files" => UpdateFiles(UpdateFilesArgs),
    "update.spec" => UpdateSpec(WorkloadArgs),
    "resize.apply" => Resize(ResizeArgs),
    "users.read" => User(InstanceArgs),
    "logs.read" => Logs(LogsArgs),
    "exec.run" => Exec(SessionArgs),
    "attach.run" => Attach(SessionArgs),
    "port-forward.run" => PortForward(PortForwardArgs),
    "dial.run" => Dial(DialArgs),
    "stats.read" => Stats(IdsArgs),
    "io-stats.read" => IoStats(IdsArgs),
    "usage.machine" => MachineUsage(NoArgs),
    "usage.pod" => PodFiles(IdArgs),
    "usage.image-bytes" => ImageBytes(NoArgs),
    "images.unused" => UnusedImages(UnusedImagesArgs),
    "images.remove" => RemoveImage(RemoveImageArgs),
    "volumes.create" => CreateVolume(CreateVolumeArgs),
    "volumes.delete" => DeleteVolume(DeleteVolumeArgs),
    "volumes.list" => ListVolumes(NoArgs),
    "node-groups.list" => Groups(NoArgs),
    "node-groups.grow" => Grow(GrowArgs),
    "node-groups.remove" => Remove(RemoveArgs),
    "node-groups.template" => Template(TemplateArgs),
}

macro_rules! arguments {
    ($($record:ident { $($field:ident: $kind:ty),* })+) => {
        $(#[derive(Deserialize)] pub struct $record { $($field: $kind),* })+
    };
}

arguments! {
    NoArgs {}
    WorkloadArgs { workload: Workload }
    IdsArgs { ids: Vec<WorkloadId> }
    IdArgs { id: WorkloadId }
    UnusedImagesArgs { wanted: Vec<String> }
    RemoveImageArgs { image: String }
    StopArgs { id: WorkloadId, grace_seconds: u32 }
    FindImageArgs { id: WorkloadId, image: String }
    PullImageArgs { id: WorkloadId, image: String, credential: Option<RegistryCredential> }
    StartArgs { workload: Workload, container: Container, instance: u32 }
    SignalArgs { id: WorkloadId, container: String, instance: u32, signal: Signal }
    UpdateFilesArgs { id: WorkloadId, volumes: Vec<Volume> }
    ResizeArgs { id: WorkloadId, containers: Vec<ContainerSize> }
    InstanceArgs { id: WorkloadId, container: String, instance: u32 }
    LogsArgs { id: WorkloadId, request: LogRequest }
    SessionArgs {
        id: WorkloadId, container: String, instance: u32, command: Vec<String>, stdin: Option<Data>, tty: bool,
        resize: Vec<[u16; 2]>
    }
    PortForwardArgs { id: WorkloadId, port: u16, stdin: Option<Data> }
    DialArgs { id: WorkloadId, ip: IpAddr, port: u16, limit_ms: u32, stdin: Option<Data> }
    CreateVolumeArgs { request: VolumeRequest }
    DeleteVolumeArgs { name: String }
    GrowArgs { group: NodeGroup, count: u32 }
    RemoveArgs { group: NodeGroup, instance: String }
    TemplateArgs { group: NodeGroup }
}

/// What a call returned, and what it delivered on the way, both in the short form.
type Answer = (Result<Value>, Value);

impl Call {
    /// The workloads whose handles the result may hold.
    pub fn workload_ids(&self) -> Vec<WorkloadId> {
        match self {
            Self::Create(WorkloadArgs { workload }) | Self::Start(StartArgs { workload, .. }) => {
                vec![workload.id.clone()]
            }
            Self::Stop(StopArgs { id, .. }) | Self::Delete(IdArgs { id }) | Self::Signal(SignalArgs { id, .. }) => {
                vec![id.clone()]
            }
            Self::Observe(IdsArgs { ids }) => ids.clone(),
            _ => Vec::new(),
        }
    }

    pub async fn make(self, provider: &Provider) -> Answer {
        match self {
            Self::Describe(NoArgs {}) => plain(Ok(&provider.current().description)),
            Self::Configure(NoArgs {}) => plain(Ok(&provider.current().profile)),
            Self::Check(NoArgs {}) => plain(provider.check().await),
            Self::Placement(NoArgs {}) => plain(provider.placement().await),
            Self::Create(args) => plain(provider.create(&args.workload).await),
            Self::Observe(args) => plain(provider.observe(&args.ids).await),
            Self::List(NoArgs {}) => plain(provider.list().await),
            Self::Stop(args) => plain(provider.stop(&args.id, args.grace_seconds).await),
            Self::Delete(args) => plain(provider.delete(&args.id).await),
            Self::FindImage(args) => plain(provider.find_image(&args.id, &args.image).await),
            Self::PullImage(args) => plain(provider.pull_image(&args.id, &args.image, args.credential.as_ref()).await),
            Self::Start(args) => plain(provider.start(&args.workload, &args.container, args.instance).await),
            Self::Signal(args) => plain(provider.signal(&args.id, &args.container, args.instance, args.signal).await),
            Self::UpdateFiles(args) => plain(provider.update_files(&args.id, &args.volumes).await),
            Self::UpdateSpec(args) => plain(provider.update_spec(&args.workload).await),
            Self::Resize(args) => plain(provider.resize(&args.id, &args.containers).await),
            Self::User(args) => plain(provider.user(&args.id, &args.container, args.instance).await),
            Self::Stats(args) => plain(provider.stats(&args.ids).await),
            Self::IoStats(args) => plain(provider.io_stats(&args.ids).await),
            Self::MachineUsage(NoArgs {}) => plain(provider.machine_usage().await),
            Self::PodFiles(args) => plain(provider.pod_files(&args.id).await),
            Self::ImageBytes(NoArgs {}) => plain(provider.image_bytes().await),
            Self::UnusedImages(args) => plain(provider.unused_images(&args.wanted).await),
            Self::RemoveImage(args) => plain(provider.remove_image(&args.image).await),
            Self::CreateVolume(args) => plain(provider.create_volume(&args.request).await),
            Self::DeleteVolume(args) => plain(provider.delete_volume(&args.name).await),
            Self::ListVolumes(NoArgs {}) => plain(provider.list_volumes().await),
            Self::Groups(NoArgs {}) => plain(provider.groups().await),
            Self::Grow(args) => plain(provider.grow(&args.group, args.count).await),
            Self::Remove(args) => plain(provider.remove(&args.group, &args.instance).await),
            Self::Template(args) => plain(provider.template(&args.group).await),
            Self::Watch(NoArgs {}) => {
                let (sender, receiver) = mpsc::channel(1);
                let (result, changed) = tokio::join!(provider.watch(sender), gather(receiver));
                answer(result, json!({ "changed": changed }))
            }
            Self::Logs(args) => {
                let (sender, receiver) = mpsc::channel(1);
                let (result, batches) = tokio::join!(provider.logs(&args.id, &args.request, sender), gather(receiver));
                let (times, data): (Vec<_>, Vec<_>) =
                    batches.concat().into_iter().map(|chunk| (chunk.time, chunk.data)).unzip();
                answer(result, json!({ "logs": String::from_utf8_lossy(&data.concat()), "log-times": times }))
            }
            Self::Exec(args) => {
                args.run_with_terminal(|user| {
                    provider.exec(&args.id, &args.container, args.instance, &args.command, user)
                })
                .await
            }
            Self::Attach(args) => {
                args.run_with_terminal(|user| provider.attach(&args.id, &args.container, args.instance, user)).await
            }
            Self::PortForward(args) => {
                let (writer, replies) = Pipe::one_way();
                let connection = Pipe { reader: prefilled(args.stdin.map(|data| data.0)), writer };
                let (result, stdout) =
                    tokio::join!(provider.port_forward(&args.id, args.port, connection), text(replies));
                answer(result, json!({ "stdout": stdout }))
            }
            Self::Dial(args) => {
                let (writer, replies) = Pipe::one_way();
                let connection = Pipe { reader: prefilled(args.stdin.map(|data| data.0)), writer };
                let limit = Duration::from_millis(args.limit_ms.into());
                let (result, stdout) =
                    tokio::join!(provider.dial(&args.id, args.ip, args.port, limit, connection), text(replies));
                answer(result, json!({ "stdout": stdout }))
            }
        }
    }
}

impl SessionArgs {
    async fn run_with_terminal<T: Serialize, F: Future<Output = Result<T>>>(
        &self,
        run: impl FnOnce(Terminal) -> F,
    ) -> Answer {
        let ((stdout, from_stdout), (stderr, from_stderr)) = (Pipe::one_way(), Pipe::one_way());
        let sizes = self.resize.iter().map(|size| size.map(u16::to_be_bytes).concat());
        let terminal = Terminal {
            stdin: self.stdin.as_ref().map(|data| prefilled([data.0.clone()])),
            stdout: Some(stdout),
            stderr: Some(stderr).filter(|_| !self.tty),
            resize: self.tty.then(|| prefilled(sizes)),
            tty: self.tty,
        };
        let (result, stdout, stderr) = tokio::join!(run(terminal), text(from_stdout), text(from_stderr));
        answer(result, json!({ "stdout": stdout, "stderr": stderr }))
    }
}

fn plain(result: Result<impl Serialize>) -> Answer {
    answer(result, json!({}))
}

fn answer(result: Result<impl Serialize>, output: Value) -> Answer {
    (result.map(|value| shorthand::write(&value)), shorthand::write(&output))
}

/// A pipe that reads these messages and then ends.
fn prefilled(messages: impl IntoIterator<Item = Vec<u8>>) -> PipeReader {
    let messages: Vec<_> = messages.into_iter().filter(|message| !message.is_empty()).collect();
    let (writer, reader) = mpsc::channel(messages.len().max(1));
    for message in messages {
        writer.try_send(Message::Data(message.into())).expect("the pipe has room for them all");
    }
    reader
}

async fn text(reader: PipeReader) -> String {
    let pieces: Vec<_> = gather(reader).await.into_iter().flat_map(Message::into_bytes).collect();
    String::from_utf8_lossy(&pieces.concat()).into_owned()
}
