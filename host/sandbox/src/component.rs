//! Turning bytes into a compiled, linked and type-checked component.

use std::sync::{Arc, Weak};

use anyhow::{Context as _, anyhow, bail, ensure};
use bytes::Bytes;
use davit_model::{Capabilities, Description};
use sha2::{Digest, Sha256};
use tokio::sync::{OnceCell, SemaphorePermit};
use wasmtime::Store;
use wasmtime::component::{Instance, InstancePre};

use crate::bindings::exported as wit;
use crate::call::{Call, export};
use crate::code_cache::Native;
use crate::config::MIB;
use crate::engine::Process;
use crate::imports::Guest;
use crate::runtimes::Runtime;
use crate::scope::Scope;
use crate::{Sandbox, validate};

const PACKAGE: &str = "davit:provider/";
const WIT_VERSION: &str = "0.1.0";
const MAX_BYTES: usize = 256 * MIB;

/// Whoever holds the lock compiles, so that nodes which start together share the work.
pub(crate) type Slot = tokio::sync::Mutex<Weak<Component>>;

/// Its code is freed when the last provider and call have let go of it.
pub struct Component {
    digest: String,
    description: Description,
    pub(crate) code: Placed,
    _slot: Arc<Slot>,
}

impl Component {
    /// The SHA-256, in hex.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    pub fn capabilities(&self) -> Capabilities {
        self.code.first.capabilities()
    }
}

/// The SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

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

            fn check_types(&self, store: &mut Store<Guest>, instance: &Instance) -> wasmtime::Result<()> {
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

code!(workloads, containers, watch, update, logs, exec, attach, port_forward, stats, node_groups, preflight);

/// A component's code in each runtime that it needs.
pub(crate) struct Placed {
    /// In the pool if it fits there.
    first: Arc<Code>,
    pooled: bool,
    /// Made when a call first does not go to the pool.
    on_demand: OnceCell<Arc<Code>>,
}

impl Placed {
    /// The place must be held until the instance has been dropped.
    pub async fn for_call<'a>(
        &self,
        sandbox: &'a Sandbox,
        call: Call,
    ) -> anyhow::Result<(Arc<Code>, Option<SemaphorePermit<'a>>)> {
        // A stream would hold its place for hours.
        let place = (self.pooled && !call.is_stream()).then(|| sandbox.0.runtimes.place_in_pool()).flatten();
        if place.is_some() || !self.pooled {
            return Ok((self.first.clone(), place));
        }
        let copy = || async {
            let (process, first) = (sandbox.0.clone(), self.first.clone());
            let copy = move || link(&process.runtimes.on_demand, &Native::of(first.linked.component())?);
            tokio::task::spawn_blocking(copy).await?
        };
        Ok((self.on_demand.get_or_try_init(copy).await?.clone(), None))
    }
}

impl Sandbox {
    /// `source` names the component in errors. Equal bytes give the same component.
    pub async fn load(&self, source: &str, bytes: Bytes) -> anyhow::Result<Arc<Component>> {
        self.load_shared(bytes).await.with_context(|| format!("cannot load the component {source}"))
    }

    async fn load_shared(&self, bytes: Bytes) -> anyhow::Result<Arc<Component>> {
        check_header(&bytes)?;
        let hashed = bytes.clone();
        let digest = tokio::task::spawn_blocking(move || digest(&hashed)).await?;
        let slot = self.0.components.get(&digest);
        let mut loaded = slot.lock().await;
        if let Some(component) = loaded.upgrade() {
            return Ok(component);
        }
        let (process, key) = (self.0.clone(), digest.clone());
        let code = tokio::task::spawn_blocking(move || place(&process, &key, &bytes)).await??;
        let description = self.describe(&code).await?;
        let component = Arc::new(Component { digest, description, code, _slot: slot.clone() });
        *loaded = Arc::downgrade(&component);
        Ok(component)
    }

    async fn describe(&self, code: &Placed) -> anyhow::Result<Description> {
        let scope = Arc::new(Scope::bare(self));
        let described = scope.run(code, Call::Describe, |mut store, instance, code: Arc<Code>| async move {
            if let Err(mismatch) = code.check_types(&mut store, &instance) {
                return Ok(Err(other_wit(&mismatch)));
            }
            export!(provider.call_describe())(store, instance, code).await.map(Ok)
        });
        let description = described.await.context("it cannot describe itself")??;
        validate::description(&description).context("its description is not valid")?;
        Ok(description)
    }
}

fn check_header(bytes: &[u8]) -> anyhow::Result<()> {
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES / MIB);
    match bytes {
        [] => bail!("the file is empty; copy it again"),
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            bail!("it is a core WebAssembly module, not a component; make it one with `davit build`")
        }
        [0, b'a', b's', b'm', ..] => Ok(()),
        _ => bail!("it is not WebAssembly; name a provider's .wasm file"),
    }
}

fn place(process: &Process, digest: &str, bytes: &[u8]) -> anyhow::Result<Placed> {
    let native = compile(process, digest, bytes)?;
    let in_pool = process.runtimes.pooled.as_ref().and_then(|runtime| link(runtime, &native).ok());
    let pooled = in_pool.is_some();
    let first = in_pool.map_or_else(|| link(&process.runtimes.on_demand, &native), Ok)?;
    Ok(Placed { first, pooled, on_demand: OnceCell::new() })
}

fn link(runtime: &Runtime, native: &Native) -> anyhow::Result<Arc<Code>> {
    let component = native.load(&runtime.engine)?;
    check_version(&component)?;
    let linked = runtime.linker()?.instantiate_pre(&component).map_err(|error| other_wit(&error))?;
    Code::index(linked).map(Arc::new).map_err(|error| other_wit(&error))
}

fn compile(process: &Process, digest: &str, bytes: &[u8]) -> anyhow::Result<Native> {
    let cache = process.code_cache.as_ref();
    if let Some(native) = cache.and_then(|cache| cache.load(digest)) {
        return Ok(native);
    }
    let native = Native::compile(&process.runtimes.on_demand.engine, bytes)
        .map_err(|error| anyhow!("it is truncated or damaged ({}); copy or build it again", error.root_cause()))?;
    if let Some(Err(error)) = cache.map(|cache| cache.store(digest, &native)) {
        tracing::info!(%error, "the compiled provider was not cached");
    }
    Ok(native)
}

fn check_version(component: &wasmtime::component::Component) -> anyhow::Result<()> {
    let (engine, shape) = (component.engine(), component.component_type());
    let exports: Vec<_> = shape.exports(engine).map(|(name, _)| name).collect();
    for name in exports.iter().copied().chain(shape.imports(engine).map(|(name, _)| name)) {
        let Some(interface) = name.strip_prefix(PACKAGE) else { continue };
        let version = interface.split_once('@').map_or("none", |(_, version)| version);
        // Releases that differ only in the last number are compatible.
        ensure!(
            version.rsplit_once('.').map(|(series, _)| series)
                == WIT_VERSION.rsplit_once('.').map(|(series, _)| series),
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

fn other_wit(error: &wasmtime::Error) -> anyhow::Error {
    anyhow!("it does not fit WIT version {WIT_VERSION} of davit:provider ({error:#}); rebuild it with this Davit's SDK")
}
