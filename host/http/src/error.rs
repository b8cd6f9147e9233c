//! Why a request got no answer.

use std::error::Error as StdError;

pub type BoxError = Box<dyn StdError + Send + Sync>;

/// Its text is the innermost cause, and never holds the request's URL.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was sent.
    #[error("{}", root_cause(&**.0))]
    Connect(BoxError),
    /// The server may have acted on the request.
    #[error("{}", root_cause(&**.0))]
    Exchange(BoxError),
}

impl Error {
    /// The first cause of this type, at any depth.
    pub fn find<T: StdError + 'static>(&self) -> Option<&T> {
        let (Self::Connect(cause) | Self::Exchange(cause)) = self;
        causes(&**cause).find_map(|cause| cause.downcast_ref())
    }
}

fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<std::io::Error>() {
        // An I/O error's `source` skips the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as &(dyn StdError + 'static)),
        None => error.source(),
    })
}

/// The innermost cause, which is the one that tells a person something.
pub fn root_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
