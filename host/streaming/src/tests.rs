//! Sessions over an in-memory connection. The end-to-end tests bring real clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::{Bytes, BytesMut};
use davit_backend::{Message, Terminal};
use http::HeaderMap;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::oneshot;

use crate::spdy::{Decoder, Encoder, Frame};
use crate::{Command, PortForward, Streams};

fn upgrade(protocol: &'static str) -> HeaderMap {
    let headers = [("connection", "Upgrade"), ("upgrade", "SPDY/3.1"), ("x-stream-protocol-version", protocol)];
    headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

struct Client {
    io: DuplexStream,
    encoder: Encoder,
    decoder: Decoder,
    buffer: BytesMut,
}

impl Client {
    fn new() -> (Self, DuplexStream) {
        let (io, server) = tokio::io::duplex(4096);
        (Self { io, encoder: Encoder::new().unwrap(), decoder: Decoder::default(), buffer: BytesMut::new() }, server)
    }

    async fn send(&mut self, frame: Frame) {
        let mut wire = Vec::new();
        self.encoder.encode(&frame, &mut wire).unwrap();
        self.io.write_all(&wire).await.unwrap();
    }

    async fn next(&mut self) -> Frame {
        loop {
            match self.decoder.decode(&mut self.buffer).unwrap() {
                Some(Frame::Ping { id: 2 }) => {}
                Some(frame) => return frame,
                None => assert_ne!(self.io.read_buf(&mut self.buffer).await.unwrap(), 0),
            }
        }
    }

    async fn open(&mut self, stream: u32, headers: &[(&str, &str)]) {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        self.send(Frame::SynStream { stream, headers, fin: false }).await;
        assert_eq!(self.next().await, Frame::SynReply { stream });
    }

    /// All that arrives, on any stream, until this one ends.
    async fn read_until_end_of(&mut self, wanted: u32) -> String {
        let mut text = Vec::new();
        loop {
            if let Frame::Data { stream, data, fin } = self.next().await {
                text.extend_from_slice(&data);
                if fin && stream == wanted {
                    return String::from_utf8(text).unwrap();
                }
            }
        }
    }
}

async fn exec<F>(protocol: &'static str, run: impl FnOnce(Terminal) -> F + Send + 'static) -> Client
where
    F: Future<Output = crate::Exit> + Send + 'static,
{
    let streams = Streams { stdin: true, stdout: true, ..Streams::default() };
    let (command, _) = Command::negotiate(&upgrade(protocol), streams).unwrap();
    let (mut client, server) = Client::new();
    tokio::spawn(command.serve(server, run));
    for (stream, kind) in [(1, "error"), (3, "stdin"), (5, "stdout")] {
        client.open(stream, &[("streamtype", kind)]).await;
    }
    client
}

#[tokio::test]
async fn old_protocols_get_the_failure_as_text_after_the_output() {
    let mut client = exec("v2.channel.k8s.io", |terminal| async move {
        let (mut stdin, stdout) = (terminal.stdin.unwrap(), terminal.stdout.unwrap());
        while let Some(message) = stdin.recv().await {
            stdout.send(message).await.unwrap();
        }
        Ok(3)
    })
    .await;
    client.send(Frame::Ping { id: 7 }).await;
    assert_eq!(client.next().await, Frame::Ping { id: 7 });
    client.send(Frame::Data { stream: 3, data: "echo; ".into(), fin: true }).await;
    assert_eq!(client.read_until_end_of(1).await, "echo; command terminated with non-zero exit code: 3");
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_up_the_command_and_leaving_cancels_it() {
    let written = Arc::new(AtomicUsize::new(0));
    let (alive, cancelled) = oneshot::channel::<()>();
    let counter = written.clone();
    let client = exec("v4.channel.k8s.io", |terminal| async move {
        let (_alive, stdout) = (alive, terminal.stdout.unwrap());
        loop {
            let _ = stdout.send(Message::Data(Bytes::from(vec![0; 64 << 10]))).await;
            counter.fetch_add(1, Ordering::Relaxed);
        }
    })
    .await;
    for _ in 0..1000 {
        tokio::task::yield_now().await;
    }
    assert!((1..32).contains(&written.load(Ordering::Relaxed)));
    drop(client);
    assert!(cancelled.await.is_err());
}

#[tokio::test]
async fn a_reset_ends_one_forwarded_connection_and_the_next_is_served() {
    let (forward, _) = PortForward::negotiate(&upgrade("portforward.k8s.io"), [].into_iter()).unwrap();
    let (mut client, server) = Client::new();
    tokio::spawn(forward.serve(server, |port, pipe| async move {
        let _open = pipe;
        if port == 80 { std::future::pending().await } else { Err(format!("nothing on {port}")) }
    }));
    client.open(1, &[("streamtype", "error"), ("port", "80"), ("requestid", "0")]).await;
    client.open(3, &[("streamtype", "data"), ("port", "80"), ("requestid", "0")]).await;
    client.send(Frame::Reset { stream: 3, status: 5 }).await;
    assert_eq!(client.read_until_end_of(1).await, "");
    client.open(5, &[("streamtype", "error"), ("port", "81")]).await;
    client.open(7, &[("streamtype", "data"), ("port", "81")]).await;
    assert_eq!(client.read_until_end_of(5).await, "nothing on 81");
}
