//! A file for each command: its arguments and its output.

pub mod autoscaler;
pub mod build;
pub mod check;
pub mod inspect;
pub mod new;
pub mod providers;
pub mod pull;
pub mod push;
pub mod run;
pub mod status;
pub mod submit;
pub mod test;
pub mod translate;
