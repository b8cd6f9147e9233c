//! Taking an account's other objects out of a recording.
//!
//! A list holds whatever else is in the account, under field names that say nothing of what is secret. An object whose
//! absence changes nothing that the provider does has no place in the recording.

use std::collections::BTreeSet;

use serde_json::Value;

/// Leaves out as many listed objects as it can, such that the recording still `replays`. If it did not replay to begin
/// with, every object goes that the provider never mentioned.
pub async fn prune(mut recording: Value, replays: impl AsyncFn(&Value) -> bool) -> Value {
    let mentioned = mentions(&recording);
    let listed: BTreeSet<String> =
        lists(&mut recording).flatten().filter_map(|item| id(item).map(Into::into)).collect();
    let strangers: Vec<_> = listed.into_iter().filter(|id| !mentioned.contains(id)).collect();
    if strangers.is_empty() || !replays(&recording).await {
        return without(recording, &strangers);
    }
    let mut batches = vec![&strangers[..]];
    while let Some(batch) = batches.pop() {
        let smaller = without(recording.clone(), batch);
        if replays(&smaller).await {
            recording = smaller;
        } else if batch.len() > 1 {
            batches.extend(<[_; 2]>::from(batch.split_at(batch.len() / 2)));
        }
    }
    recording
}

fn id(item: &Value) -> Option<&str> {
    item["id"].as_str()
}

/// All that the provider sent or returned, as text.
fn mentions(recording: &Value) -> String {
    let steps = || recording["steps"].as_array().into_iter().flatten();
    let requests = steps().filter_map(|step| step["http"].as_array()).flatten().map(|exchange| &exchange["request"]);
    requests.chain(steps().map(|step| &step["result"])).map(Value::to_string).collect()
}

/// Each reply that is a list, bare or under `value`.
fn lists(recording: &mut Value) -> impl Iterator<Item = &mut Vec<Value>> {
    let steps = recording.get_mut("steps").and_then(Value::as_array_mut).into_iter().flatten();
    let exchanges = steps.filter_map(|step| step.get_mut("http")?.as_array_mut()).flatten();
    exchanges.filter_map(|exchange| match exchange.pointer_mut("/reply/json")? {
        Value::Array(items) => Some(items),
        page => page.get_mut("value")?.as_array_mut(),
    })
}

fn without(mut recording: Value, ids: &[String]) -> Value {
    for list in lists(&mut recording) {
        list.retain(|item| !ids.iter().any(|unwanted| id(item) == Some(unwanted)));
    }
    recording
}
