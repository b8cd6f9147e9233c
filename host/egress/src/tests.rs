//! Requests through an endpoint and the real transport, to listeners of the tests' own.

use std::collections::BTreeMap;

use davit_model::{Error, ErrorKind};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::address::Forbidden;
use crate::connections::Connections;
use crate::origin::Origin;
use crate::{Caller, Egress, Endpoint, EndpointGrant, Failure, Mode, Request, Supplied};

struct Lease {
    is_ours: bool,
}

impl Caller for Lease {
    fn may_change(&self) -> bool {
        self.is_ours
    }

    fn throttled(&self, _: &'static str) {}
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

fn endpoint(grant: EndpointGrant) -> Endpoint {
    let supplied = Supplied { settings: &BTreeMap::new(), env: None };
    Endpoint::new("api", grant, |grant| Egress::default().transport(grant, supplied, &|_| false)).unwrap()
}

fn request(method: &str, mode: Mode) -> Request {
    let (headers, body) = Default::default();
    Request { endpoint: "api".into(), method: method.into(), target: "/".into(), headers, body, mode }
}

#[tokio::test]
async fn a_process_past_its_lease_may_read_but_not_change() {
    let (origin, mut methods) = backend().await;
    let endpoint = endpoint(EndpointGrant { origin: Some(origin), ..EndpointGrant::default() });

    for (is_ours, method, mode, is_sent) in [
        (false, "PUT", Mode::Body, false),
        (false, "POST", Mode::Body, false),
        (false, "GET", Mode::Websocket, false),
        (false, "GET", Mode::Body, true),
        (true, "POST", Mode::Body, true),
    ] {
        match endpoint.send(request(method, mode), &Lease { is_ours }).await {
            Ok(_) => assert!(is_sent, "{method}"),
            Err(failure) => {
                assert!(!is_sent && matches!(failure, Failure::Other(Error { kind: ErrorKind::Unavailable, .. })));
            }
        }
        assert_eq!(methods.try_recv().ok().as_deref(), is_sent.then_some(method));
    }
}

#[tokio::test]
async fn a_name_that_leads_to_loopback_is_dialled_only_if_the_grant_opens_that_range() {
    let (origin, mut methods) = backend().await;
    let origin = Origin::parse(&origin.replace("127.0.0.1", "localhost")).unwrap();
    // Nobody names a wildcard's hosts, so they must be public.
    let wildcard = Origin { wildcard: true, ..origin };

    for (networks, is_sent) in [(vec![], false), (vec!["127.0.0.0/8".parse().unwrap()], true)] {
        let connections = Connections::new(&EndpointGrant { networks, ..EndpointGrant::default() }, false).unwrap();
        let client = connections.client(&wildcard, &Default::default()).unwrap();
        let sent = client.send(http::Request::get(wildcard.base.as_str()).body(Default::default()).unwrap()).await;
        assert_eq!(sent.err().is_some_and(|error| error.find::<Forbidden>().is_some()), !is_sent);
        assert_eq!(methods.try_recv().is_ok(), is_sent);
    }
}
