//! Turns what the operator wrote into checked values. It starts nothing.
//!
//! [`RunArgs`] holds the flags of `davit run`. [`RunArgs::load`] combines them with the configuration file, or with
//! virtual-kubelet's environment and files, into a [`Config`]: a [`NodeSpec`] for each node and an [`AutoscalerSpec`]
//! for each autoscaler. Each of those has a [`ProviderSpec`], whose [`Source`] says where the component comes from.

mod allowances;
mod args;
mod autoscaler;
pub mod bundled;
pub mod cluster;
mod document;
mod file;
pub mod files;
mod node;
mod node_options;
mod provider;
mod remote;
mod source;
pub mod text;
mod values;
mod virtual_kubelet;

pub use allowances::Allowance;
pub use args::RunArgs;
pub use autoscaler::AutoscalerSpec;
pub use file::{Config, ProcessConfig};
pub use node::{NodeSpec, namespace_label};
pub use provider::{ProviderFlags, ProviderSpec, is_called};
pub use remote::Remote;
pub use source::{MAX_COMPONENT_MIB, Source};
pub use values::{Address, is_counted_in_bytes};
