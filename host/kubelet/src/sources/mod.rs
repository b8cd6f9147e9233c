//! What env and volumes are made from: ConfigMaps, Secrets, claims, Services and tokens.

mod budget;
mod claims;
mod following;
pub(crate) mod objects;
mod services;
mod tokens;

pub(crate) use claims::ClaimReader;
pub(crate) use objects::{Listener, Object, ObjectState, Objects, Subscription};
pub(crate) use services::Services;
pub(crate) use tokens::Tokens;
