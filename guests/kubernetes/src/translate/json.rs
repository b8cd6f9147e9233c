//! Reading and editing a pod's JSON.

use serde_json::{Value, json};

pub fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    list.as_array()?.iter().find(|item| item["name"] == name)
}

/// Appends to a list that may not exist yet.
pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

pub fn each_container(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let fields = spec.as_object_mut().into_iter().flatten();
    fields
        .filter(|(name, _)| *name == "containers" || *name == "initContainers")
        .filter_map(|(_, list)| list.as_array_mut())
        .flatten()
}
