//! Makes every object that an API server sends readable.
//!
//! The API server stores some values that Rust's Kubernetes types refuse, and one such object, which any tenant can
//! make, would fail the whole list or watch that holds it. So the Kubernetes client passes each response through
//! [`repair`]. That cuts the body into JSON documents, and in each one `managed_fields` drops the managed fields and
//! `times` brings times into range.

mod managed_fields;
mod times;

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, TryStreamExt};
use http::Response;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame};

/// Repairs the objects in a response as its body arrives. A body that is not JSON, such as a log, is left as it is.
pub fn repair<B>(response: Response<B>) -> Response<UnsyncBoxBody<Bytes, B::Error>>
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Send,
{
    let content_type = response.headers().get(CONTENT_TYPE);
    if !content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/json")) {
        return response.map(BodyExt::boxed_unsync);
    }
    let (mut head, body) = response.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    let frames = documents(body.into_data_stream().boxed().fuse()).map_ok(repair_document).map_ok(Frame::data);
    Response::from_parts(head, StreamBody::new(frames).boxed_unsync())
}

/// The API server writes each object, list or watch event on one line.
fn documents<E>(chunks: impl Stream<Item = Result<Bytes, E>> + Unpin) -> impl Stream<Item = Result<Bytes, E>> {
    futures::stream::try_unfold((chunks, BytesMut::new()), |(mut chunks, mut unread)| async move {
        let mut searched = 0;
        let length = loop {
            if let Some(newline) = memchr::memchr(b'\n', &unread[searched..]) {
                break searched + newline + 1;
            }
            searched = unread.len();
            match chunks.try_next().await? {
                Some(chunk) => unread.extend_from_slice(&chunk),
                None if unread.is_empty() => return Ok(None),
                None => break unread.len(),
            }
        };
        let document = unread.split_to(length).freeze();
        if unread.is_empty() {
            // An idle watch must not hold on to room for the largest object that it has seen.
            unread = BytesMut::new();
        }
        Ok(Some((document, (chunks, unread))))
    })
}

fn repair_document(document: Bytes) -> Bytes {
    let trimmed = match managed_fields::remove(&document) {
        Cow::Owned(trimmed) => trimmed.into(),
        Cow::Borrowed(_) => document,
    };
    times::clamp(&trimmed).map_or(trimmed, Bytes::from)
}

#[cfg(test)]
mod tests;
