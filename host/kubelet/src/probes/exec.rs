//! Exec probes and hooks, which run through the provider.

use std::pin::pin;
use std::time::Duration;

use davit_backend::{Backend, Message, Pipe, PipeReader, Terminal};
use davit_lifecycle::ProbeResult;
use davit_model::{Error, ErrorKind, Result, WorkloadId};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::blame::OUTPUT_BYTES;
use super::exec_share::ExecShare;

/// An exec costs a backend far more than it costs a local runtime, and that time is not the container's.
const EXEC_OVERHEAD: Duration = Duration::from_millis(500);

/// One command, to be run in one container's instance.
pub(super) struct Exec<'a> {
    pub backend: &'a dyn Backend,
    pub share: &'a ExecShare,
    pub id: &'a WorkloadId,
    pub container: &'a str,
    pub instance: u32,
    pub command: &'a [String],
}

pub(super) struct Exit {
    pub code: i32,
    pub output: String,
}

impl Exec<'_> {
    /// A probe's `started` is told when the command has passed Davit's queues.
    pub async fn run(&self, started: Option<oneshot::Sender<()>>) -> Result<Exit> {
        let _place = self.share.place().await;
        let (writer, reader) = Pipe::one_way();
        let terminal = Terminal { stdout: Some(writer.clone()), stderr: Some(writer), ..Terminal::default() };
        let exec = self.backend.exec_probe(self.id, self.container, self.instance, self.command, terminal, started);
        let (code, output) = tokio::join!(exec, first_output(reader));
        let code = code?.ok_or_else(|| Error::new(ErrorKind::Unsupported, "the backend gave no exit code"))?;
        Ok(Exit { code, output })
    }

    /// A slow command and a stalled backend look alike. So half-way to the limit, and again at the limit, this asks
    /// the backend about the workload, and however long the answer takes is added to the command's time.
    pub async fn probe(&self, limit: Duration) -> ProbeResult {
        let (started, has_started) = oneshot::channel();
        let mut command = pin!(async { judge(self.run(Some(started)).await) });
        tokio::select! {
            result = &mut command => return result,
            Ok(()) = has_started => {}
        }

        let allowed = limit + EXEC_OVERHEAD;
        let mut deadline = Instant::now() + allowed;
        for before_deadline in [allowed / 2, Duration::ZERO] {
            let checkpoint = deadline - before_deadline;
            if let Ok(result) = timeout_at(checkpoint, &mut command).await {
                return result;
            }
            tokio::select! {
                result = &mut command => return result,
                answer = self.backend.observe(std::slice::from_ref(self.id)) => {
                    if let Err(error) = answer.and_then(|reports| reports.into_iter().collect::<Result<Vec<_>>>()) {
                        return ProbeResult::Errored(error.message);
                    }
                }
            }
            // Counting from the checkpoint also covers a pause of this process.
            deadline = (deadline + checkpoint.elapsed()).max(Instant::now() + checkpoint.elapsed().min(allowed));
        }
        timeout_at(deadline, command).await.unwrap_or_else(|_| {
            let (command, seconds) = (self.command.join(" "), limit.as_secs());
            ProbeResult::Failed(format!("command timed out: {command:?} timed out after {seconds}s"))
        })
    }
}

fn judge(exit: Result<Exit>) -> ProbeResult {
    match exit {
        Ok(Exit { code: 0, .. }) => ProbeResult::Passed,
        Ok(Exit { output, .. }) => ProbeResult::Failed(output),
        // The backend could not start the command, which is the container's fault.
        Err(error) if error.kind == ErrorKind::Invalid => ProbeResult::Failed(error.message),
        Err(error) => ProbeResult::Errored(error.message),
    }
}

/// Reads to the end, so that the command is never held up, and keeps the beginning.
async fn first_output(mut reader: PipeReader) -> String {
    let mut output = Vec::new();
    while let Some(Ok(bytes)) = reader.recv().await.map(Message::into_bytes) {
        output.extend(bytes.iter().take(OUTPUT_BYTES - output.len()));
    }
    String::from_utf8_lossy(&output).into_owned()
}
