//! Matching a value against a pattern, and showing where they part.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

const CONTEXT_LINES: usize = 6;

pub fn check(what: &str, pattern: &Value, actual: &Value) -> Result<()> {
    let seen = project(pattern, actual);
    if seen != *pattern {
        bail!("{what} differs (- expected, + actual)\n{}", diff(pattern, &seen));
    }
    Ok(())
}

fn matches(pattern: &Value, actual: &Value) -> bool {
    project(pattern, actual) == *pattern
}

/// The parts of `actual` that the pattern speaks of. It equals the pattern just if they match.
fn project(pattern: &Value, actual: &Value) -> Value {
    let operator = pattern.as_object().filter(|map| map.len() == 1).and_then(|map| map.iter().next());
    let holds = match operator.map(|(name, operand)| (name.as_str(), operand)) {
        Some(("$contains", part)) => contains(actual, part) == Some(true),
        Some(("$lacks", part)) => contains(actual, part) == Some(false),
        Some(("$exactly", whole)) => return json!({ "$exactly": if whole == actual { whole } else { actual } }),
        _ => match (pattern, actual) {
            (Value::Object(wanted), Value::Object(found)) => {
                let part = |(key, inner): (&String, _)| (key.clone(), project(inner, &actual[key]));
                let mut seen: serde_json::Map<_, _> = wanted.iter().map(part).collect();
                // A variant of the wrong case would otherwise show only as a null.
                if found.len() == 1 && seen != *wanted && wanted.keys().all(|key| !found.contains_key(key)) {
                    seen.clone_from(found);
                }
                return seen.into();
            }
            (Value::Array(wanted), Value::Array(found)) => {
                let item =
                    |(index, item): (usize, &Value)| wanted.get(index).map_or(item.clone(), |it| project(it, item));
                return found.iter().enumerate().map(item).collect();
            }
            (Value::Number(wanted), Value::Number(found)) => {
                (wanted.is_f64() || found.is_f64()) && wanted.as_f64() == found.as_f64()
            }
            _ => false,
        },
    };
    if holds { pattern.clone() } else { actual.clone() }
}

fn contains(whole: &Value, part: &Value) -> Option<bool> {
    match whole {
        Value::String(text) => Some(text.contains(&super::shorthand::text(part))),
        Value::Array(items) => Some(items.iter().any(|item| matches(part, item))),
        _ => None,
    }
}

fn diff(expected: &Value, actual: &Value) -> String {
    let (expected, actual) = (format!("{expected:#}\n"), format!("{actual:#}\n"));
    let diff = TextDiff::from_lines(&expected, &actual);
    let line = |change: similar::Change<&str>| match change.tag() {
        ChangeTag::Delete => format!("- {}", change.value()),
        ChangeTag::Insert => format!("+ {}", change.value()),
        ChangeTag::Equal => format!("  {}", change.value()),
    };
    let hunks = diff.grouped_ops(CONTEXT_LINES).into_iter();
    let hunks = hunks.map(|hunk| hunk.iter().flat_map(|op| diff.iter_changes(op)).map(line).collect::<String>());
    hunks.collect::<Vec<_>>().join("  …\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_match_in_part_and_lists_in_whole() {
        let actual = json!({ "a": [1, { "b": "text", "c": 2.0 }], "d": null, "big": u64::MAX });
        for (pattern, expected) in [
            (json!({}), true),
            (json!({ "a": [1, { "c": 2 }], "d": null, "missing": null }), true),
            (json!({ "a": [1] }), false),
            (json!({ "a": [1, {}, null] }), false),
            (json!({ "a": null }), false),
            (json!({ "d": {} }), false),
            (json!({ "big": u64::MAX - 1 }), false),
            (json!({ "a": { "$contains": { "b": { "$contains": "ex" } } } }), true),
            (json!({ "a": { "$lacks": 1 } }), false),
            (json!({ "a": { "$lacks": 2 } }), true),
            (json!({ "missing": { "$lacks": 2 } }), false),
            (json!({ "a": [1, { "$exactly": { "b": "text" } }] }), false),
            (json!({ "a": [{ "$exactly": 1 }, {}] }), true),
        ] {
            assert_eq!(matches(&pattern, &actual), expected, "{pattern}");
        }
    }

    #[test]
    fn a_diff_shows_only_what_the_pattern_speaks_of() {
        let error = check("it", &json!({ "a": 1, "b": 2 }), &json!({ "a": 1, "b": 3, "noise": 4 })).unwrap_err();
        let expected = "it differs (- expected, + actual)\n  {\n    \"a\": 1,\n-   \"b\": 2\n+   \"b\": 3\n  }\n";
        assert_eq!(error.to_string(), expected);
    }

    #[test]
    fn a_variant_of_another_case_is_shown() {
        let error = check("it", &json!({ "running": {} }), &json!({ "waiting": { "reason": "Why" } })).unwrap_err();
        assert!(error.to_string().contains("\"reason\": \"Why\""), "{error}");
    }
}
