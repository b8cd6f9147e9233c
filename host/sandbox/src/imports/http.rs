//! The guest's HTTP calls.

use davit_model::{Error, ErrorKind, Pairs, Result};
use tokio_util::sync::CancellationToken;

use super::wit::http::{Host, Mode, Opened, Request, Response};
use super::{Guest, GuestPipe};
use crate::egress;

impl Host for Guest {
    async fn send(&mut self, request: Request) -> wasmtime::Result<Result<Response>> {
        self.cpu.requested();
        let response = async { egress::exchange(&self.scope, self.call, request, Mode::Body).await?.whole().await };
        Ok(response.await.inspect(|response| self.cpu.moved(response.body.len())))
    }

    async fn open(&mut self, request: Request, mode: Mode) -> wasmtime::Result<Result<Opened>> {
        if let Err(error) = self.room_for_pipe() {
            return Ok(Err(error));
        }
        self.cpu.requested();
        let released = CancellationToken::new();
        let opened =
            async { egress::exchange(&self.scope, self.call, request, mode).await?.streamed(released.clone()).await };
        Ok(match opened.await {
            Ok(incoming) => {
                let body = self.adopt(GuestPipe::from(incoming.body).holding(released.drop_guard()))?;
                Ok(Opened { status: incoming.status, headers: incoming.headers, body })
            }
            Err(error) => Err(error),
        })
    }

    async fn facts(&mut self, endpoint: String) -> wasmtime::Result<Result<Pairs>> {
        Ok(match self.scope.access.endpoints.get(&endpoint) {
            Some(granted) => {
                granted.facts(&self.scope.context).await.map_err(|error| Error { kind: ErrorKind::Denied, ..error })
            }
            None => Err(self.scope.deny(&format!("reading the facts of {endpoint}"), egress::NO_SUCH_ENDPOINT).await),
        })
    }
}
