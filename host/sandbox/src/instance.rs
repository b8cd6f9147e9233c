//! One call into a fresh instance, under its limits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmtime::component::Instance;
use wasmtime::{Engine, Store, UpdateDeadline};

use crate::call::Call;
use crate::code::{Code, CompiledCode};
use crate::config::mebibytes;
use crate::fault::Fault;
use crate::imports::Guest;
use crate::limits::{CpuLimits, CpuMeter};
use crate::scope::Scope;

const MAX_HANDLES: usize = 4096;
/// For a call's other arguments, such as the words of a command whose input is as large as a value may be.
const ROOM_BESIDE_VALUE: usize = 128 << 10;

/// Makes the function that `Scope::run` takes, from an interface, one of its functions and the arguments. It
/// converts the answer to the model's types.
macro_rules! export {
    ($interface:ident . $function:ident ($($argument:expr),*)) => {
        $crate::instance::export!(|_guest| {}, $interface.$function($($argument),*))
    };
    (|$guest:ident| { $($prepare:tt)* }, $interface:ident . $function:ident ($($argument:expr),*)) => {
        move |mut store: wasmtime::Store<$crate::imports::Guest>,
              instance: wasmtime::component::Instance,
              code: std::sync::Arc<$crate::code::Code>| async move {
            let indices = code.$interface.as_ref().ok_or($crate::fault::Fault::NotExported)?;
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
        code: &CompiledCode,
        call: Call,
        function: impl FnOnce(Store<Guest>, Instance, Arc<Code>) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = wasmtime::Result<T>>,
    {
        let started = Instant::now();
        let (code, _pool_permit) = code.for_call(call).await.map_err(|error| Fault::Trap(format!("{error:#}")))?;
        let cpu = Arc::new(CpuMeter::default());
        let mut store = self.store(code.linked.engine(), call, cpu.clone());
        let work = Box::pin(async move {
            let instance = code.linked.instantiate_async(&mut store).await?;
            function(store, instance, code).await
        });
        let cpu_limits = CpuLimits {
            limits: &self.limits,
            ticker: &self.process.ticker,
            pacer: &self.usage.cpu,
            is_stream: call.is_stream(),
        };
        let metered = cpu.run(cpu_limits, work);
        let finished = match call.timeout_seconds(&self.limits) {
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
        store.set_hostcall_fuel(mebibytes(self.limits.response_mib).saturating_add(ROOM_BESIDE_VALUE));
        store.set_max_component_handles(MAX_HANDLES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
        store
    }
}
