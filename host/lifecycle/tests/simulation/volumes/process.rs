//! One life of Davit. Dropping it is a crash.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};

use davit_lifecycle::Monotonic;
use davit_lifecycle::provisioning::{Agenda, Claim, Classes, NodeTerms, Provisioned, orphans, perform};
use davit_model::ProviderInfo;

use super::cluster::{Broken, NODE, classes};
use super::host::Host;
use crate::backend::Kind;

pub fn provider(makes_volumes: bool) -> ProviderInfo {
    let mut info =
        Kind { supervised: true, deduplicates: true, reports: true, resizes: false, queues: false }.provider();
    info.capabilities.volumes = makes_volumes;
    info
}

pub struct Process<'a> {
    host: &'a Host,
    classes: Classes,
    provider: ProviderInfo,
    agenda: Rc<RefCell<Agenda>>,
    now: Rc<RefCell<Monotonic>>,
    running: Vec<Pin<Box<dyn Future<Output = ()> + 'a>>>,
    pub reported: Rc<RefCell<Vec<String>>>,
}

impl<'a> Process<'a> {
    pub fn start(host: &'a Host, now: Monotonic) -> Self {
        host.watched.replace(host.cluster.borrow().objects.clone());
        let (agenda, reported) = Default::default();
        let (classes, now) = (classes(), Rc::new(now.into()));
        Self { host, classes, provider: provider(true), agenda, now, running: Vec::new(), reported }
    }

    pub fn swap(&mut self, makes_volumes: bool) {
        self.provider = provider(makes_volumes);
        self.agenda.borrow_mut().retry_now();
    }

    /// Takes in the watches, and begins what is due.
    pub fn plan(&mut self, now: Monotonic) {
        self.now.replace(now);
        let (host, watched) = (self.host, self.host.watched.borrow());
        let claims = watched.claims.values().filter_map(|claim| Claim::waiting(claim, &self.classes));
        let claims: Vec<_> = claims.map(Arc::new).collect();
        let volumes: Vec<_> = watched.volumes.values().filter_map(Provisioned::of).map(Arc::new).collect();
        let terms = NodeTerms { name: NODE, namespaces: None, provider: &self.provider };
        self.agenda.borrow_mut().update(&terms, claims.iter(), volumes.iter());
        while let Some(task) = self.agenda.borrow_mut().start(now) {
            let (agenda, now) = (self.agenda.clone(), self.now.clone());
            self.running.push(Box::pin(async move {
                let progress = perform(host, &task).await;
                agenda.borrow_mut().finish(&task, progress, *now.borrow());
            }));
        }
    }

    pub fn audit(&mut self) {
        let (host, agenda, reported) = (self.host, self.agenda.clone(), self.reported.clone());
        self.running.push(Box::pin(async move {
            let is_known = |name: &str| agenda.borrow().has(name) || host.watched.borrow().volumes.contains_key(name);
            let Ok(found) = orphans(host, is_known).await else { return };
            let mut cluster = host.cluster.borrow_mut();
            if found.iter().any(|name| {
                cluster.objects.volumes.contains_key(name)
                    || cluster.doomed.contains(name) && !cluster.disks.contains_key(name)
            }) {
                cluster.broken.push(Broken::FalseOrphan);
            }
            reported.replace(found);
        }));
    }

    /// Lets one task go on to its next pause. False if none is running.
    pub fn step(&mut self) -> bool {
        let Some(index) = self.host.random.borrow_mut().choice(0..self.running.len()) else { return false };
        if self.running[index].as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
            drop(self.running.swap_remove(index));
        }
        true
    }
}
