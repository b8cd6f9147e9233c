//! The end of a container's log, which stands in for a missing termination message.

use davit_backend::Backend;
use davit_model::{LogChunk, LogRequest, Result, WorkloadId};
use tokio::sync::mpsc;

/// The kubelet's limits.
const TAIL_LINES: u32 = 80;
const TAIL_BYTES: usize = 2048;

pub(super) async fn read(backend: &dyn Backend, id: &WorkloadId, container: String, instance: u32) -> Result<String> {
    let tail = backend.info().borrow().declares("logs.tail").then_some(TAIL_LINES);
    let request = LogRequest {
        container,
        instance,
        previous: false,
        timestamps: false,
        follow: false,
        tail,
        since: None,
        cursor: None,
    };
    let (sender, chunks) = mpsc::channel(1);
    let (read, end) = tokio::join!(backend.logs(id, &request, sender), last_bytes(chunks));
    read?;
    let text = String::from_utf8_lossy(&end);
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES as usize)..].concat())
}

async fn last_bytes(mut chunks: mpsc::Receiver<Vec<LogChunk>>) -> Vec<u8> {
    let mut end = Vec::new();
    while let Some(batch) = chunks.recv().await {
        end.extend(batch.into_iter().flat_map(|chunk| chunk.data));
        end.drain(..end.len().saturating_sub(TAIL_BYTES));
    }
    end
}
