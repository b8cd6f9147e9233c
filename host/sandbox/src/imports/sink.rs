//! Where logs and watches deliver.

use std::num::NonZeroU32;
use std::time::Duration;

use davit_model::{Error, ErrorKind};

use super::{Answer, Guest};
use crate::bindings::wit::sink::{Host, LogChunk};
use crate::convert::Convert;
use crate::validate::{MAX_NAME_BYTES, MAX_WORKLOADS};

const CHANGES_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60_000).expect("it is not zero");
/// Saying again that the stream is open makes the host observe every pod.
const REOPENING_DELAY: Duration = Duration::from_secs(1);

impl Host for Guest {
    async fn log_chunks(&mut self, chunks: Vec<LogChunk>) -> Answer<()> {
        let Some(reader) = &self.log_reader else {
            return Ok(Err(Error::new(ErrorKind::Invalid, "sink.log-chunks works only during logs.read").convert()));
        };
        let bytes = chunks.iter().map(|chunk| chunk.data.len()).sum();
        if reader.send(chunks.convert()).await.is_err() {
            return Ok(Err(Error::new(ErrorKind::Unavailable, "the log's reader has gone").convert()));
        }
        if bytes > 0 {
            self.cpu.moved(bytes);
        }
        Ok(Ok(()))
    }

    async fn changed(&mut self, uids: Vec<String>) -> wasmtime::Result<()> {
        let Some(reader) = &self.change_reader else { return Ok(()) };
        wasmtime::ensure!(
            uids.len() <= MAX_WORKLOADS && uids.iter().all(|uid| uid.len() <= MAX_NAME_BYTES),
            "it named too many or too long UIDs as changed"
        );
        if self.scope.environment.limits_rates() {
            if uids.is_empty() && std::mem::replace(&mut self.watching, true) {
                tokio::time::sleep(REOPENING_DELAY).await;
            }
            self.scope.usage.changes.wait(CHANGES_PER_MINUTE).await;
        }
        // A reader that has gone also cancels the call.
        let _ = reader.send(uids).await;
        Ok(())
    }
}
