//! The node's queue of pods that wait for room to be resized.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use davit_lifecycle::{Obstacle, ResizeRequest, ResizeVerdict, Usage};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::context::{NodeContext, NodeView, PodHandle};

/// Each pod has at most one request waiting, which bounds the queue.
#[derive(Default)]
pub(super) struct Resizes {
    /// By UID.
    waiting: Mutex<HashMap<String, Waiter>>,
    worth_judging: Notify,
}

struct Waiter {
    handle: Arc<PodHandle>,
    request: ResizeRequest,
    /// The kind of obstacle that the pod has heard of. Its figures change with every pod that comes or goes, and are
    /// not worth a status write each time.
    told: Option<Discriminant<Obstacle>>,
}

impl Resizes {
    pub fn ask(&self, handle: Arc<PodHandle>, request: ResizeRequest) {
        self.waiting.lock().insert(handle.subject.uid.to_string(), Waiter { handle, request, told: None });
        self.worth_judging.notify_one();
    }

    pub fn room_freed(&self) {
        self.worth_judging.notify_one();
    }

    pub async fn run(&self, node: &NodeContext, usage: &Mutex<Usage>) {
        // Until then, pods that hold room are missing from the totals.
        let _ = node.has_listed_pods.subscribe().wait_for(|has_listed| *has_listed).await;
        let mut views = node.view.subscribe();
        loop {
            let view = views.borrow_and_update().clone();
            // The node's size is unknown until the backend has answered.
            if view.allocatable.contains_key("cpu") && view.allocatable.contains_key("memory") {
                // One grant can free the room for a request that was passed over.
                while self.grant_one(&view, usage) {}
            }
            tokio::select! {
                () = self.worth_judging.notified() => {}
                Ok(()) = views.changed() => {}
            }
        }
    }

    /// Grants the foremost request that fits, and returns whether there was one.
    fn grant_one(&self, view: &NodeView, usage: &Mutex<Usage>) -> bool {
        let mut waiting = self.waiting.lock();
        let mut ranked = Vec::new();
        // A pod with no reservation has ended.
        waiting.retain(|uid, Waiter { handle, request, .. }| {
            let rank = handle.state.lock().reservation.as_ref().map(|held| request.rank(held));
            rank.map(|rank| ranked.push((rank, uid.clone()))).is_some()
        });
        ranked.sort();
        let granted = ranked.into_iter().find(|(_, uid)| waiting.get_mut(uid).is_some_and(|it| it.judge(view, usage)));
        granted.and_then(|(_, uid)| waiting.remove(&uid)).is_some()
    }
}

impl Waiter {
    /// Tells the pod of any new verdict, and returns whether it is a grant.
    fn judge(&mut self, view: &NodeView, usage: &Mutex<Usage>) -> bool {
        let obstacle = match &mut self.handle.state.lock().reservation {
            Some(held) => self.request.grant(&mut usage.lock(), held, &view.allocatable).err(),
            None => return false,
        };
        let kind = obstacle.as_ref().map(discriminant);
        if kind.is_none() || kind != self.told {
            self.told = kind;
            let verdict = ResizeVerdict { pod: self.request.pod.clone(), obstacle };
            self.handle.send(|inbox| inbox.resize_verdicts.push(verdict));
        }
        kind.is_none()
    }
}
