//! One call into a fresh instance, under its limits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use davit_model::{Error, ErrorKind, text};
use wasmtime::component::Instance;
use wasmtime::{Engine, Store, Trap, UpdateDeadline};

use crate::Limits;
use crate::component::{Code, Placed};
use crate::config::mebibytes;
use crate::imports::Guest;
use crate::limits::{CpuMeter, Lane};
use crate::scope::Scope;

/// A node's health must not wait as long as a change may.
const CHECK_SECONDS: u32 = 20;
const MAX_HANDLES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Call {
    Describe,
    Configure,
    Check,
    Preflight,
    Create,
    Observe,
    List,
    Stop,
    Delete,
    FindImage,
    PullImage,
    Start,
    Signal,
    Watch,
    UpdateFiles,
    UpdateSpec,
    Logs,
    Exec,
    /// An exec for a probe or a hook.
    ExecProbe,
    Attach,
    PortForward,
    Stats,
    Groups,
    Grow,
    Remove,
    Template,
}

impl Call {
    /// As in the WIT.
    pub fn name(self) -> &'static str {
        match self {
            Self::Describe => "provider.describe",
            Self::Configure => "provider.configure",
            Self::Check => "provider.check",
            Self::Preflight => "preflight.run",
            Self::Create => "workloads.create",
            Self::Observe => "workloads.observe",
            Self::List => "workloads.list",
            Self::Stop => "workloads.stop",
            Self::Delete => "workloads.delete",
            Self::FindImage => "containers.find-image",
            Self::PullImage => "containers.pull-image",
            Self::Start => "containers.start",
            Self::Signal => "containers.signal",
            Self::Watch => "watch.run",
            Self::UpdateFiles => "update.files",
            Self::UpdateSpec => "update.spec",
            Self::Logs => "logs.read",
            Self::Exec | Self::ExecProbe => "exec.run",
            Self::Attach => "attach.run",
            Self::PortForward => "port-forward.run",
            Self::Stats => "stats.read",
            Self::Groups => "node-groups.list",
            Self::Grow => "node-groups.grow",
            Self::Remove => "node-groups.remove",
            Self::Template => "node-groups.template",
        }
    }

    /// None for calls that a node makes one at a time, which never queue.
    pub fn lane(self) -> Option<Lane> {
        match self {
            Self::Describe | Self::Configure | Self::Check | Self::Watch => None,
            Self::Observe | Self::List | Self::Stop | Self::Delete | Self::Signal | Self::Groups => Some(Lane::Vital),
            Self::PullImage => Some(Lane::Pull),
            Self::Logs | Self::Exec | Self::Attach | Self::PortForward => Some(Lane::Stream),
            Self::ExecProbe => Some(Lane::Probe),
            _ => Some(Lane::Routine),
        }
    }

    /// Lasts for as long as its reader wants.
    pub fn is_stream(self) -> bool {
        self == Self::Watch || matches!(self.lane(), Some(Lane::Stream | Lane::Probe))
    }

    /// Belongs to the holder of the node's Lease.
    pub fn is_fenced(self) -> bool {
        ["workloads.", "containers.", "update."].iter().any(|interface| self.name().starts_with(interface))
    }

    fn changes(self) -> bool {
        use Call::{Create, Delete, Exec, ExecProbe, Grow, Remove, Signal, Start, Stop, UpdateFiles, UpdateSpec};
        matches!(
            self,
            Create | Stop | Delete | Start | Signal | UpdateFiles | UpdateSpec | Exec | ExecProbe | Grow | Remove
        )
    }

    fn seconds(self, limits: &Limits) -> Option<u32> {
        match self {
            Self::Check => Some(limits.call_seconds.get().min(CHECK_SECONDS)),
            Self::PullImage => Some(limits.pull_seconds.get()),
            _ if self.is_stream() => None,
            _ => Some(limits.call_seconds.get()),
        }
    }
}

/// Why a call gave no usable answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("it does not export that interface")]
    NotExported,
    #[error("it computed for more than {0} ms (limits.cpu_ms)")]
    Cpu(u32),
    #[error("it did not answer within {0} s")]
    Timeout(u32),
    #[error("it needed more than {mebibytes} MiB of memory ({limit})")]
    Memory { mebibytes: u32, limit: &'static str },
    #[error("it overflowed its stack")]
    Stack,
    #[error("it trapped: {0}")]
    Trap(String),
    #[error("its answer makes no sense: {0}")]
    Nonsense(String),
}

