//! A response's body.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};

/// One of the slots for an HTTP/2 connection's streams. The connection counts the clones that are out.
pub(crate) type StreamSlot = Arc<()>;

pub struct Body {
    incoming: Incoming,
    _slot: Option<StreamSlot>,
}

impl Body {
    pub(crate) fn new(incoming: Incoming, slot: Option<StreamSlot>) -> Self {
        Self { incoming, _slot: slot }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.incoming).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
