//! `davit run`: starts the nodes, and follows the configuration until told to stop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use davit_config::{Config, ProcessConfig, RunArgs};
use davit_files::Watch;
use davit_registry::Loader;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::fleet::Fleet;
use crate::monitor::{self, ProcessState};
use crate::retry::Retry;

/// How long handing the Leases back may take. Past that they expire by themselves.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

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
    let mut supervisor =
        Supervisor { args, process: config.process.clone(), fleet, state: state.clone(), file, hangup };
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
        () = tokio::time::sleep(STOP_PATIENCE) => tracing::warn!("the cluster did not answer; Leases are left to expire"),
    }
    outcome
}

struct Supervisor {
    args: RunArgs,
    process: ProcessConfig,
    fleet: Fleet,
    state: Arc<ProcessState>,
    file: Watch,
    hangup: Signal,
}

impl Supervisor {
    async fn run(&mut self, config: Config) -> Result<()> {
        let plan = self.fleet.plan(&config).await?;
        self.fleet.apply(plan).await;
        self.state.set_serving(true);
        drop(config);
        tokio::select! {
            () = self.file.changed() => {}
            _ = self.hangup.recv() => self.fleet.retry_swaps(),
            reason = self.state.none_registered() => bail!(reason),
        }
        loop {
            self.reload().await;
        }
    }

    /// Applies the configuration as it is now, and returns when there is cause to read it again.
    async fn reload(&mut self) {
        let Self { args, process, fleet, state, file, hangup } = self;
        let mut retry = Retry::default();
        loop {
            let mut components = Watch::default();
            let planning = async {
                if args.config.is_none() {
                    return Ok(None);
                }
                let config = args.load()?;
                if config.process != *process {
                    tracing::warn!("metrics_addr, cache_dir and [budget] change only when Davit is restarted");
                    process.clone_from(&config.process);
                }
                components =
                    Watch::new(config.nodes.iter().filter_map(|node| Some(node.provider.source.path()?.into())));
                fleet.plan(&config).await.map(Some)
            };
            // A newer edit ends the wait for a cluster that does not answer or a component that hangs.
            let planned = tokio::select! { planned = planning => planned, () = file.changed() => return };
            let refused = planned.is_err();
            match planned.context("the configuration was refused, and the running one is kept") {
                Ok(None) => {}
                Ok(Some(plan)) => {
                    fleet.apply(plan).await;
                    state.note_reload(None);
                    tracing::info!("configuration reloaded");
                }
                Err(error) => {
                    let reason = format!("{error:#}");
                    if retry.is_news(&reason) {
                        tracing::error!("{reason}");
                        state.note_reload(Some(reason));
                    }
                }
            }
            tokio::select! {
                () = file.changed() => return,
                _ = hangup.recv() => return fleet.retry_swaps(),
                // What was missing may have come since: a component, a free port, a cluster.
                () = components.changed(), if refused => {}
                () = retry.wait(), if refused => {}
            }
        }
    }
}
