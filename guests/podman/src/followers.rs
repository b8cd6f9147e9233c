//! Who follows a pod's logs. A deleted pod's files go moments after its last line, so its removal waits for them a little.

use davit_sdk::*;

/// Longer than a follower waits for a line. One whose user has left cannot say so, and expires.
const PRESENT_FOR_MS: u32 = 10_000;
const LONGEST_WAIT: Timestamp = 3 * time::SECOND;

/// When each follower began, which tells them apart, and until when it counts.
type Followers = Vec<(Timestamp, Timestamp)>;

/// Counts as following until it is dropped, as long as it renews.
pub struct Follower {
    uid: String,
    began: Timestamp,
}

impl Follower {
    pub fn begin(uid: &str) -> Self {
        let follower = Self { uid: uid.into(), began: host::now() };
        follower.renew();
        follower
    }

    pub fn renew(&self) {
        self.count_until(host::now() + Timestamp::from(PRESENT_FOR_MS) * time::MILLISECOND);
    }

    fn count_until(&self, until: Timestamp) {
        let mut followers = present(&self.uid);
        followers.retain(|(began, _)| *began != self.began);
        followers.push((self.began, until));
        cache::set(&key(&self.uid), &followers, PRESENT_FOR_MS);
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.count_until(0);
    }
}

/// Whether the pod's removal should be put off for a moment more.
pub fn are_awaited(uid: &str) -> bool {
    if present(uid).is_empty() {
        return false;
    }
    let key = format!("followers-awaited/{uid}");
    let since = cache::get(&key).unwrap_or_else(host::now);
    cache::set(&key, &since, PRESENT_FOR_MS);
    host::now() < since.saturating_add(LONGEST_WAIT)
}

fn present(uid: &str) -> Followers {
    let mut followers: Followers = cache::get(&key(uid)).unwrap_or_default();
    followers.retain(|(_, until)| *until > host::now());
    followers
}

fn key(uid: &str) -> String {
    format!("followers/{uid}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_waits_for_the_last_follower_but_not_for_long() {
        let first = Follower::begin("a");
        testing::set_now(testing::START + 1);
        let (second, _stuck) = (Follower::begin("a"), Follower::begin("b"));
        drop(first);
        assert_eq!(["a", "b", "c"].map(are_awaited), [true, true, false]);
        drop(second);
        assert!(!are_awaited("a"));
        testing::set_now(testing::START + 1 + LONGEST_WAIT);
        assert!(!are_awaited("b"));
    }
}
