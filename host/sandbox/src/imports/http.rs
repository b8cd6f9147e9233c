//! The guest's HTTP calls.

use davit_model::{Error, ErrorKind, Pairs};
use tokio_util::sync::CancellationToken;

use super::{Answer, Guest};
use crate::bindings::wit::http::{Host, Mode, Opened, Request, Response};
use crate::convert::Convert;
use crate::pipe::GuestPipe;

fn egress_request(request: Request, mode: Mode) -> davit_egress::Request {
    let Request { endpoint, method, target, headers, body } = request;
    let mode = match mode {
        Mode::Body => davit_egress::Mode::Body,
        Mode::Raw => davit_egress::Mode::Raw,
        Mode::Websocket => davit_egress::Mode::Websocket,
    };
    davit_egress::Request { endpoint, method, target, headers, body: body.into(), mode }
}

impl Host for Guest {
    async fn send(&mut self, request: Request) -> Answer<Response> {
        self.cpu.requested();
        let response = async {
            let mut reply = self.scope.send(self.call, egress_request(request, Mode::Body)).await?;
            let body = reply.read_body(self.scope.room_for_response()).await?;
            self.cpu.moved(body.len());
            Ok(Response { status: reply.status, headers: reply.headers, body })
        };
        Ok(response.await.map_err(Error::convert))
    }

    async fn open(&mut self, request: Request, mode: Mode) -> Answer<Opened> {
        if let Err(error) = self.room_for_pipe() {
            return Ok(Err(error.convert()));
        }
        self.cpu.requested();
        let released = CancellationToken::new();
        let opened = async {
            let reply = self.scope.send(self.call, egress_request(request, mode)).await?;
            reply.streamed(released.clone(), self.scope.room_for_response()).await
        };
        Ok(match opened.await {
            Ok(incoming) => {
                let body = self.adopt(GuestPipe::from(incoming.body).telling_release(released.drop_guard()))?;
                Ok(Opened { status: incoming.status, headers: incoming.headers, body })
            }
            Err(error) => Err(error.convert()),
        })
    }

    async fn facts(&mut self, endpoint: String) -> Answer<Pairs> {
        Ok(self.scope.facts(&endpoint).await.map_err(|error| Error { kind: ErrorKind::Denied, ..error }.convert()))
    }
}
