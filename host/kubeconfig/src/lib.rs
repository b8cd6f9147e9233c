//! Loads kubeconfigs as kubectl does, and keeps a client signed in. client-go is the reference.
//!
//! A [`Source`] names the files. They are parsed (`schema`), merged (`source`) and resolved into a [`Config`]: a server,
//! the route to it, and a way to get a [`Credential`] for each request. [`follow`] loads a new `Config` whenever any of
//! its files changes, and a plug-in's credential is renewed when it expires or is rejected.
//!
//! A provider's `kubeconfig` credential uses just that. Davit's own requests go through a [`Client`], which adds the
//! connections, knows when it is signed out, never follows a changed file to another cluster, and passes every
//! response through `davit-lenient`.

mod client;
mod config;
mod connections;
mod credential;
mod exec;
mod gcp;
mod oidc;
mod renewal;
mod schema;
mod session;
mod source;
#[cfg(test)]
mod tests;

pub use client::Client;
pub use config::{Config, follow};
pub use credential::Credential;
pub use source::Source;
