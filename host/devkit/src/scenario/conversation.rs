//! The backend's side of a stream.

use anyhow::{Context, Result, anyhow, bail, ensure};
use davit_backend::{Message, Pipe};
use serde_json::json;

use super::file::{Data, Turn};
use super::pattern;

pub async fn play_turns(turns: Vec<Turn>, pipe: Pipe) -> Result<()> {
    let mut backend = Backend { pipe, unread: Vec::new() };
    for (number, turn) in (1..).zip(turns) {
        backend.take(turn).await.with_context(|| format!("item {number} of its stream"))?;
    }
    Ok(())
}

struct Backend {
    pipe: Pipe,
    unread: Vec<u8>,
}

impl Backend {
    async fn take(&mut self, turn: Turn) -> Result<()> {
        match turn {
            Turn::Send(Data(data)) => self.send(Message::Data(data.into())).await,
            Turn::SendText(text) => self.send(Message::Text(text)).await,
            Turn::Break(reason) => self.send(Message::Failed(reason)).await,
            Turn::Hold => self.pipe.writer.closed().await,
            Turn::Expect(Data(expected)) => {
                while self.unread.len() < expected.len() && expected.starts_with(&self.unread) && self.read().await? {}
                let found: Vec<_> = self.unread.drain(..expected.len().min(self.unread.len())).collect();
                let show = |data: &[u8]| json!(data.escape_ascii().to_string());
                pattern::check("what the guest wrote", &show(&expected), &show(&found))?;
            }
            Turn::ExpectJson(expected) => {
                ensure!(!self.unread.is_empty() || self.read().await?, "the guest ended without writing {expected}");
                let message = std::mem::take(&mut self.unread);
                let found =
                    serde_json::from_slice(&message).unwrap_or_else(|_| json!(String::from_utf8_lossy(&message)));
                pattern::check("what the guest wrote", &expected, &found)?;
            }
            Turn::ExpectEnd => {
                while self.unread.is_empty() && self.read().await? {}
                if !self.unread.is_empty() {
                    bail!("the guest wrote \"{}\" where it should have ended", self.unread.escape_ascii());
                }
            }
        }
        Ok(())
    }

    /// A guest may stop reading whenever it has seen enough.
    async fn send(&self, message: Message) {
        let _ = self.pipe.writer.send(message).await;
    }

    /// False at the end.
    async fn read(&mut self) -> Result<bool> {
        let Some(message) = self.pipe.reader.recv().await else { return Ok(false) };
        self.unread.extend(message.into_bytes().map_err(|reason| anyhow!(reason))?);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn against(turns: &str, written: &[&'static str]) -> Result<()> {
        let (guest, backend) = Pipe::pair();
        for piece in written {
            guest.writer.send(Message::Data((*piece).into())).await.unwrap();
        }
        drop(guest);
        play_turns(serde_saphyr::from_str(turns).unwrap(), backend).await
    }

    #[tokio::test]
    async fn bytes_may_come_in_any_pieces_but_must_all_come() {
        let turns = "[{expect: abc}, {send: x}, {expect: d}, expect-end, hold]";
        against(turns, &["a", "bcd"]).await.unwrap();
        for (written, item) in [(&["ab"][..], 1), (&["abcx"], 3), (&["abcd", "e"], 4)] {
            assert_eq!(against(turns, written).await.unwrap_err().to_string(), format!("item {item} of its stream"));
        }
    }
}
