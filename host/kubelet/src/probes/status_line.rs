//! Go's HTTP client takes a status line with extra spaces, such as `HTTP/1.1  200 OK`, and hyper does not.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

/// Passes a response on, with each run of spaces in its first line made into one.
pub(super) struct SingleSpaced<R> {
    response: R,
    /// None once the first line has ended.
    last_byte: Option<u8>,
}

impl<R> SingleSpaced<R> {
    pub fn new(response: R) -> Self {
        Self { response, last_byte: Some(0) }
    }

    fn keeps(&mut self, byte: u8) -> bool {
        let Some(last) = self.last_byte else { return true };
        self.last_byte = (byte != b'\n').then_some(byte);
        (last, byte) != (b' ', b' ')
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for SingleSpaced<R> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let start = out.filled().len();
        // Returning nothing would say that the response has ended, so a read of spaces alone is repeated.
        while out.filled().len() == start {
            ready!(Pin::new(&mut self.response).poll_read(context, out))?;
            if out.filled().len() == start || self.last_byte.is_none() {
                break;
            }
            let kept: Vec<_> = out.filled()[start..].iter().copied().filter(|byte| self.keeps(*byte)).collect();
            out.set_filled(start);
            out.put_slice(&kept);
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn only_the_first_line_changes_however_it_is_cut() {
        let response = b"HTTP/1.1   200  OK\r\nA:  b\r\n\r\n";
        for cut in 0..response.len() {
            let mut passed = String::new();
            let (first, second, rest) = (&response[..cut], &response[cut..=cut], &response[cut + 1..]);
            SingleSpaced::new(first.chain(second).chain(rest)).read_to_string(&mut passed).await.unwrap();
            assert_eq!(passed, "HTTP/1.1 200 OK\r\nA:  b\r\n\r\n");
        }
    }
}
