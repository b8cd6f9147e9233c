//! `davit test`: a real component in the real sandbox, against scripted exchanges and a fake clock.

mod call;
mod conversation;
mod file;
mod pattern;
mod play;
mod prune;
mod record;
mod scripted;
mod session;
mod shorthand;
mod ssh;

pub use file::{Scenario, load};
pub use play::play;
pub use record::record_to_file;
pub(crate) use session::Session;
