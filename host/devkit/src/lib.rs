//! The tools for a provider's author. None of them needs a cluster.
//!
//! [`new_project`] starts a provider and [`build`] compiles it. The other three run the real component in the real
//! sandbox: [`translate`] against a backend that accepts everything, [`scenario`] against scripted exchanges, and
//! [`contract`] against its real backend. Pods come from `manifests`, every made-up backend is a `fake::FakeBackend`,
//! and `redact` keeps secrets out of the results.

mod build;
pub mod contract;
mod defaults;
mod fake;
mod manifests;
mod new;
mod redact;
pub mod scenario;
mod streams;
mod translate;

pub use build::build;
pub use new::new_project;
pub use translate::{Translation, translate};
