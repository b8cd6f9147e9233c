//! The code that Wasmtime generates from `wit/`. Its types stay at the sandbox's edge: see `convert`.

pub use self::davit::provider as wit;
pub(crate) use self::exports::davit::provider as exported;

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "davit:provider/everything",
    imports: {
        "davit:provider/io.[method]pipe.read": async | trappable,
        "davit:provider/io.[method]pipe.write": async | trappable,
        "davit:provider/io.[method]pipe.write-text": async | trappable,
        "davit:provider/io.wait": async | trappable,
        "davit:provider/http": async | trappable,
        "davit:provider/ssh": async | trappable,
        "davit:provider/host.open-file": async | trappable,
        "davit:provider/sink": async | trappable,
        default: trappable,
    },
    exports: { default: async },
    with: {
        "davit:provider/io.pipe": crate::pipe::GuestPipe,
        "davit:provider/ssh.process": davit_ssh::Ending,
    },
});
