//! The code generated from the WIT.
//!
//! Each exported interface has a world of its own. A component's type is the union of the worlds whose export macros
//! it invokes, so it claims only the capabilities that it has.
#![allow(unsafe_code, clippy::all)]

pub mod values {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package davit:sdk; world values { import davit:provider/types@0.1.0; }",
        world: "davit:sdk/values",
        additional_derives: [PartialEq],
        generate_unused_types: true,
        generate_all,
    });
}

pub mod imports {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "davit:provider/imports",
        with: { "davit:provider/types@0.1.0": crate::bindings::types },
        generate_unused_types: true,
    });
}

pub use imports::davit::provider::{host, http, io, network, pods, session, sink, ssh};
pub use values::davit::provider::types;

macro_rules! capability {
    ($module:ident, $world:tt, { $($import:tt: $generated:ident),* }) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "../../wit",
                inline: $world,
                with: { "davit:provider/types@0.1.0": crate::bindings::types, $($import: crate::bindings::$generated),* },
                pub_export_macro: true,
            });
            pub use self::exports::davit::provider::$module::Guest;
        }
    };
}

capability!(provider, "package davit:sdk; world provider { export davit:provider/provider@0.1.0; }", {});
capability!(preflight, "package davit:sdk; world preflight { export davit:provider/preflight@0.1.0; }", {});
capability!(placement, "package davit:sdk; world placement { export davit:provider/placement@0.1.0; }", {});
capability!(workloads, "package davit:sdk; world workloads { export davit:provider/workloads@0.1.0; }", {});
capability!(containers, "package davit:sdk; world containers { export davit:provider/containers@0.1.0; }", {});
capability!(watch, "package davit:sdk; world watch { export davit:provider/watch@0.1.0; }", {});
capability!(update, "package davit:sdk; world update { export davit:provider/update@0.1.0; }", {});
capability!(resize, "package davit:sdk; world resize { export davit:provider/resize@0.1.0; }", {});
capability!(users, "package davit:sdk; world users { export davit:provider/users@0.1.0; }", {});
capability!(logs, "package davit:sdk; world logs { export davit:provider/logs@0.1.0; }", {});
capability!(exec, "package davit:sdk; world exec { export davit:provider/exec@0.1.0; }", { "davit:provider/io@0.1.0": io, "davit:provider/session@0.1.0": session });
capability!(attach, "package davit:sdk; world attach { export davit:provider/attach@0.1.0; }", { "davit:provider/io@0.1.0": io, "davit:provider/session@0.1.0": session });
capability!(port_forward, "package davit:sdk; world port-forward { export davit:provider/port-forward@0.1.0; }", { "davit:provider/io@0.1.0": io });
capability!(dial, "package davit:sdk; world dial { export davit:provider/dial@0.1.0; }", { "davit:provider/io@0.1.0": io });
capability!(tunnel_relay, "package davit:sdk; world tunnel-relay { export davit:provider/tunnel-relay@0.1.0; }", { "davit:provider/io@0.1.0": io });
capability!(stats, "package davit:sdk; world stats { export davit:provider/stats@0.1.0; }", {});
capability!(io_stats, "package davit:sdk; world io-stats { export davit:provider/io-stats@0.1.0; }", {});
capability!(usage, "package davit:sdk; world usage { export davit:provider/usage@0.1.0; }", {});
capability!(images, "package davit:sdk; world images { export davit:provider/images@0.1.0; }", {});
capability!(volumes, "package davit:sdk; world volumes { export davit:provider/volumes@0.1.0; }", {});
capability!(node_groups, "package davit:sdk; world node-groups { export davit:provider/node-groups@0.1.0; }", {});
