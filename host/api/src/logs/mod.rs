//! `/containerLogs`. The provider does what its `logs.*` features say, and the rest is done here.

mod filter;
mod instance;
mod options;
mod reader;
mod replay;

use std::time::Duration;

use davit_model::{LogChunk, LogRequest, PodEntry, WorkloadId};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::node::{self, Node};
use crate::reply::{self, Failure, Reply};
use crate::route::{PodPath, Query};
use crate::time;
use options::Options;
use reader::{Reader, Source};

/// How long a follower's headers wait, so that an early failure can still be an HTTP error.
const HOLD_HEADERS: Duration = Duration::from_secs(1);

pub(crate) async fn serve(node: &Node, path: PodPath<'_>, container: &str, query: &Query) -> Reply {
    let options = Options::parse(query, time::now())?;
    let entry = node.find(path).ok_or_else(|| Failure::not_found(format!("pod {:?} does not exist", path.name)))?;
    let instance = instance::choose(&entry, container, options.previous)?;
    let provider = node.require("logs", |has| has.logs)?;

    let header_timeout = if options.follow { HOLD_HEADERS } else { Duration::MAX };
    let (output, mut pieces) = mpsc::channel(2);
    let source = Container {
        node: node.clone(),
        workload: instance.workload.clone(),
        name: container.into(),
        instance: instance.number,
    };
    let reader = Reader::new(source, |feature| provider.declares(feature), container, &instance, options);
    node.spawn(async move {
        tokio::select! {
            () = output.closed() => {}
            result = reader.run(&output) => {
                if let Err(error) = result {
                    let _ = output.send(Err(error)).await;
                }
            }
        }
    });

    let first = timeout(header_timeout, pieces.recv()).await.ok().flatten().transpose()?;
    // The API server turns a broken body into a clean end, so a late failure has to be told in words.
    let as_text = |error: davit_model::Error| format!("\nfailed to read the log: {}\n", error.message).into();
    let rest =
        stream::poll_fn(move |context| pieces.poll_recv(context)).map(move |piece| piece.unwrap_or_else(as_text));
    let body = StreamBody::new(stream::iter(first).chain(rest).map(|data| Ok(Frame::data(data))));
    Ok(reply::typed(reply::TEXT, body.boxed_unsync()))
}

#[derive(Clone)]
struct Container {
    node: Node,
    workload: WorkloadId,
    name: String,
    instance: u32,
}

impl Source for Container {
    async fn read(
        &self,
        request: &LogRequest,
        sink: mpsc::Sender<Vec<LogChunk>>,
    ) -> davit_model::Result<Option<String>> {
        // The handle may have changed since the request came.
        let newest = self.entry().and_then(|entry| entry.workload);
        self.node.backend.logs(newest.as_ref().unwrap_or(&self.workload), request, sink).await
    }

    fn is_running(&self) -> bool {
        self.entry().is_some_and(|entry| node::running_instance(&entry, &self.name) == Some(self.instance))
    }
}

impl Container {
    /// None once the pod has gone, or has a later attempt.
    fn entry(&self) -> Option<PodEntry> {
        let entry = self.node.pods.by_uid(&self.workload.uid)?;
        (entry.workload.as_ref()?.attempt == self.workload.attempt).then_some(entry)
    }
}
