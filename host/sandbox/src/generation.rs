//! One component with one configuration. A swap replaces a node's generation.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use davit_egress::is_secret;
use davit_model::text::fold;
use davit_model::{Error, ErrorKind, Health, Profile, ProviderInfo, Report, Result, WorkloadId};
use futures::FutureExt;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::access::{self, Granter};
use crate::call::Call;
use crate::convert::to_wit;
use crate::fault::Fault;
use crate::instance::export;
use crate::limits::{Lane, NodeLanes, Place, Turn, Turns};
use crate::pod_networks::{PodNetworks, missing_pod_networks_message};
use crate::scope::Scope;
use crate::settings::Settings;
use crate::{Component, Context, Grants, ProviderConfig, Sandbox, environment, validate};

/// A user who waits for logs or a shell is better told that the node is busy.
const STREAM_QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a component would be with some settings.
#[derive(Debug, Clone)]
pub struct Inspection {
    pub profile: Profile,
    /// The TOML that grants what it wants; empty if it wants nothing.
    pub grants: String,
}

pub(crate) struct Generation {
    pub sandbox: Sandbox,
    pub component: Arc<Component>,
    pub config: ProviderConfig,
    pub info: Arc<ProviderInfo>,
    pub scope: Arc<Scope>,
    /// The pod networks that its last check asked for and was not granted.
    pub missing_pod_networks: Mutex<Vec<IpNet>>,
    /// Cancelled once another generation serves.
    pub retired: CancellationToken,
    /// Its own, so that calls stuck in a broken component do not hold up its successor.
    lanes: NodeLanes,
    turns: Option<Turns>,
    /// What the operator granted by naming a trusted component. Replacing the file leaves it as it is.
    implied: Option<Grants>,
    /// The keys of settings that have ever been host-only.
    secrets: BTreeSet<String>,
}

struct Configured {
    profile: Profile,
    settings: Settings,
    wanted: Grants,
    secrets: BTreeSet<String>,
}

impl Sandbox {
    /// Needs no grants, and reaches nothing.
    pub async fn inspect(&self, component: &Arc<Component>, config: &ProviderConfig) -> anyhow::Result<Inspection> {
        let configured = self.configure(component, config, &Context::default(), BTreeSet::new()).await?;
        Ok(Inspection {
            grants: access::grant_lines(&configured.wanted, &configured.profile)?,
            profile: configured.profile,
        })
    }

    async fn configure(
        &self,
        component: &Component,
        config: &ProviderConfig,
        context: &Context,
        mut secrets: BTreeSet<String>,
    ) -> anyhow::Result<Configured> {
        let (description, name) = (component.description(), &component.description().name);
        let listed = config.grants.credential_settings().filter(|(parameter, _)| is_secret(parameter));
        secrets.extend(listed.map(|(_, setting)| fold(setting)));
        let settings = Settings::resolve(description, config, &secrets)?;

        let without_pods = Context { pods: None, ..context.clone() };
        let scope = Arc::new(Scope {
            environment: environment::of(&without_pods),
            context: without_pods,
            provider: name.clone(),
            settings: settings.visible(),
            limits: config.limits.clone(),
            ..Scope::bare(self.0.limits.clone())
        });
        let answer = scope.run(&component.code, Call::Configure, export!(provider.call_configure())).await;
        let mut profile =
            answer.with_context(|| format!("provider {name} failed to read its settings"))?.map_err(|mut error| {
                validate::error(&mut error);
                anyhow!("provider {name} refuses its settings: {}", error.message)
            })?;
        validate::profile(&mut profile).with_context(|| format!("the profile of provider {name} is not valid"))?;

        let wanted = access::wanted(&profile, &settings);
        secrets.extend(settings.secret_keys().chain(wanted.credential_settings().map(|(_, setting)| fold(setting))));
        Ok(Configured { profile, settings: Settings::resolve(description, config, &secrets)?, wanted, secrets })
    }
}

impl Generation {
    pub async fn new(
        sandbox: &Sandbox,
        component: Arc<Component>,
        config: ProviderConfig,
        context: Context,
        previous: Option<&Self>,
    ) -> anyhow::Result<Arc<Self>> {
        let (description, capabilities) = (component.description().clone(), component.capabilities());
        let name = &description.name;
        ensure!(
            capabilities.workloads || context.pods.is_none(),
            "provider {name} cannot run pods: it does not export `workloads`"
        );

        let secrets = previous.map(|previous| previous.secrets.clone()).unwrap_or_default();
        let Configured { profile, settings, wanted, secrets } =
            sandbox.configure(&component, &config, &context, secrets).await?;
        let same_choice =
            previous.filter(|old| old.config.source == config.source && old.config.settings == config.settings);
        let implied = same_choice.map_or_else(|| config.trusted.then(|| wanted.clone()), |old| old.implied.clone());
        let nothing = Grants::default();
        let environment = environment::of(&context);
        let granter = Granter {
            egress: &sandbox.0.egress,
            environment: &*environment,
            node: &context.node,
            config: &config,
            settings: &settings,
            implied: implied.as_ref().filter(|_| config.trusted).unwrap_or(&nothing),
        };
        let scope = Arc::new(Scope {
            access: granter.grant(name, &wanted, &profile).await?,
            process: sandbox.0.limits.clone(),
            provider: name.clone(),
            settings: settings.visible(),
            limits: config.limits.clone(),
            usage: previous.map(|previous| previous.scope.usage.clone()).unwrap_or_default(),
            meters: sandbox.0.metrics.of(&context.node, name),
            cache: Default::default(),
            kept_pipes: Default::default(),
            environment,
            context,
        });
        Ok(Arc::new(Self {
            lanes: NodeLanes::new(&config.limits),
            turns: profile.backend_is_local().then(Turns::default),
            info: Arc::new(ProviderInfo { description, profile, capabilities, digest: component.digest().into() }),
            missing_pod_networks: Mutex::default(),
            retired: CancellationToken::new(),
            sandbox: sandbox.clone(),
            component,
            config,
            scope,
            implied,
            secrets,
        }))
    }

