//! Reads the operator's files, and notices when they change.
//!
//! A [`Stamp`] differs whenever a file's content may. It is the one way in which Davit sees a change, and unlike
//! inotify it sees through symbolic links that are swapped anywhere along the path, as in a mounted Secret, and works
//! on network file systems. [`Reloading`] is a value that compares stamps when it is used. [`Watch`] wakes a task.

mod paths;
mod read;
mod reloading;
mod stamp;
mod watch;

pub use paths::{expand_home, rebase};
pub use read::{read, read_text};
pub use reloading::{Reloading, Sources};
pub use stamp::Stamp;
pub use watch::Watch;
