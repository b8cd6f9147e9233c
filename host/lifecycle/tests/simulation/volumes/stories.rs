//! What the agenda does with many claims at once.

use std::sync::Arc;
use std::time::Duration;

use davit_lifecycle::Monotonic;
use davit_lifecycle::provisioning::{Agenda, Claim, MOST_VOLUMES, NodeTerms, Progress, Task};

use super::cluster::{NODE, claim, classes};
use super::process::provider;

/// The agenda of a node that serves `ours`, given this many claims from each namespace.
fn agenda(counts: &[(&str, usize)]) -> Agenda {
    let (classes, provider, served) = (classes(), provider(true), ["ours".to_owned()]);
    let waiting = |namespace: &str, number| {
        let mut object = claim("data", &format!("{namespace}-{number}"), "Delete");
        object["metadata"]["namespace"] = namespace.into();
        Arc::new(Claim::waiting(&serde_json::from_value(object).unwrap(), &classes).unwrap())
    };
    let claims: Vec<_> =
        counts.iter().flat_map(|(namespace, count)| (0..*count).map(|number| waiting(namespace, number))).collect();
    let mut agenda = Agenda::default();
    let node = NodeTerms { name: NODE, namespaces: Some(&served), provider: &provider };
    agenda.update(&node, claims.iter(), [].iter());
    agenda
}

#[test]
fn a_flood_of_claims_is_bounded_and_a_strangers_gets_no_volume() {
    let (mut agenda, now) = (agenda(&[("theirs", 5000), ("ours", 300)]), Monotonic::from_elapsed(Duration::ZERO));
    let (mut made, mut refused) = (0, 0);
    while let Some(task) = agenda.start(now) {
        match &task {
            Task::Make(claim) if claim.namespace == "ours" => made += 1,
            Task::Refuse(_, why) if why.contains("does not serve namespace theirs") => refused += 1,
            Task::Refuse(_, why) => assert!(why.contains("has 256 volumes"), "{why}"),
            other => panic!("{other:?}"),
        }
        agenda.finish(&task, Progress::Done, now);
    }
    assert_eq!((made, refused), (MOST_VOLUMES, 8));
}

#[test]
fn a_few_tasks_run_at_once_and_a_failing_one_does_not_hold_up_the_rest() {
    let (mut agenda, now) = (agenda(&[("ours", 5)]), Monotonic::from_elapsed(Duration::ZERO));
    let running: Vec<_> = std::iter::from_fn(|| agenda.start(now)).collect();
    assert_eq!(running.len(), 4);
    agenda.finish(&running[0], Progress::Failed { retry_after_ms: None }, now);
    let next = agenda.start(Monotonic::from_elapsed(Duration::from_secs(60))).unwrap();
    assert!(!running.contains(&next));
}
