//! The host's side of `wit/imports.wit`, and the state of one call.

mod host;
mod http;
mod io;
mod network;
mod pods;
mod sink;
mod ssh;

use std::sync::Arc;

use davit_backend::Terminal;
use davit_model::LogChunk;
use tokio::sync::mpsc;
use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::bindings::{Everything, wit};
use crate::call::Call;
use crate::limits::{CallMemory, CpuMeter};
use crate::pipe::GuestPipe;
use crate::scope::Scope;

const MAX_RESOURCES: usize = 4096;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// What an import returns. The outer error traps the guest, and the inner one is for the guest to handle.
type Answer<T> = wasmtime::Result<Result<T, wit::types::Error>>;

pub(crate) fn linker(engine: &Engine) -> wasmtime::Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    Everything::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
    Ok(linker)
}

pub(crate) struct Guest {
    scope: Arc<Scope>,
    call: Call,
    cpu: Arc<CpuMeter>,
    pub memory: CallMemory,
    table: ResourceTable,
    /// Made on first use: the SDK's guests never need it.
    wasi: Option<Box<WasiCtx>>,
    open_pipes: u32,
    /// Where `wait` starts to look, so that ready pipes take turns.
    next_turn: usize,
    pub log_reader: Option<mpsc::Sender<Vec<LogChunk>>>,
    pub change_reader: Option<mpsc::Sender<Vec<String>>>,
    /// Whether the watch has said that its stream is open.
    watching: bool,
}

impl Guest {
    pub fn new(scope: Arc<Scope>, call: Call, cpu: Arc<CpuMeter>) -> Self {
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_RESOURCES);
        Self {
            memory: scope.call_memory(),
            scope,
            call,
            cpu,
            table,
            wasi: None,
            open_pipes: 0,
            next_turn: 0,
            log_reader: None,
            change_reader: None,
            watching: false,
        }
    }

    pub fn adopt_terminal(&mut self, terminal: Terminal) -> wasmtime::Result<wit::session::Terminal> {
        Ok(wit::session::Terminal {
            stdin: terminal.stdin.map(|reader| self.adopt(GuestPipe::new(Some(reader), None))).transpose()?,
            stdout: terminal.stdout.map(|writer| self.adopt(GuestPipe::new(None, Some(writer)))).transpose()?,
            stderr: terminal.stderr.map(|writer| self.adopt(GuestPipe::new(None, Some(writer)))).transpose()?,
            resize: terminal.resize.map(|reader| self.adopt(GuestPipe::new(Some(reader), None))).transpose()?,
            tty: terminal.tty,
        })
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let ctx = self.wasi.get_or_insert_with(|| {
            let mut nothing = WasiCtx::builder();
            nothing.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(MAX_RANDOM_BYTES);
            Box::new(nothing.build())
        });
        WasiCtxView { ctx, table: &mut self.table }
    }
}

impl wit::types::Host for Guest {}
impl wit::session::Host for Guest {}
