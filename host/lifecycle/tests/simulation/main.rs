//! The real life-cycle logic and the real worker loop, against a model API server and backend, on a clock of its own.
//!
//! `DAVIT_SCHEDULES` sets how many random schedules run, and `DAVIT_SEED` replays one with a trace.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod actions;
mod api;
mod backend;
mod chaos;
mod clock;
mod faults;
mod invariants;
mod ownership;
mod pods;
mod queueing;
mod resizing;
mod run;
mod stories;
mod sweep;
mod tunnel;
mod volumes;
mod worker;
mod world;
