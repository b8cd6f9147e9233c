//! The types and traits that the host's parts share.
//!
//! Values that cross the sandbox are generated from `wit/types.wit`, whose comments are their specification.

mod backend;
mod error;
mod network;
mod pipe;
mod pods;

pub use backend::{Backend, Capabilities, NodeGroups, ProviderInfo, Terminal};
pub use error::Result;
pub use generated::davit::provider::types::*;
pub use network::{DialError, PodNetwork};
pub use pipe::{Message, Pipe, PipeReader, PipeWriter};
pub use pods::{PodDirectory, PodEntry};

/// The generated interface module, for `bindgen!`'s `with` option.
pub use generated::davit::provider::types as wit_types;

mod generated {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "package davit:model; world model { import davit:provider/types@0.1.0; }",
        world: "davit:model/model",
        additional_derives: [Clone, PartialEq, serde::Serialize, serde::Deserialize],
    });
}
