//! Turns a client's run of JSON objects into the provider's four-byte sizes.

use bytes::Bytes;
use davit_backend::{Message, PipeReader, PipeWriter};

/// One size is about 30 bytes.
const MAX_UNPARSED: usize = 4096;

#[derive(serde::Deserialize)]
struct Size {
    #[serde(default, alias = "Width")]
    width: u16,
    #[serde(default, alias = "Height")]
    height: u16,
}

/// Only the newest size waits, so a provider that ignores sizes never holds up the connection.
pub(crate) async fn relay(mut input: PipeReader, sizes: PipeWriter) {
    let (mut unparsed, mut newest, mut open) = (Vec::new(), None::<Size>, true);
    loop {
        tokio::select! {
            biased;
            permit = sizes.reserve(), if newest.is_some() => {
                let (Ok(permit), Some(size)) = (permit, newest.take()) else { return };
                permit.send(Message::Data(Bytes::from([size.width.to_be_bytes(), size.height.to_be_bytes()].concat())));
            }
            message = input.recv(), if open => {
                let Some(Ok(data)) = message.map(Message::into_bytes) else {
                    open = false;
                    continue;
                };
                unparsed.extend_from_slice(&data);
                let mut objects = serde_json::Deserializer::from_slice(&unparsed).into_iter();
                newest = objects.by_ref().map_while(Result::ok).last().or(newest);
                let parsed = objects.byte_offset();
                unparsed.drain(..parsed);
                if unparsed.len() > MAX_UNPARSED {
                    return;
                }
            }
            else => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use davit_backend::Pipe;

    use super::*;

    #[tokio::test]
    async fn the_last_size_arrives_though_nobody_read_the_others() {
        let ((client, input), (sizes, mut provider)) = (Pipe::one_way(), Pipe::one_way());
        tokio::spawn(relay(input, sizes));
        let text: String = (1..=300).map(|width| format!("{{\"Width\":{width},\"Height\":24}}\n")).collect();
        for piece in text.as_bytes().chunks(7) {
            client.send(Message::Data(Bytes::copy_from_slice(piece))).await.unwrap();
        }
        drop(client);
        let mut last = None;
        while let Some(message) = provider.recv().await {
            last = Some(message);
        }
        assert_eq!(last, Some(Message::Data(Bytes::from_static(&[1, 44, 0, 24]))));
    }
}
