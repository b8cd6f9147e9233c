//! Compiling a component, and linking it to the host's imports.

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use davit_model::Capabilities;
use tokio::sync::{OnceCell, SemaphorePermit};
use wasmtime::Store;
use wasmtime::component::{Instance, InstancePre};

use crate::bindings::exported as wit;
use crate::call::Call;
use crate::code_cache::{CodeCache, Native};
use crate::imports::Guest;
use crate::runtimes::{Runtime, Runtimes};

const PACKAGE: &str = "davit:provider/";
const WIT_VERSION: &str = "0.1.0";

macro_rules! code {
    ($($interface:ident),*) => {
        /// A linked component, and where the interfaces that it exports are.
        pub(crate) struct Code {
            pub linked: InstancePre<Guest>,
            pub provider: Option<wit::provider::GuestIndices>,
            $(pub $interface: Option<wit::$interface::GuestIndices>,)*
        }

        impl Code {
            fn index(linked: InstancePre<Guest>) -> wasmtime::Result<Self> {
                let exports = |interface: &str| {
                    let name = format!("{PACKAGE}{}@{WIT_VERSION}", interface.replace('_', "-"));
                    linked.component().get_export_index(None, &name).is_some()
                };
                Ok(Self {
                    provider: Some(wit::provider::GuestIndices::new(&linked)?),
                    $($interface: exports(stringify!($interface))
                        .then(|| wit::$interface::GuestIndices::new(&linked))
                        .transpose()?,)*
                    linked,
                })
            }

            pub fn check_types(&self, store: &mut Store<Guest>, instance: &Instance) -> wasmtime::Result<()> {
                $(if let Some(indices) = &self.$interface {
                    indices.load(&mut *store, instance)?;
                })*
                Ok(())
            }

            fn capabilities(&self) -> Capabilities {
                Capabilities { $($interface: self.$interface.is_some()),* }
            }
        }
    };
}

code!(
    workloads,
    containers,
    watch,
    update,
    resize,
    users,
    logs,
    exec,
    attach,
    port_forward,
    dial,
    tunnel_relay,
    stats,
    io_stats,
    usage,
    images,
    node_groups,
    preflight,
    placement,
    volumes
);

/// A component's code in each runtime that it needs.
pub(crate) struct CompiledCode {
    runtimes: Arc<Runtimes>,
    /// In the pool if it fits there.
    first: Arc<Code>,
    pooled: bool,
    /// Made when a call first does not go to the pool.
    on_demand: OnceCell<Arc<Code>>,
}

impl CompiledCode {
    /// This blocks while it compiles.
    pub fn new(runtimes: Arc<Runtimes>, cache: Option<&CodeCache>, digest: &str, bytes: &[u8]) -> anyhow::Result<Self> {
        let native = compile(&runtimes.on_demand, cache, digest, bytes)?;
        let in_pool = runtimes.pooled.as_ref().and_then(|runtime| link(runtime, &native).ok());
        let pooled = in_pool.is_some();
        let first = in_pool.map_or_else(|| link(&runtimes.on_demand, &native), Ok)?;
        Ok(Self { runtimes, first, pooled, on_demand: OnceCell::new() })
    }

    pub fn capabilities(&self) -> Capabilities {
        self.first.capabilities()
    }

    /// The permit must be kept until the instance has been dropped.
    pub async fn for_call(&self, call: Call) -> anyhow::Result<(Arc<Code>, Option<SemaphorePermit<'_>>)> {
        if !self.pooled {
            return Ok((self.first.clone(), None));
        }
        // A stream would keep its permit for hours.
        if !call.is_stream()
            && let Some(permit) = self.runtimes.place_in_pool()
        {
            return Ok((self.first.clone(), Some(permit)));
        }
        let copy = || async {
            let (runtimes, first) = (self.runtimes.clone(), self.first.clone());
            let copy = move || link(&runtimes.on_demand, &Native::of(first.linked.component())?);
            tokio::task::spawn_blocking(copy).await?
        };
        Ok((self.on_demand.get_or_try_init(copy).await?.clone(), None))
    }
}

fn link(runtime: &Runtime, native: &Native) -> anyhow::Result<Arc<Code>> {
    let component = native.load(&runtime.engine)?;
    check_version(&component)?;
    let linked = runtime.linker()?.instantiate_pre(&component).map_err(|error| other_wit(&error))?;
    Code::index(linked).map(Arc::new).map_err(|error| other_wit(&error))
}

fn compile(runtime: &Runtime, cache: Option<&CodeCache>, digest: &str, bytes: &[u8]) -> anyhow::Result<Native> {
    if let Some(native) = cache.and_then(|cache| cache.load(digest)) {
        return Ok(native);
    }
    let native = Native::compile(&runtime.engine, bytes)
        .map_err(|error| anyhow!("it is truncated or damaged ({}); copy or build it again", error.root_cause()))?;
    if let Some(Err(error)) = cache.map(|cache| cache.store(digest, &native)) {
        tracing::info!(%error, "the compiled provider was not cached");
    }
    Ok(native)
}

/// Releases that differ only in the last number are compatible.
fn series(version: &str) -> Option<&str> {
    version.rsplit_once('.').map(|(series, _)| series)
}

fn check_version(component: &wasmtime::component::Component) -> anyhow::Result<()> {
    let (engine, shape) = (component.engine(), component.component_type());
    let exports: Vec<_> = shape.exports(engine).map(|(name, _)| name).collect();
    for name in exports.iter().copied().chain(shape.imports(engine).map(|(name, _)| name)) {
        let Some(interface) = name.strip_prefix(PACKAGE) else { continue };
        let version = interface.split_once('@').map_or("none", |(_, version)| version);
        ensure!(
            series(version) == series(WIT_VERSION),
            "it was built for WIT version {version} of davit:provider, and this Davit speaks {WIT_VERSION}; \
             rebuild it with this Davit's SDK"
        );
    }
    ensure!(
        exports.iter().any(|name| name.starts_with(&format!("{PACKAGE}provider@"))),
        "it does not export {PACKAGE}provider@{WIT_VERSION}, so it is truncated or is not a Davit provider"
    );
    Ok(())
}

pub(crate) fn other_wit(error: &wasmtime::Error) -> anyhow::Error {
    anyhow!("it does not fit WIT version {WIT_VERSION} of davit:provider ({error:#}); rebuild it with this Davit's SDK")
}
