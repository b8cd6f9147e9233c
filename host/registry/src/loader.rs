//! Reads and compiles each source once, however many nodes name it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use anyhow::{Result, anyhow};
use davit_backend::Backend;
use davit_config::{ProviderSpec, Source, files};
use davit_files::Stamp;
use davit_sandbox::{Budget, Component, Context, Grants, Provider, ProviderConfig, Sandbox};
use parking_lot::Mutex;

use crate::resolver::Resolver;

pub struct Loader {
    pub sandbox: Sandbox,
    pub resolver: Resolver,
    known: Mutex<HashMap<Source, Arc<tokio::sync::Mutex<Option<Loaded>>>>>,
}

/// What a source gave when its file last looked like `stamp`, or its reference stood for `manifest`.
struct Loaded {
    stamp: Stamp,
    manifest: Option<String>,
    trusted: bool,
    component: Result<Weak<Component>, String>,
}

impl Loader {
    pub fn new(cache_dir: Option<PathBuf>, budget: Budget) -> Result<Arc<Self>> {
        let cache_dir = cache_dir.or_else(files::cache_folder);
        let sandbox = Sandbox::new(cache_dir.clone(), budget)?;
        Ok(Arc::new(Self { sandbox, resolver: Resolver::new(cache_dir)?, known: Mutex::default() }))
    }

    /// The component as its file is now, and the configuration to run it with.
    pub async fn load(&self, spec: &ProviderSpec) -> Result<(Arc<Component>, ProviderConfig)> {
        let (component, trusted) = self.component(&spec.source).await?;
        let config = spec.config(component.description(), trusted);
        Ok((component, config))
    }

    /// Checks settings and grants, and uses no network. `--grant requested` is settled here, once, so that a
    /// component that is swapped in later gets no more than this one.
    pub async fn open(&self, spec: &mut ProviderSpec, context: Context) -> Result<Arc<Provider>> {
        let (component, mut config) = self.load(spec).await?;
        if spec.awaits_requested_grants() {
            spec.accept_requested_grants(&self.sandbox.inspect(&component, &config).await?.grants)?;
            config = spec.config(component.description(), config.trusted);
        }
        Provider::new(&self.sandbox, component, config, context).await
    }

    /// The lines that grant all that the component asks for, its pods' networks included. It is granted the rest for
    /// the one call in which it asks its backend for those.
    pub async fn grants_from_backend(&self, spec: &ProviderSpec) -> Result<String> {
        let (component, mut config) = self.load(spec).await?;
        let mut spec = spec.clone();
        spec.accept_requested_grants(&self.sandbox.inspect(&component, &config).await?.grants)?;
        config.grants = spec.grants().clone();
        let provider = Provider::new(&self.sandbox, component, config, Context::default()).await?;
        let health = provider.check().await.map_err(|error| anyhow!("the backend is not usable: {}", error.message))?;

        // A bundled component has been granted its networks, and any other has not.
        let mut pod_networks = provider.missing_pod_networks();
        for network in &health.pod_networks {
            pod_networks.push(network.parse()?);
        }
        Grants { pod_networks, ..spec.grants().clone() }.to_toml()
    }

    async fn component(&self, source: &Source) -> Result<(Arc<Component>, bool)> {
        let slot = self.known.lock().entry(source.clone()).or_default().clone();
        let mut known = slot.lock().await;
        let stamp = source.path().map(Stamp::of).unwrap_or_default();
        let pulled = match source.remote() {
            Some(remote) => Some(self.resolver.current(remote).await?),
            None => None,
        };
        let manifest = pulled.as_ref().map(|pulled| pulled.digest());
        if let Some(known) = known.as_ref().filter(|known| known.stamp == stamp && known.manifest == manifest) {
            let in_use = known.component.as_ref().map_err(|reason| anyhow!("{reason}"))?.upgrade();
            if let Some(component) = in_use {
                return Ok((component, known.trusted));
            }
        }
        let file = source.clone();
        let artifact = match &pulled {
            Some(pulled) => source.artifact(pulled.component.clone()),
            None => tokio::task::spawn_blocking(move || file.read()).await??,
        };
        let loaded = self.sandbox.load(&source.to_string(), artifact.bytes).await;
        let component = loaded.as_ref().map(Arc::downgrade).map_err(|error| format!("{error:#}"));
        if let Some((remote, pulled)) = source.remote().zip(pulled).filter(|_| loaded.is_ok()) {
            self.resolver.save_to_cache(remote, &pulled);
        }
        *known = Some(Loaded { stamp, manifest, trusted: artifact.trusted, component });
        Ok((loaded?, artifact.trusted))
    }
}