impl Fault {
    fn label(&self) -> &'static str {
        match self {
            Self::NotExported => "not-exported",
            Self::Cpu(_) => "cpu",
            Self::Timeout(_) => "timeout",
            Self::Memory { .. } => "memory",
            Self::Stack => "stack",
            Self::Trap(_) => "trap",
            Self::Nonsense(_) => "nonsense",
        }
    }

    fn of(error: &wasmtime::Error) -> Self {
        if let Some(fault) = error.downcast_ref::<Self>() {
            return fault.clone();
        }
        tracing::debug!("a guest trapped: {error:?}");
        match error.downcast_ref::<Trap>() {
            Some(Trap::StackOverflow) => Self::Stack,
            Some(Trap::UnreachableCodeReached) => Self::Trap("it panicked or aborted".into()),
            _ => Self::Trap(text::line(&error.root_cause().to_string(), 300)),
        }
    }
}

/// Makes the function that `Scope::run` takes, from an interface, one of its functions and the arguments. It
/// converts the answer to the model's types.
macro_rules! export {
    ($interface:ident . $function:ident ($($argument:expr),*)) => {
        $crate::call::export!(|_guest| {}, $interface.$function($($argument),*))
    };
    (|$guest:ident| { $($prepare:tt)* }, $interface:ident . $function:ident ($($argument:expr),*)) => {
        move |mut store: wasmtime::Store<$crate::imports::Guest>,
              instance: wasmtime::component::Instance,
              code: std::sync::Arc<$crate::component::Code>| async move {
            let indices = code.$interface.as_ref().ok_or($crate::call::Fault::NotExported)?;
            let $guest = store.data_mut();
            $($prepare)*
            indices.load(&mut store, &instance)?.$function(&mut store, $($argument),*).await.map($crate::convert::Convert::convert)
        }
    };
}
pub(crate) use export;

impl Scope {
    pub async fn run<T, F>(
        self: &Arc<Self>,
        code: &Placed,
        call: Call,
        function: impl FnOnce(Store<Guest>, Instance, Arc<Code>) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = wasmtime::Result<T>>,
    {
        let started = Instant::now();
        let (code, _place) =
            code.for_call(&self.sandbox, call).await.map_err(|error| Fault::Trap(format!("{error:#}")))?;
        let cpu = Arc::new(CpuMeter::default());
        let mut store = self.store(code.linked.engine(), call, cpu.clone());
        let work = Box::pin(async move {
            let instance = code.linked.instantiate_async(&mut store).await?;
            function(store, instance, code).await
        });
        let metered = cpu.run(self, call, work);
        let finished = match call.seconds(&self.limits) {
            Some(seconds) => tokio::time::timeout(Duration::from_secs(seconds.into()), metered)
                .await
                .unwrap_or(Err(Fault::Timeout(seconds))),
            None => metered.await,
        };
        self.meters.used_cpu(cpu.total());
        if !call.is_stream() {
            self.meters.timed(call.name(), started.elapsed());
        }
        finished?.map_err(|error| Fault::of(&error))
    }

    fn store(self: &Arc<Self>, engine: &Engine, call: Call, cpu: Arc<CpuMeter>) -> Store<Guest> {
        let mut store = Store::new(engine, Guest::new(self.clone(), call, cpu));
        store.limiter(|guest| &mut guest.memory);
        store.set_hostcall_fuel(mebibytes(self.limits.response_mib));
        store.set_max_component_handles(MAX_HANDLES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
        store
    }

    /// Records a fault, and words it for the pod or Node that it concerns.
    pub fn blame(&self, call: Call, fault: &Fault) -> Error {
        let (provider, name) = (&self.provider, call.name());
        if *fault == Fault::NotExported {
            return Error::new(ErrorKind::Unsupported, format!("provider {provider} does not support {name}"));
        }
        self.meters.trapped(fault.label());
        if self.usage.faults.allow(self.limits.logs_per_minute) {
            tracing::warn!(node = self.context.node, provider, call = name, %fault, "the provider failed");
        }
        let kind = if call.changes() { ErrorKind::UnknownOutcome } else { ErrorKind::Unavailable };
        Error::new(kind, format!("provider {provider} failed in {name}: {fault}")).with_reason("ProviderFailed")
    }
}
