//! A small store that this node's calls share. Any entry may be gone at any time, so it can only save work.
//!
//! Values here are kept as JSON. [`host::cache_get`] and [`host::cache_set`] keep bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host;

/// A lifetime for an entry that should stay for as long as there is room.
pub const LONGEST_MS: u32 = u32::MAX;

/// None also if the entry is not a `T`, as when another version of the provider wrote it.
pub fn get<T: DeserializeOwned>(key: &str) -> Option<T> {
    serde_json::from_slice(&host::cache_get(key)?).ok()
}

/// A value with no JSON form is not kept.
pub fn set(key: &str, value: &(impl Serialize + ?Sized), lifetime_ms: u32) {
    if let Ok(json) = serde_json::to_vec(value) {
        host::cache_set(key, &json, lifetime_ms);
    }
}

/// Notes that something was done, for [`is_marked`].
pub fn mark(key: &str, lifetime_ms: u32) {
    host::cache_set(key, &[], lifetime_ms);
}

pub fn is_marked(key: &str) -> bool {
    host::cache_get(key).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{testing, time};

    #[test]
    fn an_entry_is_read_only_as_its_own_type_and_within_its_lifetime() {
        set("ports", &[80, 443], 1_000);
        mark("done", 1_000);
        assert_eq!((get("ports"), is_marked("done")), (Some(vec![80, 443]), true));
        assert_eq!(get::<String>("ports"), None);
        testing::set_now(testing::START + time::SECOND);
        assert_eq!((get::<Vec<u16>>("ports"), is_marked("done")), (None, false));
    }
}
