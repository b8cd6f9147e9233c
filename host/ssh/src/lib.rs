//! Runs commands and moves files over one SSH connection. It knows nothing of grants or Wasm.
//!
//! A [`Client`] is made from [`Settings`], and performs [`Action`]s. It connects when first used (`link`): it
//! checks the host's key (`known_hosts`), signs in (`identity`), and stays away after a failure (`holdoff`). With a
//! control socket it borrows OpenSSH's connection instead (`control`). Each action waits for one of the connection's
//! sessions (`slots`), and becomes a [`Process`] that a task keeps fed (`session`).

mod action;
mod channel;
mod client;
mod connection;
mod control;
mod destination;
mod holdoff;
mod identity;
mod known_hosts;
mod link;
mod process;
mod quote;
mod session;
mod settings;
mod sftp;
mod slots;

pub use action::Action;
pub use client::Client;
pub use destination::Destination;
pub use process::{Ending, Exit, Output, Process};
pub use quote::readable;
pub use settings::{AddressFilter, Keys, Route, Settings};
