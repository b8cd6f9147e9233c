use std::collections::BTreeSet;

use davit_model::{Description, PodDirectory, PodEntry, PodNetwork};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::*;
use crate::access::Granter;
use crate::settings::Settings;
use crate::{Budget, Context, EndpointGrant, Grants, ProviderConfig, Sandbox};

struct PastItsLease;

impl PodDirectory for PastItsLease {
    fn by_uid(&self, _: &str) -> Option<PodEntry> {
        None
    }

    fn by_name(&self, _: &str, _: &str) -> Option<PodEntry> {
        None
    }

    fn all(&self) -> Box<dyn Iterator<Item = PodEntry> + Send> {
        Box::new(std::iter::empty())
    }

    fn may_change(&self) -> bool {
        false
    }

    fn network(&self) -> PodNetwork {
        PodNetwork::default()
    }

    fn record_event(&self, _: &str, _: Option<&str>, _: bool, _: &str, _: &str) {}
}

/// Returns its origin, and the method of each request that it gets.
async fn backend() -> (String, mpsc::UnboundedReceiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let (record, methods) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok((mut connection, _)) = listener.accept().await {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(connection.read_u8().await.unwrap().into());
            }
            record.send(head.split(' ').next().unwrap().to_owned()).unwrap();
            connection.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").await.unwrap();
        }
    });
    (origin, methods)
}

#[tokio::test]
async fn a_process_past_its_lease_may_read_but_not_change() {
    let (origin, mut methods) = backend().await;
    let sandbox = Sandbox::new(None, Budget::default()).unwrap();
    let context = Context { pods: Some(Arc::new(PastItsLease)), ..Context::default() };
    let config = ProviderConfig::default();
    let description =
        Description { name: "test".into(), version: "1".into(), summary: String::new(), settings: Vec::new() };
    let settings = Settings::resolve(&description, &config, &BTreeSet::new()).unwrap();
    let endpoint = EndpointGrant { origin: Some(origin), ..EndpointGrant::default() };
    let grants = Grants { endpoints: [("api".into(), endpoint)].into(), ..Grants::default() };
    let granter =
        Granter { sandbox: &sandbox, context: &context, config: &config, settings: &settings, implied: &grants };
    let access = granter.grant("test", &grants).await.unwrap();
    let scope = Arc::new(Scope { access, context, ..Scope::bare(&sandbox) });

    for (call, method, mode, refusal) in [
        (Call::Create, "PUT", Mode::Body, Some(ErrorKind::Unavailable)),
        (Call::Signal, "POST", Mode::Body, Some(ErrorKind::Unavailable)),
        (Call::UpdateFiles, "GET", Mode::Websocket, Some(ErrorKind::Unavailable)),
        (Call::Delete, "GET", Mode::Body, None),
        (Call::Exec, "POST", Mode::Body, None),
    ] {
        let request = Request {
            endpoint: "api".into(),
            method: method.into(),
            target: "/".into(),
            headers: Vec::new(),
            body: Vec::new(),
        };
        assert_eq!(exchange(&scope, call, request, mode).await.err().map(|error| error.kind), refusal, "{call:?}");
        assert_eq!(methods.try_recv().ok().as_deref(), refusal.is_none().then_some(method), "{call:?}");
    }
}
