//! `davit test`: a real component in the real sandbox, against scripted exchanges and a fake clock.

mod call;
mod conversation;
mod file;
mod pattern;
mod play;
mod record;
mod scripted;
mod shorthand;
mod ssh;

pub use file::{Scenario, load};
pub use play::play;
pub use record::record_to_file;
