//! Settings, the clock, logs, events, granted files and the cache.

use std::io;
use std::time::SystemTime;

use davit_model::{Error, ErrorKind, Pairs, Pipe, PodEntry, Result};
use wasmtime::component::Resource;

use super::wit::host::{Host, Level, Owner};
use super::{Guest, GuestPipe};
use crate::config::mebibytes;
use crate::script::pipe_of;
use crate::{egress, settings, validate};

const MAX_LOG_BYTES: usize = 2048;
const MAX_EVENT_BYTES: usize = 1024;

impl Guest {
    fn clock(&self) -> u64 {
        match &self.scope.context.script {
            Some(script) => script.now(),
            None => SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64),
        }
    }

    /// A pod that was refused, or is another node's, does not exist for the guest.
    fn own_pod(&self, uid: &str) -> Option<PodEntry> {
        self.scope.context.pods.as_ref()?.by_uid(uid).filter(|entry| entry.workload.is_some())
    }

    async fn granted_file(&mut self, path: &str) -> Result<Option<Pipe>> {
        if !self.scope.access.files.iter().any(|granted| granted == path) {
            return Err(self.scope.deny(&format!("reading the file {path}"), "it is not in grants.files").await);
        }
        self.room_for_pipe()?;
        if let Some(script) = &self.scope.context.script {
            return Ok(script.file(path).map(pipe_of));
        }
        match open_regular(&settings::expand_home(path)).await {
            Ok(file) => Ok(Some(egress::reading(file))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::new(ErrorKind::Denied, format!("cannot read {path}: {error}"))),
        }
    }
}

/// Opening a FIFO would block a thread for good.
async fn open_regular(path: &str) -> io::Result<tokio::fs::File> {
    if !tokio::fs::metadata(path).await?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    tokio::fs::File::open(path).await
}

impl Host for Guest {
    fn identity(&mut self) -> wasmtime::Result<Owner> {
        Ok(Owner { cluster: self.scope.context.cluster.clone(), node: self.scope.context.node.clone() })
    }

    fn settings(&mut self) -> wasmtime::Result<Pairs> {
        Ok(self.scope.settings.clone())
    }

    fn now(&mut self) -> wasmtime::Result<u64> {
        Ok(self.clock())
    }

    fn log(&mut self, level: Level, message: String) -> wasmtime::Result<()> {
        let scope = &self.scope;
        if let Some(script) = &scope.context.script {
            script.log(level, &validate::line(&message, MAX_LOG_BYTES));
        } else if level == Level::Debug && !tracing::enabled!(tracing::Level::DEBUG) {
            // Lines that nobody would see cost none of the rate.
        } else if scope.usage.logs.allow(scope.limits.logs_per_minute) {
            let (node, provider, line) =
                (&scope.context.node, &scope.provider, validate::line(&message, MAX_LOG_BYTES));
            match level {
                Level::Debug => tracing::debug!(node, provider, "{line}"),
                Level::Info => tracing::info!(node, provider, "{line}"),
                Level::Warning => tracing::warn!(node, provider, "{line}"),
                Level::Error => tracing::error!(node, provider, "{line}"),
            }
        } else {
            scope.meters.dropped("log");
        }
        Ok(())
    }

    fn pod_json(&mut self, uid: String) -> wasmtime::Result<Option<String>> {
        Ok(match &self.scope.context.script {
            Some(script) => script.pod_json(&uid),
            None => self.own_pod(&uid).map(|entry| serde_json::to_string(&entry.pod)).transpose()?,
        })
    }

    fn pod_event(
        &mut self,
        uid: String,
        container: Option<String>,
        warning: bool,
        reason: String,
        message: String,
    ) -> wasmtime::Result<()> {
        let scope = &self.scope;
        let reason = if validate::is_reason(&reason) { &reason } else { "Provider" };
        let message = validate::text(&message, MAX_EVENT_BYTES);
        if let Some(script) = &scope.context.script {
            script.event(&uid, container.as_deref(), warning, reason, &message);
        } else if let Some(pods) = &scope.context.pods
            && scope.usage.events.allow(scope.limits.events_per_minute)
        {
            pods.record_event(&uid, container.as_deref(), warning, reason, &message);
        } else {
            scope.meters.dropped("event");
        }
        Ok(())
    }

    async fn open_file(&mut self, path: String) -> wasmtime::Result<Result<Option<Resource<GuestPipe>>>> {
        Ok(match self.granted_file(&path).await {
            Ok(file) => Ok(file.map(|pipe| self.adopt(pipe.into())).transpose()?),
            Err(error) => Err(error),
        })
    }

    fn cache_get(&mut self, key: String) -> wasmtime::Result<Option<Vec<u8>>> {
        Ok(self.scope.cache.lock().get(&key, self.clock()))
    }

    fn cache_set(&mut self, key: String, value: Vec<u8>, lifetime_ms: u32) -> wasmtime::Result<()> {
        let now = self.clock();
        let expiry = now.saturating_add(u64::from(lifetime_ms) * 1_000_000);
        self.scope.cache.lock().set(key, value, now, expiry, mebibytes(self.scope.limits.cache_mib));
        Ok(())
    }
}
