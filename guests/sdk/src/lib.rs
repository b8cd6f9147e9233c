//! Everything needed to write a Davit provider in Rust.
//!
//! Implement [`Provider`] and a trait for each capability, then name them in [`export!`]. The comments in `wit/` are
//! the specification of every call and type.
//!
//! A provider also builds natively, so `cargo test` covers its pure code: [`host`] is then an in-memory stand-in
//! (see `testing`). HTTP and pipes exist only in the sandbox, where scenarios cover them.
//!
//! Later 0.1 releases only add to what is documented here. Hidden items serve the macros, and may change.

#[doc(hidden)]
pub mod bindings;
mod builders;
pub mod cache;
mod defaults;
mod error;
pub mod host;
pub mod http;
pub mod lines;
pub mod logs;
mod pipe;
pub mod relay;
mod settings;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
pub mod time;

/// Unlike the standard library's copy, this starts with the heap that `davit build` sets aside.
#[cfg(all(target_arch = "wasm32", feature = "allocator"))]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

pub use bindings::attach::Guest as Attach;
pub use bindings::containers::Guest as Containers;
pub use bindings::exec::Guest as Exec;
pub use bindings::io::{Interest, Pipe, wait};
pub use bindings::logs::Guest as Logs;
pub use bindings::node_groups::Guest as NodeGroups;
pub use bindings::port_forward::Guest as PortForward;
pub use bindings::provider::Guest as Provider;
pub use bindings::session::Terminal;
pub use bindings::stats::Guest as Stats;
pub use bindings::types::*;
pub use bindings::update::Guest as Update;
pub use bindings::watch::Guest as Watch;
pub use bindings::workloads::Guest as Workloads;
pub use builders::{amount, lookup, pairs, strings};
pub use settings::Settings;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Makes a type's trait implementations the component's exports, and has panics logged.
///
/// ```ignore
/// davit_sdk::export!(Podman: provider, workloads, logs);
/// ```
///
/// The names are `provider`, `workloads`, `containers`, `watch`, `update`, `logs`, `exec`, `attach`, `port_forward`,
/// `stats` and `node_groups`.
#[macro_export]
macro_rules! export {
    ($provider:ident: $($interface:ident),+ $(,)?) => {
        // Checked natively too, so that a missing implementation shows without a Wasm build.
        const _: () = {
            const fn implements<T: $($crate::bindings::$interface::Guest +)+>() {}
            implements::<$provider>();
        };

        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code)]
        const _: () = {
            $($crate::bindings::$interface::export!($provider with_types_in $crate::bindings::$interface);)+

            // The bindings run constructors before the first call into an instance.
            #[used]
            #[unsafe(link_section = ".init_array")]
            static LOG_PANICS: extern "C" fn() = $crate::host::log_panics;
        };
    };
}

/// A [`Description`] with this name and these settings, and the version and summary that `Cargo.toml` gives.
#[macro_export]
macro_rules! description {
    ($name:expr, $settings:expr $(,)?) => {
        $crate::Description {
            name: $name.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            summary: env!("CARGO_PKG_DESCRIPTION").into(),
            settings: $settings,
        }
    };
}

/// Puts a file of made-up replies into the component, for `davit translate`. A provider needs one only if it must read
/// an answer in order to go on; `docs/scenarios.md` has the format.
#[macro_export]
macro_rules! answers {
    ($path:literal) => {
        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code)]
        #[unsafe(link_section = "davit:answers")]
        static ANSWERS: [u8; include_bytes!($path).len()] = *include_bytes!($path);
    };
}
