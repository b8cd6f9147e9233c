//! Exec and attach.

use std::collections::HashMap;

use davit_backend::{Pipe, PipeReader, Terminal};
use http::{HeaderMap, Response};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use crate::channel::{Channel, Output, STREAM_CREATION_TIMEOUT};
use crate::handshake::{self, Protocol, Refusal, Transport};
use crate::spdy::session::{self, Stream};
use crate::{resize, websocket};

/// SPDY's `streamtype` values, in the order of the WebSocket's channel numbers.
const KINDS: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];

/// Which streams the client asked for.
#[derive(Debug, Clone, Copy, Default)]
pub struct Streams {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub tty: bool,
}

/// The exit code, or why there is none.
pub type Exit = Result<i32, String>;

type Channels = HashMap<&'static str, Channel>;

/// An exec or attach that has been agreed on, and awaits its connection.
#[derive(Debug)]
pub struct Command {
    protocol: Protocol,
    streams: Streams,
}

impl Command {
    pub fn negotiate(headers: &HeaderMap, mut streams: Streams) -> Result<(Self, Response<String>), Refusal> {
        // A terminal has one output.
        streams.stderr &= !streams.tty;
        if !(streams.stdin || streams.stdout || streams.stderr) {
            return Err(Refusal::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
        }
        let (protocol, response) = handshake::negotiate(headers, handshake::COMMAND)?;
        Ok((Self { protocol, streams }, response))
    }

    /// Calls `run` once the streams are open, and drops its future if the client leaves.
    pub async fn serve<F: Future<Output = Exit>>(
        self,
        io: impl AsyncRead + AsyncWrite + Unpin,
        run: impl FnOnce(Terminal) -> F,
    ) {
        if self.protocol.transport == Transport::Spdy {
            return session::serve(io, |opened| self.over_spdy(opened, run)).await;
        }
        websocket::serve(io, self.protocol, KINDS.len(), |channels| self.over_websocket(channels, run)).await;
    }

    fn wants(&self, kind: &str) -> bool {
        match kind {
            "stdin" => self.streams.stdin,
            "stdout" => self.streams.stdout,
            "stderr" => self.streams.stderr,
            "resize" => self.streams.tty && (self.protocol.version >= 3 || self.protocol.transport != Transport::Spdy),
            _ => kind == "error",
        }
    }

    async fn over_websocket<F: Future<Output = Exit>>(&self, all: Vec<Channel>, run: impl FnOnce(Terminal) -> F) {
        let channels: Channels = KINDS.into_iter().zip(all).filter(|(kind, _)| self.wants(kind)).collect();
        // Clients take this empty message to mean that the session is open.
        let lowest = KINDS[1..].iter().find_map(|kind| channels.get(kind));
        if let Some(channel) = lowest {
            channel.output.write("").await;
        }
        self.relay(channels, run).await;
    }

    async fn over_spdy<F: Future<Output = Exit>>(
        &self,
        mut opened: mpsc::Receiver<Stream>,
        run: impl FnOnce(Terminal) -> F,
    ) {
        let (mut channels, mut guards) = (Channels::new(), Vec::new());
        let expected = KINDS.into_iter().filter(|kind| self.wants(kind)).count();
        let gather = async {
            while channels.len() < expected {
                let stream = opened.recv().await?;
                match KINDS.into_iter().find(|kind| *kind == stream.header("streamtype")) {
                    Some(kind) if self.wants(kind) && !channels.contains_key(kind) => {
                        channels.insert(kind, stream.channel);
                        guards.push(stream.reset);
                    }
                    _ => stream.channel.output.close().await,
                }
            }
            Some(())
        };
        let complete = matches!(tokio::time::timeout(STREAM_CREATION_TIMEOUT, gather).await, Ok(Some(())));
        drop(opened);
        if complete {
            self.relay(channels, run).await;
        } else {
            self.relay(channels, |_| async { Err("timed out waiting for client to create streams".into()) }).await;
        }
    }

    async fn relay<F: Future<Output = Exit>>(&self, channels: Channels, run: impl FnOnce(Terminal) -> F) {
        // Input that nobody reads is dropped here, so that it cannot hold up the connection.
        let (mut inputs, outputs): (HashMap<_, _>, HashMap<_, _>) =
            channels.into_iter().map(|(kind, channel)| ((kind, channel.input), (kind, channel.output))).unzip();
        let (stdin, sizes) = (inputs.remove("stdin"), inputs.remove("resize"));
        drop(inputs);

        let (stdout, from_stdout) = outputs.contains_key("stdout").then(Pipe::one_way).unzip();
        let (stderr, from_stderr) = outputs.contains_key("stderr").then(Pipe::one_way).unzip();
        let (to_resize, resize) = sizes.is_some().then(Pipe::one_way).unzip();
        let resizing = async {
            if let Some((sizes, to_resize)) = sizes.zip(to_resize) {
                resize::relay(sizes, to_resize).await;
            }
            std::future::pending().await
        };
        let running = async {
            let (exit, stdout, stderr) = tokio::join!(
                run(Terminal { stdin, stdout, stderr, resize, tty: self.streams.tty }),
                copy(from_stdout, outputs.get("stdout")),
                copy(from_stderr, outputs.get("stderr")),
            );
            exit.and_then(|code| stdout.and(stderr).map(|()| code))
        };
        let exit: Exit = tokio::select! {
            biased;
            exit = resizing => exit,
            exit = running => exit,
        };

        if let Some((error, result)) = outputs.get("error").zip(result(exit, self.protocol.version)) {
            error.write(result).await;
        }
        for output in outputs.values() {
            output.close().await;
        }
    }
}

async fn copy(source: Option<PipeReader>, output: Option<&Output>) -> Result<(), String> {
    match source.zip(output) {
        Some((source, output)) => output.copy_from(source).await,
        None => Ok(()),
    }
}

/// What goes on the error stream. Before version 4, silence is success.
fn result(exit: Exit, version: u8) -> Option<String> {
    let status = match exit {
        Ok(0) if version < 4 => return None,
        Ok(0) => json!({"metadata": {}, "status": "Success"}),
        Ok(code) => json!({
            "metadata": {},
            "status": "Failure",
            "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: {code}"),
            // Clients parse the code as one byte.
            "details": {"causes": [{"reason": "ExitCode", "message": u8::try_from(code).unwrap_or(255).to_string()}]},
        }),
        Err(cause) => json!({
            "metadata": {},
            "status": "Failure",
            "reason": "InternalError",
            "code": 500,
            "message": format!("Internal error occurred: {cause}"),
            "details": {"causes": [{"message": cause}]},
        }),
    };
    if version < 4 { status["message"].as_str().map(str::to_owned) } else { Some(status.to_string()) }
}
