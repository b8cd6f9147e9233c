//! The macros that turn a crate into a component.

/// Makes a type's trait implementations the component's exports, and has panics logged.
///
/// ```ignore
/// davit_sdk::export!(Podman: provider, workloads, logs);
/// ```
///
/// The names are `provider`, `workloads`, `containers`, `watch`, `update`, `resize`, `users`, `logs`, `exec`,
/// `attach`, `port_forward`, `dial`, `stats`, `io_stats`, `usage`, `images`, `volumes`, `node_groups`, `preflight`,
/// `placement` and `tunnel_relay`.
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

/// A [`Description`](crate::Description) with this name and these settings, and the version and summary that
/// `Cargo.toml` gives.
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