    /// Waits for the call's turn. None says that a swap came first.
    pub async fn admit(&self, call: Call, lane: Lane) -> Option<Result<(Turn<'_>, Place<'_>)>> {
        let mut entering = std::pin::pin!(async {
            let turn = match self.turns.as_ref().zip(call.work()) {
                Some((turns, work)) => turns.take(work).await,
                None => Turn::default(),
            };
            (turn, self.lanes.enter(&self.scope.process.lanes, lane).await)
        });
        if let Some(place) = entering.as_mut().now_or_never() {
            return Some(Ok(place));
        }
        let _queued = self.scope.meters.queued();
        tokio::select! {
            place = entering => Some(Ok(place)),
            () = self.retired.cancelled() => None,
            () = tokio::time::sleep(STREAM_QUEUE_TIMEOUT), if lane == Lane::Stream => Some(Err(Error::new(
                ErrorKind::NoCapacity,
                "this node has as many logs and sessions open as limits.streams or budget.streams allows",
            ))),
        }
    }

    pub async fn check(&self) -> Result<Result<Health>, Fault> {
        let mut answer = self.scope.run(&self.component.code, Call::Check, export!(provider.call_check())).await?;
        if let Ok(health) = &mut answer {
            validate::health(health)?;
            let trusted = self.config.trusted && self.implied.is_some();
            let PodNetworks { granted, missing } =
                PodNetworks::decide(&health.pod_networks, trusted, &self.config.grants);
            health.pod_networks = granted.iter().map(IpNet::to_string).collect();
            // New pods on a bridge are in the Node's own ranges, which need no grant.
            let is_needed = self.scope.environment.pod_ranges().is_none();
            self.note_missing_pod_networks(if is_needed { missing } else { Vec::new() });
        }
        Ok(answer)
    }

    /// A running node logs the lack once.
    fn note_missing_pod_networks(&self, missing: Vec<IpNet>) {
        let mut known = self.missing_pod_networks.lock();
        if !missing.is_empty() && *known != missing && self.scope.context.pods.is_some() {
            let message = missing_pod_networks_message(&self.scope.provider, &missing);
            tracing::warn!("{}", message.split_whitespace().collect::<Vec<_>>().join(" "));
        }
        *known = missing;
    }

    pub async fn list(&self) -> Result<Result<Vec<WorkloadId>>, Fault> {
        let answer: Result<Vec<WorkloadId>> =
            self.scope.run(&self.component.code, Call::List, export!(workloads.call_list())).await?;
        if let Ok(ids) = &answer {
            validate::listing(ids)?;
        }
        Ok(answer)
    }

    pub async fn list_volumes(&self) -> Result<Result<Vec<String>>, Fault> {
        let answer: Result<Vec<String>> =
            self.scope.run(&self.component.code, Call::ListVolumes, export!(volumes.call_list())).await?;
        if let Ok(names) = &answer {
            validate::volume_names(names)?;
        }
        Ok(answer)
    }

    /// A senseless report fails only the workload that it is about.
    pub async fn observe(&self, ids: &[WorkloadId]) -> Result<Result<Vec<Result<Option<Report>>>>, Fault> {
        let mut answer =
            self.scope.run(&self.component.code, Call::Observe, export!(workloads.call_observe(&to_wit(ids)))).await?;
        if let Ok(answers) = &mut answer {
            validate::one_each(answers.len(), ids.len())?;
            for answer in answers {
                match answer {
                    Ok(Some(report)) => {
                        if let Err(fault) = validate::report(report) {
                            *answer = Err(self.scope.blame(Call::Observe, &fault));
                        }
                    }
                    Ok(None) => {}
                    Err(error) => validate::error(error),
                }
            }
        }
        Ok(answer)
    }

    /// Makes a call's result fit for the rest of the host, and counts it.
    pub fn conclude<T>(&self, call: Call, result: Result<Result<T>, Fault>) -> Result<T> {
        let mut answer = result.unwrap_or_else(|fault| Err(self.scope.blame(call, &fault)));
        if let Err(error) = &mut answer {
            validate::error(error);
            self.scope.access.name_rejected_credentials(error);
        }
        self.scope.meters.answered(call.name(), answer.as_ref().err());
        answer
    }
}
