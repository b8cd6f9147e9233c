//! Turning bytes into a component.

use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use bytes::Bytes;
use davit_model::Description;

use crate::call::Call;
use crate::code::{Code, CompiledCode, other_wit};
use crate::component::{Component, digest};
use crate::config::MIB;
use crate::engine::Sandbox;
use crate::instance::export;
use crate::scope::Scope;
use crate::validate;

const MAX_BYTES: usize = 256 * MIB;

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
        let compile = move || CompiledCode::new(process.runtimes.clone(), process.code_cache.as_ref(), &key, &bytes);
        let code = tokio::task::spawn_blocking(compile).await??;
        let description = self.describe(&code).await?;
        let component = Arc::new(Component::new(digest, description, code, slot.clone()));
        *loaded = Arc::downgrade(&component);
        Ok(component)
    }

    async fn describe(&self, code: &CompiledCode) -> anyhow::Result<Description> {
        let scope = Arc::new(Scope::bare(self.0.limits.clone()));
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
