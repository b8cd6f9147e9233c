//! Reads and changes a provider's groups. A change is promised at once, and carried out whether or not anyone waits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use davit_model::{ErrorKind, GroupListing, Growth, NodeGroups, NodeTemplate};
use parking_lot::Mutex;
use tonic::{Code, Status};

use crate::group_state::{GroupState, Refused};

/// Keeps each call to the provider well inside its time limit.
const SERVERS_PER_CALL: u32 = 4;

pub(crate) struct Groups {
    provider: Arc<dyn NodeGroups>,
    /// None until the first listing.
    known: Mutex<Option<Arc<KnownGroups>>>,
    last_listing: tokio::sync::Mutex<Option<Listing>>,
}

struct Listing {
    started: Instant,
    /// The groups that it could read.
    result: Result<Vec<String>, Status>,
}

pub(crate) struct KnownGroups {
    pub(crate) groups: BTreeMap<String, Arc<Group>>,
    pub(crate) gpu_label: String,
}

pub(crate) struct Group {
    pub(crate) id: String,
    pub(crate) state: Mutex<GroupState>,
    pub(crate) last_template: Mutex<Option<NodeTemplate>>,
    changing: tokio::sync::Mutex<()>,
}

/// How far one request for more servers has come.
struct GrowthProgress {
    /// The servers that the provider has not yet been asked for.
    waiting: u32,
    made: usize,
}

impl From<Refused> for Status {
    fn from(Refused(message): Refused) -> Self {
        Self::failed_precondition(message)
    }
}

fn status(error: &davit_model::Error) -> Status {
    let code = match error.kind {
        ErrorKind::Invalid | ErrorKind::Unsupported => Code::FailedPrecondition,
        ErrorKind::NoCapacity => Code::ResourceExhausted,
        ErrorKind::Throttled | ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::Denied => Code::PermissionDenied,
        ErrorKind::UnknownOutcome => Code::Unknown,
    };
    Status::new(code, &error.message)
}

impl Groups {
    pub(crate) fn new(provider: Arc<dyn NodeGroups>) -> Self {
        Self { provider, known: Mutex::default(), last_listing: tokio::sync::Mutex::default() }
    }

    pub(crate) fn known(&self) -> Option<Arc<KnownGroups>> {
        self.known.lock().clone()
    }

    /// Waits for a listing begun after this call, which concurrent callers share. Gives the groups that it could read.
    /// If it fails, what was known stays.
    pub(crate) async fn refresh(&self) -> Result<Vec<String>, Status> {
        let asked = Instant::now();
        let mut last = self.last_listing.lock().await;
        if let Some(listing) = last.as_ref().filter(|listing| listing.started > asked) {
            return listing.result.clone();
        }
        let started = Instant::now();
        let result =
            self.provider.groups().await.map(|listing| self.apply_listing(listing, started)).map_err(|error| {
                tracing::warn!("cannot list node groups: {}", error.message);
                status(&error)
            });
        *last = Some(Listing { started, result: result.clone() });
        result
    }

    fn apply_listing(&self, listing: GroupListing, started: Instant) -> Vec<String> {
        let mut earlier = self.known().map(|known| known.groups.clone()).unwrap_or_default();
        let mut groups = BTreeMap::new();
        for listed in listing.groups {
            let id = listed.id.clone();
            if id.is_empty() || listed.min > listed.max || groups.contains_key(&id) {
                tracing::warn!(
                    group = id,
                    "ignoring a group whose ID is empty or repeated, or whose min is above its max"
                );
                continue;
            }
            let group = earlier.remove(&id).unwrap_or_else(|| {
                tracing::info!(
                    group = id,
                    name = listed.name,
                    min = listed.min,
                    max = listed.max,
                    "found a node group"
                );
                let state = Mutex::new(GroupState::new(listed.clone()));
                Arc::new(Group { id: id.clone(), state, last_template: Mutex::default(), changing: Default::default() })
            });
            group.state.lock().update(listed, started);
            groups.insert(id, group);
        }
        let read = groups.keys().cloned().collect();
        groups.extend(earlier.into_iter().filter(|(id, _)| listing.unreadable.contains(id)));
        *self.known.lock() = Some(Arc::new(KnownGroups { groups, gpu_label: listing.gpu_label }));
        read
    }

