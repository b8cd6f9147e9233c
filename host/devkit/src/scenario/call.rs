//! The calls that a step can make.

use davit_backend::{Backend, Message, Pipe, PipeReader, Terminal};
use davit_model::{
    Container, LogRequest, NodeGroup, NodeGroups, RegistryCredential, Result, Signal, Volume, Workload, WorkloadId,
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
    "provider.describe" => Describe(Nothing),
    "provider.configure" => Configure(Nothing),
    "provider.check" => Check(Nothing),
    "workloads.create" => Create(Whole),
    "workloads.observe" => Observe(Ids),
    "workloads.list" => List(Nothing),
    "workloads.stop" => Stop(Stopped),
    "workloads.delete" => Delete(Id),
    "containers.find-image" => FindImage(Found),
    "containers.pull-image" => PullImage(Pulled),
    "containers.start" => Start(Started),
    "containers.signal" => Signal(Signalled),
    "watch.run" => Watch(Nothing),
    "update.files" => UpdateFiles(Files),
    "update.spec" => UpdateSpec(Whole),
    "logs.read" => Logs(Logs),
    "exec.run" => Exec(Session),
    "attach.run" => Attach(Session),
    "port-forward.run" => PortForward(Forwarded),
    "stats.read" => Stats(Ids),
    "node-groups.list" => Groups(Nothing),
    "node-groups.grow" => Grow(Grown),
    "node-groups.remove" => Remove(Removed),
    "node-groups.template" => Template(Group),
}

macro_rules! arguments {
    ($($record:ident { $($field:ident: $kind:ty),* })+) => {
        $(#[derive(Deserialize)] pub struct $record { $($field: $kind),* })+
    };
}

arguments! {
    Nothing {}
    Whole { workload: Workload }
    Ids { ids: Vec<WorkloadId> }
    Id { id: WorkloadId }
    Stopped { id: WorkloadId, grace_seconds: u32 }
    Found { id: WorkloadId, image: String }
    Pulled { id: WorkloadId, image: String, credential: Option<RegistryCredential> }
    Started { workload: Workload, container: Container, instance: u32 }
    Signalled { id: WorkloadId, container: String, instance: u32, signal: Signal }
    Files { id: WorkloadId, volumes: Vec<Volume> }
    Logs { id: WorkloadId, request: LogRequest }
    Session {
        id: WorkloadId, container: String, instance: u32, command: Vec<String>, stdin: Option<Data>, tty: bool,
        resize: Vec<[u16; 2]>
    }
    Forwarded { id: WorkloadId, port: u16, stdin: Option<Data> }
    Grown { group: NodeGroup, count: u32 }
    Removed { group: NodeGroup, instance: String }
    Group { group: NodeGroup }
}

/// What a call returned, and what it delivered on the way, both in the short form.
type Answer = (Result<Value>, Value);

impl Call {
    /// The workloads whose handles the result may hold.
    pub fn workload_ids(&self) -> Vec<WorkloadId> {
        match self {
            Self::Create(Whole { workload }) | Self::Start(Started { workload, .. }) => vec![workload.id.clone()],
            Self::Stop(Stopped { id, .. }) | Self::Delete(Id { id }) | Self::Signal(Signalled { id, .. }) => {
                vec![id.clone()]
            }
            Self::Observe(Ids { ids }) => ids.clone(),
            _ => Vec::new(),
        }
    }

    pub async fn make(self, provider: &Provider) -> Answer {
        match self {
            Self::Describe(Nothing {}) => plain(Ok(&provider.current().description)),
            Self::Configure(Nothing {}) => plain(Ok(&provider.current().profile)),
            Self::Check(Nothing {}) => plain(provider.check().await),
            Self::Create(it) => plain(provider.create(&it.workload).await),
            Self::Observe(it) => plain(provider.observe(&it.ids).await),
            Self::List(Nothing {}) => plain(provider.list().await),
            Self::Stop(it) => plain(provider.stop(&it.id, it.grace_seconds).await),
            Self::Delete(it) => plain(provider.delete(&it.id).await),
            Self::FindImage(it) => plain(provider.find_image(&it.id, &it.image).await),
            Self::PullImage(it) => plain(provider.pull_image(&it.id, &it.image, it.credential.as_ref()).await),
            Self::Start(it) => plain(provider.start(&it.workload, &it.container, it.instance).await),
            Self::Signal(it) => plain(provider.signal(&it.id, &it.container, it.instance, it.signal).await),
            Self::UpdateFiles(it) => plain(provider.update_files(&it.id, &it.volumes).await),
            Self::UpdateSpec(it) => plain(provider.update_spec(&it.workload).await),
            Self::Stats(it) => plain(provider.stats(&it.ids).await),
            Self::Groups(Nothing {}) => plain(provider.groups().await),
            Self::Grow(it) => plain(provider.grow(&it.group, it.count).await),
            Self::Remove(it) => plain(provider.remove(&it.group, &it.instance).await),
            Self::Template(it) => plain(provider.template(&it.group).await),
            Self::Watch(Nothing {}) => {
                let (sender, receiver) = mpsc::channel(1);
                let (result, changed) = tokio::join!(provider.watch(sender), gather(receiver));
                answer(result, json!({ "changed": changed }))
            }
            Self::Logs(it) => {
                let (sender, receiver) = mpsc::channel(1);
                let (result, batches) = tokio::join!(provider.logs(&it.id, &it.request, sender), gather(receiver));
                let (times, data): (Vec<_>, Vec<_>) = batches.concat().into_iter().map(|it| (it.time, it.data)).unzip();
                answer(result, json!({ "logs": String::from_utf8_lossy(&data.concat()), "log-times": times }))
            }
            Self::Exec(it) => {
                it.converse(|user| provider.exec(&it.id, &it.container, it.instance, &it.command, user)).await
            }
            Self::Attach(it) => it.converse(|user| provider.attach(&it.id, &it.container, it.instance, user)).await,
            Self::PortForward(it) => {
                let (writer, replies) = Pipe::one_way();
                let connection = Pipe { reader: prefilled(it.stdin.map(|data| data.0)), writer };
                let (result, stdout) = tokio::join!(provider.port_forward(&it.id, it.port, connection), text(replies));
                answer(result, json!({ "stdout": stdout }))
            }
        }
    }
}

impl Session {
    async fn converse<T: Serialize, F: Future<Output = Result<T>>>(&self, run: impl FnOnce(Terminal) -> F) -> Answer {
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
