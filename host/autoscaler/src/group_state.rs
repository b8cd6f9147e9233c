//! One group's servers: the provider's last listing, corrected by the changes that it does not show yet. No I/O.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use davit_model::{Instance, InstanceState, NodeGroup};

/// How long a cloud's listings may lag behind a change that it accepted.
const LISTING_LAG: Duration = Duration::from_secs(60);
const REMEMBERED_DEPARTURES: usize = 1024;

/// A change that the group's limits or membership forbid.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Refused(pub(crate) String);

pub(crate) struct GroupState {
    listed: NodeGroup,
    /// Promised to the autoscaler, and not yet asked of the provider.
    queued: u32,
    /// Asked of the provider, with no answer or an unclear one.
    uncertain: Option<UncertainGrowth>,
    /// Made, and in no listing so far.
    made: Vec<(Instance, Instant)>,
    /// With when the cloud accepted the removal, once it has.
    removing: HashMap<String, Option<Instant>>,
    /// Removing one of these succeeds, though it is no longer a member.
    departed: VecDeque<String>,
}

struct UncertainGrowth {
    count: u32,
    /// Any other server that turns up is taken for one of `count`, so that it is not counted twice.
    known: HashSet<String>,
    /// When the call ended; a listing that starts later settles the matter.
    ended: Option<Instant>,
}

/// A Node's provider ID may lack the scheme.
fn names(id: &str, provider_id: &str) -> bool {
    id == provider_id || id.split_once("://").is_some_and(|(_, bare)| bare == provider_id)
}

impl GroupState {
    pub(crate) fn new(listed: NodeGroup) -> Self {
        Self {
            listed,
            queued: 0,
            uncertain: None,
            made: Vec::new(),
            removing: HashMap::new(),
            departed: VecDeque::new(),
        }
    }

    pub(crate) fn group(&self) -> &NodeGroup {
        &self.listed
    }

    /// Takes in a listing that was begun at `started`.
    pub(crate) fn update(&mut self, listed: NodeGroup, started: Instant) {
        let before: Vec<String> = self.members().map(|instance| instance.id.clone()).collect();
        let shown: HashSet<&str> = listed.instances.iter().map(|instance| instance.id.as_str()).collect();
        self.made.retain(|(instance, at)| !shown.contains(instance.id.as_str()) && started < *at + LISTING_LAG);
        self.removing.retain(|_, accepted| accepted.is_none_or(|at| started < at + LISTING_LAG));
        self.uncertain.take_if(|uncertain| uncertain.ended.is_some_and(|ended| ended <= started));
        let awaited = |id: &String| self.made.iter().any(|(instance, _)| instance.id == *id);
        self.departed.extend(before.into_iter().filter(|id| !shown.contains(id.as_str()) && !awaited(id)));
        self.departed.drain(..self.departed.len().saturating_sub(REMEMBERED_DEPARTURES));
        self.listed = listed;
    }

    fn members(&self) -> impl Iterator<Item = &Instance> {
        self.listed.instances.iter().chain(self.made.iter().map(|(instance, _)| instance))
    }

    fn is_leaving(&self, instance: &Instance) -> bool {
        instance.state == InstanceState::Deleting || self.removing.contains_key(&instance.id)
    }

    pub(crate) fn member(&self, provider_id: &str) -> Option<&Instance> {
        self.members().find(|instance| names(&instance.id, provider_id))
    }

    pub(crate) fn instances(&self) -> impl Iterator<Item = Instance> {
        self.members().map(|instance| match self.is_leaving(instance) {
            true => Instance { id: instance.id.clone(), state: InstanceState::Deleting, failure: None },
            false => instance.clone(),
        })
    }

    fn staying(&self) -> u32 {
        self.members().filter(|instance| !self.is_leaving(instance)).count() as u32
    }

    /// The size that the group will have once every change under way is done.
    pub(crate) fn target(&self) -> u32 {
        let unseen = self.uncertain.as_ref().map_or(0, |uncertain| {
            let seen = self.members().filter(|instance| !uncertain.known.contains(&instance.id)).count();
            uncertain.count.saturating_sub(seen as u32)
        });
        self.staying().saturating_add(unseen).saturating_add(self.queued)
    }

    fn check_room(&self, more: u32) -> Result<(), Refused> {
        let (size, NodeGroup { id, max, .. }) = (self.target().saturating_add(more), &self.listed);
        if size > *max {
            return Err(Refused(format!("group {id} would have {size} servers, and its maximum is {max}")));
        }
        Ok(())
    }

    pub(crate) fn promise(&mut self, count: u32) -> Result<(), Refused> {
        self.check_room(count)?;
        self.queued += count;
        Ok(())
    }

    /// Gives up promised servers, or as many of them as still wait.
    pub(crate) fn abandon(&mut self, count: u32) {
        self.queued = self.queued.saturating_sub(count);
    }

    pub(crate) fn withdraw(&mut self, count: u32) -> Result<(), Refused> {
        if count > self.queued {
            let (id, queued) = (&self.listed.id, self.queued);
            return Err(Refused(format!(
                "group {id} has {queued} unfilled requests; delete nodes to shrink it further"
            )));
        }
        self.abandon(count);
        Ok(())
    }

