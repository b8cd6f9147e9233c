//! The `CloudProvider` service. Slow work runs in tasks of its own, so that every call is answered in time.

use std::sync::Arc;
use std::time::Duration;

use davit_model::NodeGroups;
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tracing::Instrument;

use crate::groups::{Group, Groups, KnownGroups};
use crate::{template, wire};

const PREFIX: &str = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/";
/// The autoscaler gives up on a call after 5 s.
const ANSWER_WITHIN: Duration = Duration::from_millis(3500);

type Answer<T> = Result<T, Status>;

#[derive(Clone)]
pub(crate) struct Service {
    groups: Arc<Groups>,
    cancel: CancellationToken,
}

struct Call {
    service: Service,
    deadline: Instant,
}

impl Service {
    pub(crate) fn new(provider: Arc<dyn NodeGroups>, cancel: CancellationToken) -> Self {
        Self { groups: Arc::new(Groups::new(provider)), cancel }
    }

    fn call(&self) -> Call {
        Call { service: self.clone(), deadline: Instant::now() + ANSWER_WITHIN }
    }

    /// So that a bad credential shows in the log at once, and the first call finds an answer ready.
    pub(crate) async fn warm_up(&self) {
        let _ = self.cancel.run_until_cancelled(self.groups.refresh()).await;
    }

    pub(crate) async fn route(self, request: Request<Incoming>) -> Response<Body> {
        match request.uri().path().strip_prefix(PREFIX).unwrap_or_default() {
            "Refresh" => self.unary(request, Call::refresh).await,
            "NodeGroups" => self.unary(request, Call::groups).await,
            "NodeGroupForNode" => self.unary(request, Call::group_for_node).await,
            "GPULabel" => self.unary(request, Call::gpu_label).await,
            "GetAvailableGPUTypes" | "Cleanup" => {
                self.unary(request, |_, empty: wire::Empty| async { Ok(empty) }).await
            }
            "NodeGroupTargetSize" => self.unary(request, Call::target_size).await,
            "NodeGroupIncreaseSize" => self.unary(request, Call::increase).await,
            "NodeGroupDecreaseTargetSize" => self.unary(request, Call::decrease).await,
            "NodeGroupDeleteNodes" => self.unary(request, Call::delete).await,
            "NodeGroupNodes" => self.unary(request, Call::instances).await,
            "NodeGroupTemplateNodeInfo" => self.unary(request, Call::template).await,
            // Pricing, and NodeGroupGetOptions: any other answer to that zeroes the autoscaler's time-outs.
            _ => Status::unimplemented("not implemented").into_http(),
        }
    }

    async fn unary<In, Out, F>(&self, request: Request<Incoming>, method: fn(Call, In) -> F) -> Response<Body>
    where
        In: prost::Message + Default + 'static,
        Out: prost::Message + 'static,
        F: Future<Output = Answer<Out>>,
    {
        let handler = tower::service_fn(|request: tonic::Request<In>| {
            let answer = method(self.call(), request.into_inner());
            async { answer.await.map(tonic::Response::new) }
        });
        tonic::server::Grpc::new(tonic_prost::ProstCodec::default()).unary(handler, request).await
    }
}

impl Call {
    /// None if the work goes on past the deadline.
    async fn in_time<T: Send + 'static, F: Future<Output = Answer<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Groups>) -> F,
    ) -> Answer<Option<T>> {
        let work = self.service.cancel.clone().run_until_cancelled_owned(work(self.service.groups.clone()));
        match timeout_at(self.deadline, tokio::spawn(work.in_current_span())).await {
            Ok(Ok(Some(answer))) => answer.map(Some),
            Ok(_) => Err(Status::unavailable("the server is stopping")),
            Err(_) => Ok(None),
        }
    }

    async fn list(&self) -> Answer<Arc<KnownGroups>> {
        self.in_time(|groups| async move { groups.refresh().await }).await?;
        self.service.groups.known().ok_or_else(|| Status::unavailable("the cloud has not listed its groups yet"))
    }

    async fn known(&self) -> Answer<Arc<KnownGroups>> {
        match self.service.groups.known() {
            Some(known) => Ok(known),
            None => self.list().await,
        }
    }

    async fn group(&self, id: &str) -> Answer<Arc<Group>> {
        let found = self.known().await?.groups.get(id).cloned();
        found.ok_or_else(|| Status::not_found(format!("there is no node group {id:?}")))
    }

    async fn refresh(self, empty: wire::Empty) -> Answer<wire::Empty> {
        self.list().await.map(|_| empty)
    }

    async fn groups(self, _: wire::Empty) -> Answer<wire::Groups> {
        let known = self.known().await?;
        Ok(wire::Groups { groups: known.groups.values().map(|group| group.state.lock().group().into()).collect() })
    }

    /// A node that is none of ours gets a group with an empty ID.
    async fn group_for_node(self, request: wire::Nodes) -> Answer<wire::Groups> {
        let provider_id = request.nodes.first().map_or("", |node| &node.provider_id);
        let found = self.known().await?.groups.values().find_map(|group| {
            let state = group.state.lock();
            state.member(provider_id).map(|_| state.group().into())
        });
        Ok(wire::Groups { groups: vec![found.unwrap_or_default()] })
    }

    async fn gpu_label(self, _: wire::Empty) -> Answer<wire::Text> {
        Ok(wire::Text { value: self.known().await?.gpu_label.clone() })
    }

    async fn target_size(self, id: wire::Text) -> Answer<wire::Size> {
        Ok(wire::Size { target: wire::size(self.group(&id.value).await?.state.lock().target()) })
    }

    async fn instances(self, id: wire::Text) -> Answer<wire::Instances> {
        let group = self.group(&id.value).await?;
        Ok(wire::Instances { instances: group.state.lock().instances().map(Into::into).collect() })
    }

    async fn increase(self, request: wire::Resize) -> Answer<wire::Empty> {
        if request.delta <= 0 {
            return Err(Status::invalid_argument("the increase must be positive"));
        }
        let (group, count) = (self.group(&request.group).await?, request.delta.unsigned_abs());
        group.state.lock().promise(count)?;
        self.in_time(|groups| async move { groups.grow(&group, count).await }).await?;
        Ok(wire::Empty {})
    }

    async fn decrease(self, request: wire::Resize) -> Answer<wire::Empty> {
        if request.delta >= 0 {
            return Err(Status::invalid_argument("the decrease must be negative"));
        }
        self.group(&request.group).await?.state.lock().withdraw(request.delta.unsigned_abs())?;
        Ok(wire::Empty {})
    }

    async fn delete(self, request: wire::Nodes) -> Answer<wire::Empty> {
        let group = self.group(&request.group).await?;
        let provider_ids: Vec<_> = request.nodes.into_iter().map(|node| node.provider_id).collect();
        let marked = group.state.lock().begin_removal(&provider_ids)?;
        if !marked.is_empty() {
            self.in_time(|groups| async move { groups.remove(&group, &marked).await }).await?;
        }
        Ok(wire::Empty {})
    }

    /// An error here stops the autoscaler's whole loop, so an older template is better than none.
    async fn template(self, id: wire::Text) -> Answer<wire::Template> {
        let group = self.group(&id.value).await?;
        let asked = group.clone();
        let fetched = self.in_time(|groups| async move { groups.fetch_template(&asked).await }).await;
        let Some(template) = group.last_template.lock().clone() else {
            return Err(fetched.err().unwrap_or_else(|| Status::unavailable("the template is still being read")));
        };
        let node = template::encode(&group.id, template);
        Ok(wire::Template { node_info: node.clone(), node_bytes: node })
    }
}