    /// Nothing is made or destroyed on the strength of an old listing.
    async fn recount(&self, group: &Arc<Group>) -> Result<(), Status> {
        let read = self.refresh().await?.contains(&group.id);
        let current = self.known().and_then(|known| known.groups.get(&group.id).cloned());
        if !read || !current.is_some_and(|current| Arc::ptr_eq(&current, group)) {
            return Err(Status::unavailable(format!("group {} could not be read, so it was left alone", group.id)));
        }
        Ok(())
    }

    /// Makes `count` servers that the group's state has promised. Whatever fails is given up, never repeated.
    pub(crate) async fn grow(&self, group: &Arc<Group>, count: u32) -> Result<(), Status> {
        let _one_change_at_a_time = group.changing.lock().await;
        let mut progress = GrowthProgress { waiting: count, made: 0 };
        let result = self.grow_in_batches(group, &mut progress).await;
        let GrowthProgress { waiting, made } = progress;
        group.state.lock().abandon(waiting);
        let Err(error) = result else {
            tracing::info!(group = group.id, "made {made} servers");
            return Ok(());
        };
        let message = format!("made {made} of {count} servers: {}", error.message());
        tracing::warn!(group = group.id, "{message}");
        Err(Status::new(error.code(), message))
    }

    async fn grow_in_batches(&self, group: &Arc<Group>, progress: &mut GrowthProgress) -> Result<(), Status> {
        self.recount(group).await?;
        while progress.waiting > 0 {
            let (asked, listed) = {
                let mut state = group.state.lock();
                (state.begin_growth(progress.waiting.min(SERVERS_PER_CALL))?, state.group().clone())
            };
            if asked == 0 {
                break;
            }
            progress.waiting -= asked;
            // A provider that answers stopped at one server. If the call itself fails, any of them may exist.
            let (Growth { mut made, stopped_by }, in_doubt) = match self.provider.grow(&listed, asked).await {
                Ok(growth) => (growth, 1),
                Err(error) => (Growth { made: Vec::new(), stopped_by: Some(error) }, asked),
            };
            made.truncate(asked as usize);
            progress.made += made.len();

            let fell_short = made.len() < asked as usize;
            let is_uncertain =
                fell_short && stopped_by.as_ref().is_some_and(|error| error.kind == ErrorKind::UnknownOutcome);
            group.state.lock().end_growth(made, if is_uncertain { in_doubt } else { 0 }, Instant::now());
            if is_uncertain {
                // Briefly, so that the autoscaler still hears of the failure. Otherwise its next refresh settles it.
                let _ = tokio::time::timeout(Duration::from_secs(1), self.refresh()).await;
            }
            if fell_short {
                return Err(stopped_by.as_ref().map_or_else(|| Status::unknown("no reason was given"), status));
            }
        }
        Ok(())
    }

    /// Destroys servers that the group's state has marked as leaving.
    pub(crate) async fn remove(&self, group: &Arc<Group>, marked: &[String]) -> Result<(), Status> {
        let _one_change_at_a_time = group.changing.lock().await;
        let recounted = self.recount(group).await;
        let checked = recounted.and_then(|()| {
            let mut state = group.state.lock();
            state.cancel_removal(marked);
            Ok((state.begin_removal(marked)?, state.group().clone()))
        });
        let (ids, listed) = checked.inspect_err(|error| {
            group.state.lock().cancel_removal(marked);
            tracing::warn!(group = group.id, "removed no server: {}", error.message());
        })?;
        let mut result = Ok(());
        for id in ids {
            let removed = self.provider.remove(&listed, &id).await;
            group.state.lock().end_removal(&id, removed.is_ok().then(Instant::now));
            match &removed {
                Ok(()) => tracing::info!(group = group.id, "removed {id}"),
                Err(error) => tracing::warn!(group = group.id, "cannot remove {id}: {}", error.message),
            }
            result = result.and(removed.map_err(|error| status(&error)));
        }
        result
    }

    pub(crate) async fn fetch_template(&self, group: &Group) -> Result<(), Status> {
        let listed = group.state.lock().group().clone();
        let template = self.provider.template(&listed).await.map_err(|error| status(&error))?;
        *group.last_template.lock() = Some(template);
        Ok(())
    }
}
