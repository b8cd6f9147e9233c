//! What the remote cluster's scheduler and queues go by: the operator's own values, and those of the local pod that
//! the operator lets through. Where both have a value, the operator's wins.

use serde_json::{Value, json};

use super::json::push;
use crate::config::{Config, KeyPatterns};

/// `local` is null for a pod that sets nothing.
pub fn place(pod: &mut Value, local: &Value, config: &Config) {
    let passed = &config.passed;
    for (field, patterns, fixed) in
        [("labels", &passed.labels, &config.labels), ("annotations", &passed.annotations, &config.annotations)]
    {
        // The provider's marks are there already, and a pod must not be able to forge another.
        let own = chosen(&local["metadata"][field], patterns).filter(|(key, _)| !is_davits(key));
        for (key, value) in fixed.iter().map(|(key, value)| (key, json!(value))).chain(own) {
            let slot = &mut pod["metadata"][field][key];
            if slot.is_null() {
                *slot = value;
            }
        }
    }

    let (spec, local) = (&mut pod["spec"], &local["spec"]);
    let fixed = config.node_selector.iter().map(|(key, value)| (key, json!(value)));
    for (key, value) in chosen(&local["nodeSelector"], &passed.node_selectors).chain(fixed) {
        spec["nodeSelector"][key] = value;
    }
    for key in &config.tolerations {
        push(&mut spec["tolerations"], json!({"key": key, "operator": "Exists"}));
    }
    for toleration in local["tolerations"].as_array().into_iter().flatten() {
        if passed.tolerations.matches(toleration["key"].as_str().unwrap_or_default()) {
            push(&mut spec["tolerations"], toleration.clone());
        }
    }
    // This one is a default, since a pod can have only one class.
    let own_class = local["priorityClassName"].as_str().filter(|name| passed.priority_classes.matches(name));
    if let Some(class) = own_class.or(config.priority_class.as_deref()) {
        spec["priorityClassName"] = class.into();
    }
    if let Some(scheduler) = &config.scheduler {
        spec["schedulerName"] = scheduler.as_str().into();
    }
}

fn chosen<'a>(map: &'a Value, patterns: &'a KeyPatterns) -> impl Iterator<Item = (&'a String, Value)> {
    let entries = map.as_object().into_iter().flatten();
    entries.filter(|(key, _)| patterns.matches(key)).map(|(key, value)| (key, value.clone()))
}

fn is_davits(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| domain == "davit.dev" || domain.ends_with(".davit.dev"))
}
