//! `davit run`: starts the nodes, and follows the configuration until told to stop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use davit_config::text::{abbreviate, describe};
use davit_config::{Config, ProcessConfig, RunArgs};
use davit_files::Watch;
use davit_registry::Loader;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::fleet::{Fleet, Plan};
use crate::monitor::{self, ProcessState};
use crate::panics::catch_panic;
use crate::retry::Retry;

/// How long handing the Leases back may take. Past that they expire by themselves.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// `stop_signal` gives a future that resolves when the process is next told to stop.
pub async fn run<F: Future<Output = ()>>(args: RunArgs, stop_signal: impl Fn() -> F) -> Result<()> {
    let stopped = stop_signal();
    let hangup = signal(SignalKind::hangup())?;
    args.note_ignored_flags();
    // Each node takes a few files, and the usual limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let file = Watch::new(args.config.clone());
    let config = args.load()?;
    let loader = Loader::new(config.process.cache_dir.clone(), config.process.budget.clone())?;
    let state = Arc::new(ProcessState::new(args.config.as_deref()));
    let _monitor = monitor::start(&state, &loader.sandbox, config.process.metrics_addr)?;

    let fleet = Fleet::new(loader, state.clone());
    let mut supervisor = Supervisor {
        args,
        process: config.process.clone(),
        fleet,
        state: state.clone(),
        file,
        components: Watch::default(),
        hangup,
        retry: Retry::for_change(),
        config_state: ConfigState::Applied,
    };
    let outcome = tokio::select! {
        outcome = supervisor.run(config) => outcome,
        () = stopped => {
            tracing::info!("stopping; workloads are left running");
            Ok(())
        }
    };
    state.set_serving(false);
    tokio::select! {
        () = supervisor.fleet.stop() => {}
        () = stop_signal() => {}
        () = tokio::time::sleep(STOP_TIMEOUT) => tracing::warn!("the cluster did not answer; Leases are left to expire"),
    }
    outcome
}

struct Supervisor {
    args: RunArgs,
    process: ProcessConfig,
    fleet: Fleet,
    state: Arc<ProcessState>,
    file: Watch,
    /// The component files that the configuration names, one of which may be what a refused edit lacks.
    components: Watch,
    hangup: Signal,
    retry: Retry,
    config_state: ConfigState,
}

/// How much of the file, as it is now, serves.
#[derive(Clone, Copy, PartialEq)]
enum ConfigState {
    Applied,
    /// All but some nodes that have not been able to start since the process did.
    AwaitingNodes,
    Refused,
}

/// Why the configuration is read again.
#[derive(Clone, Copy, PartialEq)]
enum Trigger {
    /// The file changed, or SIGHUP came.
    Operator,
    /// What was missing may have come since: a component, a free port, a cluster, a backend.
    Retry,
}

impl Supervisor {
    async fn run(&mut self, config: Config) -> Result<()> {
        self.components = watch_components(&config);
        let plan = catch_panic(self.fleet.plan(&config)).await?;
        drop(config);
        if let Some(reason) = plan.failures().next().filter(|_| plan.starts_nothing()) {
            bail!("{reason}");
        }
        self.apply(plan).await;
        self.state.set_serving(true);

        let state = self.state.clone();
        let mut trigger = tokio::select! {
            trigger = self.next_trigger() => trigger,
            reason = state.none_registered() => bail!(reason),
        };
        loop {
            trigger = self.reload(trigger).await;
        }
    }

    async fn next_trigger(&mut self) -> Trigger {
        let is_incomplete = self.config_state != ConfigState::Applied;
        tokio::select! {
            () = self.file.changed() => Trigger::Operator,
            _ = self.hangup.recv() => {
                self.fleet.retry_now();
                Trigger::Operator
            }
            () = self.components.changed(), if is_incomplete => Trigger::Retry,
            () = self.retry.wait(), if is_incomplete => Trigger::Retry,
        }
    }

    /// Applies the configuration as it is now, and returns when there is cause to read it again.
    async fn reload(&mut self, trigger: Trigger) -> Trigger {
        if self.args.config.is_none() {
            return self.next_trigger().await;
        }
        if trigger == Trigger::Operator {
            self.retry = Retry::for_change();
        }
        let Self { args, process, fleet, components, file, .. } = self;
        let planning = catch_panic(async {
            let config = args.load()?;
            if config.process != *process {
                tracing::warn!("metrics_addr, cache_dir and [budget] change only when Davit is restarted");
                process.clone_from(&config.process);
            }
            *components = watch_components(&config);
            fleet.plan(&config).await
        });
        // A newer edit ends the wait for a cluster that does not answer or a component that hangs.
        let planned = tokio::select! {
            planned = planning => planned,
            () = file.changed() => return Trigger::Operator,
        };
        match planned.context("the configuration was refused, and the running one is kept") {
            Ok(plan) => {
                let is_edit = trigger == Trigger::Operator || self.config_state == ConfigState::Refused;
                self.apply(plan).await;
                if is_edit {
                    self.state.count_reload();
                    tracing::info!("configuration reloaded");
                }
            }
            Err(error) => {
                self.config_state = ConfigState::Refused;
                if self.report(describe(&error)) {
                    self.state.count_refused_reload();
                }
            }
        }
        self.next_trigger().await
    }

    async fn apply(&mut self, plan: Plan) {
        let failures = plan.failures().collect::<Vec<_>>().join("\n");
        self.fleet.apply(plan).await;
        if failures.is_empty() {
            self.config_state = ConfigState::Applied;
            self.state.set_config_error(None);
        } else {
            self.config_state = ConfigState::AwaitingNodes;
            self.report(abbreviate(&format!("the other nodes run, and these are tried again: {failures}")));
        }
    }

    /// Shows why the file does not serve. Logs it, and returns true, unless that was the last reason too.
    fn report(&mut self, reason: String) -> bool {
        let is_new = self.retry.is_new_reason(&reason);
        if is_new {
            tracing::error!("{reason}");
        }
        self.state.set_config_error(Some(reason));
        is_new
    }
}

fn watch_components(config: &Config) -> Watch {
    Watch::new(config.nodes.iter().filter_map(|node| Some(node.provider.source.path()?.into())))
}
