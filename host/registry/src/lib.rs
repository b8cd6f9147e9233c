//! Gets components from where they are kept, and ships them through OCI registries in the CNCF's Wasm layout.
//!
//! The [`Loader`] turns a provider's source (a bundled name, a file or an `oci://` reference) into a compiled
//! component. For a reference it asks the [`Resolver`], which pulls from the repository, verifies cosign signatures,
//! keeps the last good copy on disk and notices when a tag moves. [`push`] and [`pull`] are the commands of those names.

mod artifact;
mod cache;
mod cosign;
mod digest;
mod loader;
mod login;
mod repository;
mod resolver;
mod token;
mod transfer;

pub use loader::Loader;
pub use resolver::Resolver;
pub use transfer::{pull, push};
