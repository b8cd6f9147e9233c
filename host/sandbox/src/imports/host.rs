//! Settings, the clock, logs, events, granted files, and what is kept between calls.

use std::io;
use std::time::Duration;

use davit_backend::Pipe;
use davit_model::{Error, ErrorKind, Pairs, Result, text};
use wasmtime::component::Resource;

use super::{Answer, Guest};
use crate::bindings::wit::host::{Host, Level, Owner};
use crate::call::Call;
use crate::config::mebibytes;
use crate::convert::Convert;
use crate::pipe::GuestPipe;
use crate::validate;

const MAX_LOG_BYTES: usize = 2048;
const MAX_EVENT_BYTES: usize = 1024;
const KEPT_PIPE_LIFETIME: Duration = Duration::from_secs(300);

impl Guest {
    async fn granted_file(&mut self, path: &str) -> Result<Option<Pipe>> {
        if !self.scope.access.files.iter().any(|granted| granted == path) {
            return Err(self.scope.deny(&format!("reading the file {path}"), "it is not in grants.files").await);
        }
        self.room_for_pipe()?;
        match self.scope.environment.open_file(path).await {
            Ok(pipe) => Ok(Some(pipe)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::new(ErrorKind::Denied, format!("cannot read {path}: {error}"))),
        }
    }
}

impl Host for Guest {
    fn identity(&mut self) -> wasmtime::Result<Owner> {
        Ok(Owner { cluster: self.scope.context.cluster.clone(), node: self.scope.context.node.clone() })
    }

    fn settings(&mut self) -> wasmtime::Result<Pairs> {
        Ok(self.scope.settings.clone())
    }

    fn now(&mut self) -> wasmtime::Result<u64> {
        Ok(self.scope.environment.now())
    }

    fn log(&mut self, level: Level, message: String) -> wasmtime::Result<()> {
        let scope = &self.scope;
        // Lines that nobody would see cost none of the rate.
        if !scope.environment.shows(level) {
            return Ok(());
        }
        if scope.allows(&scope.usage.logs, scope.limits.logs_per_minute) {
            scope.environment.log(&scope.provider, level, &text::line(&message, MAX_LOG_BYTES));
        } else {
            scope.meters.dropped("log");
        }
        Ok(())
    }

    fn pod_json(&mut self, uid: String) -> wasmtime::Result<Option<String>> {
        Ok(self.scope.environment.pod_json(&uid))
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
        let message = text::paragraph(&message, MAX_EVENT_BYTES);
        let rate = if warning { &scope.usage.warnings } else { &scope.usage.events };
        if scope.allows(rate, scope.limits.events_per_minute) {
            scope.environment.event(&uid, container.as_deref(), warning, reason, &message);
        } else {
            scope.meters.dropped("event");
        }
        Ok(())
    }

    async fn open_file(&mut self, path: String) -> Answer<Option<Resource<GuestPipe>>> {
        Ok(match self.granted_file(&path).await {
            Ok(file) => Ok(file.map(|pipe| self.adopt(pipe.into())).transpose()?),
            Err(error) => Err(error.convert()),
        })
    }

    fn cache_get(&mut self, key: String) -> wasmtime::Result<Option<Vec<u8>>> {
        Ok(self.scope.cache.lock().get(&key, self.scope.environment.now()))
    }

    fn cache_set(&mut self, key: String, value: Vec<u8>, lifetime_ms: u32) -> wasmtime::Result<()> {
        let now = self.scope.environment.now();
        let expiry = now.saturating_add(u64::from(lifetime_ms) * 1_000_000);
        self.scope.cache.lock().set(key, value, now, expiry, mebibytes(self.scope.limits.cache_mib));
        Ok(())
    }

    fn keep_pipe(&mut self, key: String, connection: Resource<GuestPipe>) -> wasmtime::Result<()> {
        let pipe = self.give_up(connection)?;
        self.scope.kept_pipes.lock().keep(key, pipe, KEPT_PIPE_LIFETIME, &self.scope.process.kept_pipes);
        Ok(())
    }

    fn take_pipe(&mut self, key: String) -> wasmtime::Result<Option<Resource<GuestPipe>>> {
        // A call that needs the Lease to open a connection needs it to take one too.
        let may_change = !self.call.is_fenced() || self.scope.may_change();
        let kept = self.scope.kept_pipes.lock().take(&key).filter(|_| may_change && self.room_for_pipe().is_ok());
        kept.map(|pipe| self.adopt(pipe)).transpose()
    }

    fn is_probe(&mut self) -> wasmtime::Result<bool> {
        Ok(self.call == Call::ExecProbe)
    }
}
