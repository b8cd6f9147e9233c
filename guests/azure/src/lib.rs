//! What the Azure providers share: sign-in settings, Resource Manager calls, ownership tags and container states.
//!
//! `arm` finds, makes and deletes the resources of a `Collection`. `marks` names and tags them, `instance` reads their
//! containers' states, and `size` works out their CPU and memory.

pub mod arm;
pub mod instance;
pub mod marks;
pub mod sign_in;
pub mod size;

use davit_sdk::http::Request;
use davit_sdk::{Error, RestartPolicy, Result};
use serde_json::Value;

/// Drops the null members of every object, so that a body can be written with `Option`s.
pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            members.into_iter().filter(|(_, value)| !value.is_null()).map(|(k, v)| (k, without_nulls(v))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

pub fn non_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    Some(items).filter(|items| !items.is_empty())
}

pub fn policy_name(policy: RestartPolicy) -> &'static str {
    match policy {
        RestartPolicy::Always => "Always",
        RestartPolicy::OnFailure => "OnFailure",
        RestartPolicy::Never => "Never",
    }
}

/// Follows next-page links from `first` until a page has none.
pub fn pages<T>(first: Request, fetch: impl Fn(&Request) -> Result<Page<T>>) -> Result<Vec<T>> {
    const MOST_PAGES: usize = 1000;
    let (mut request, mut items) = (first, Vec::new());
    for _ in 0..MOST_PAGES {
        let page = fetch(&request)?;
        items.extend(page.value.unwrap_or_default());
        match page.next_link.filter(|link| !link.is_empty()) {
            Some(link) => request.target = in_own_case(&request.target, link),
            None => return Ok(items),
        }
    }
    Err(Error::unavailable(format!("Azure's list did not end after {MOST_PAGES} pages")))
}

/// Azure may spell a link's path in another case than the one that the host granted.
fn in_own_case(target: &str, link: String) -> String {
    let path = target.split('?').next().unwrap_or(target);
    match link.split_once('?') {
        Some((scope, query)) if scope.to_lowercase().ends_with(&path.to_lowercase()) => format!("{path}?{query}"),
        _ => link,
    }
}

#[derive(serde::Deserialize)]
pub struct Page<T> {
    value: Option<Vec<T>>,
    #[serde(rename = "nextLink", alias = "odata.nextLink")]
    next_link: Option<String>,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { value: None, next_link: None }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_page_is_read_even_past_an_empty_one() {
        let items: Vec<u8> = pages(Request::get("arm", "/a"), |request| {
            let page = match request.target.as_str() {
                "/a" => json!({"value": [1], "nextLink": "https://arm.test/A?b"}),
                "/a?b" => json!({"odata.nextLink": "/c"}),
                _ => json!({"value": [2, 3], "nextLink": ""}),
            };
            Ok(from_value(page).unwrap())
        })
        .unwrap();
        assert_eq!(items, [1, 2, 3]);
    }

    #[test]
    fn a_list_that_loops_is_an_error() {
        let looping = pages::<u8>(Request::get("arm", "/a"), |_| Ok(from_value(json!({"nextLink": "/a"})).unwrap()));
        assert!(looping.unwrap_err().message.contains("did not end"));
    }
}
