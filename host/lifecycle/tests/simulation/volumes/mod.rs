//! The real agenda and steps for volumes, against a model of Kubernetes' volume controller, its users and a backend.
//!
//! A schedule interleaves them one request at a time, with watches that lag, requests that fail, swaps and crashes.

mod cluster;
mod host;
mod process;
mod schedules;
mod stories;
