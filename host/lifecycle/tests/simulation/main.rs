//! The real life-cycle logic against a model API server and backend, on a clock of its own.
//!
//! `DAVIT_SCHEDULES` sets how many random schedules run, and `DAVIT_SEED` replays one with a trace.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod api;
mod backend;
mod chaos;
mod replica;
mod stories;
mod world;
