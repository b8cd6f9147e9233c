//! Watches that outlast every error.

mod by_node;
mod selected;
mod shared;

pub(crate) use by_node::NodeWatches;
pub(crate) use selected::{select_name, states_of, watch, watch_one, watch_with};
pub(crate) use shared::NodeField;