    /// Takes up to `most` promised servers to ask the provider for. The group may have changed since the promise.
    pub(crate) fn begin_growth(&mut self, most: u32) -> Result<u32, Refused> {
        self.check_room(0)?;
        let count = most.min(self.queued);
        self.queued -= count;
        let known = self.members().map(|instance| instance.id.clone()).collect();
        self.uncertain = Some(UncertainGrowth { count, known, ended: None });
        Ok(count)
    }

    /// `doubtful` servers may exist besides those `made`.
    pub(crate) fn end_growth(&mut self, made: Vec<Instance>, doubtful: u32, now: Instant) {
        let mut known = self.uncertain.take().map(|uncertain| uncertain.known).unwrap_or_default();
        for instance in made {
            known.insert(instance.id.clone());
            if self.member(&instance.id).is_none() {
                self.made.push((instance, now));
            }
        }
        self.uncertain = Some(UncertainGrowth { count: doubtful, known, ended: Some(now) });
    }

    /// Marks all of these servers as leaving, or none. Gives the IDs of those that were not leaving already.
    pub(crate) fn begin_removal(&mut self, provider_ids: &[String]) -> Result<Vec<String>, Refused> {
        let (mut ids, NodeGroup { id: group, min, .. }) = (Vec::new(), &self.listed);
        for provider_id in provider_ids {
            match self.member(provider_id) {
                Some(instance) if !self.is_leaving(instance) => ids.push(instance.id.clone()),
                None if !self.departed.iter().any(|id| names(id, provider_id)) => {
                    return Err(Refused(format!("{provider_id:?} is not a server of group {group}")));
                }
                _ => {}
            }
        }
        ids.sort();
        ids.dedup();
        // Servers that are only promised may never come, so they do not count towards the minimum.
        let left = self.staying().saturating_sub(ids.len() as u32);
        if left < *min && !ids.is_empty() {
            return Err(Refused(format!("group {group} would have {left} servers, and its minimum is {min}")));
        }
        self.removing.extend(ids.iter().map(|id| (id.clone(), None)));
        Ok(ids)
    }

    /// Takes back the marks of `begin_removal`.
    pub(crate) fn cancel_removal(&mut self, ids: &[String]) {
        for id in ids {
            self.removing.remove(id);
        }
    }

    /// With the time at which the cloud accepted it; none if it did not.
    pub(crate) fn end_removal(&mut self, id: &str, accepted: Option<Instant>) {
        self.removing.remove(id);
        if accepted.is_some() {
            self.removing.insert(id.into(), accepted);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(names: &str) -> Vec<Instance> {
        names
            .chars()
            .map(|name| Instance { id: format!("x://{name}"), state: InstanceState::Running, failure: None })
            .collect()
    }

    fn listing(names: &str) -> NodeGroup {
        NodeGroup { id: "g".into(), name: "g".into(), min: 1, max: 5, instances: servers(names), handle: String::new() }
    }

    fn remove(state: &mut GroupState, names: &str) -> Option<usize> {
        state.begin_removal(&names.chars().map(String::from).collect::<Vec<_>>()).ok().map(|ids| ids.len())
    }

    #[test]
    fn a_server_is_counted_once_whenever_listings_show_it() {
        let (now, mut state) = (Instant::now(), GroupState::new(listing("a")));
        state.promise(3).unwrap();
        assert!(state.promise(2).is_err());
        assert_eq!((state.begin_growth(2), state.target()), (Ok(2), 4));
        state.update(listing("ab"), now);
        assert_eq!(state.target(), 4);
        state.end_growth(servers("bc"), 0, now);
        state.update(listing("ab"), now);
        assert_eq!((state.target(), state.instances().count()), (4, 3));
        assert!(state.withdraw(2).is_err());
        state.withdraw(1).unwrap();
        state.update(listing("ab"), now + LISTING_LAG);
        assert_eq!(state.target(), 2);
    }

    #[test]
    fn a_doubtful_server_counts_until_a_later_listing() {
        let (before, mut state) = (Instant::now(), GroupState::new(listing("a")));
        let failure = before + Duration::from_secs(1);
        state.promise(4).unwrap();
        state.begin_growth(4).unwrap();
        state.end_growth(servers("b"), 1, failure);
        state.update(listing("ab"), before);
        assert_eq!(state.target(), 3);
        state.update(listing("ab"), failure);
        assert_eq!(state.target(), 2);
    }

    #[test]
    fn a_promise_is_checked_again_before_it_is_kept() {
        let mut state = GroupState::new(listing("a"));
        state.promise(3).unwrap();
        state.update(listing("abc"), Instant::now());
        assert!(state.begin_growth(3).is_err());
    }

    #[test]
    fn removal_is_all_or_nothing_and_may_be_repeated() {
        let (now, mut state) = (Instant::now(), GroupState::new(listing("abc")));
        assert_eq!([remove(&mut state, "az"), remove(&mut state, "abc")], [None, None]);
        assert_eq!((remove(&mut state, "aab"), state.target()), (Some(2), 1));
        assert_eq!([remove(&mut state, "a"), remove(&mut state, "c")], [Some(0), None]);
        state.end_removal("x://a", Some(now));
        state.end_removal("x://b", None);
        state.update(listing("abc"), now);
        assert_eq!(state.target(), 2);
        state.update(listing("bc"), now + LISTING_LAG);
        assert_eq!(remove(&mut state, "a"), Some(0));
    }
}
