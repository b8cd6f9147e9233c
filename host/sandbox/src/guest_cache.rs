//! The store behind `host.cache-get` and `host.cache-set`.

use std::collections::{BTreeSet, HashMap};

/// What an entry costs beside its key and value.
const OVERHEAD_BYTES: usize = 128;

/// When it is full, the entries that would expire first go.
#[derive(Default)]
pub(crate) struct GuestCache {
    entries: HashMap<String, (u64, Vec<u8>)>,
    by_expiry: BTreeSet<(u64, String)>,
    bytes: usize,
}

fn cost(key: &str, value: &[u8]) -> usize {
    2 * key.len() + value.len() + OVERHEAD_BYTES
}

impl GuestCache {
    pub fn get(&self, key: &str, now: u64) -> Option<Vec<u8>> {
        self.entries.get(key).filter(|(expiry, _)| *expiry > now).map(|(_, value)| value.clone())
    }

    pub fn set(&mut self, key: String, value: Vec<u8>, now: u64, expiry: u64, capacity: usize) {
        self.remove(&key);
        let Some(room) = capacity.checked_sub(cost(&key, &value)) else { return };
        while let Some((_, first)) = self.by_expiry.first().filter(|(at, _)| *at <= now || self.bytes > room).cloned() {
            self.remove(&first);
        }
        self.bytes += cost(&key, &value);
        self.by_expiry.insert((expiry, key.clone()));
        self.entries.insert(key, (expiry, value));
    }

    fn remove(&mut self, key: &str) {
        if let Some((key, (expiry, value))) = self.entries.remove_entry(key) {
            self.bytes -= cost(&key, &value);
            self.by_expiry.remove(&(expiry, key));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_expire_and_the_size_is_bounded() {
        let mut cache = GuestCache::default();
        for number in 1..=100 {
            cache.set(number.to_string(), vec![0; 100], 0, number, 1000);
        }
        assert!(cache.bytes <= 1000);
        assert_eq!(cache.get("1", 0), None);
        assert_eq!(cache.get("100", 99), Some(vec![0; 100]));
        assert_eq!(cache.get("100", 100), None);
        cache.set("100".into(), vec![0; 2000], 0, 500, 1000);
        assert_eq!(cache.get("100", 0), None, "an oversized value must not leave the old one in place");
    }
}
