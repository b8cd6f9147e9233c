//! A cache of TokenReviews and SubjectAccessReviews.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

const CAPACITY: usize = 8192;
const CONCURRENT_REVIEWS: usize = 16;
const REVIEW_DEADLINE: Duration = Duration::from_secs(15);

/// Remembers the API server's answers, and bounds how many questions callers can make this process ask it at once.
/// Questions are kept as digests, since they hold tokens.
pub(super) struct ReviewCache<T> {
    answers: Mutex<HashMap<[u8; 32], (Instant, T)>>,
    asking: Semaphore,
}

impl<T: Clone> ReviewCache<T> {
    pub(super) fn new() -> Self {
        Self { answers: Mutex::default(), asking: Semaphore::new(CONCURRENT_REVIEWS) }
    }

    /// `ask` gives the answer and how long to keep it. Failures are not kept.
    pub(super) async fn get(
        &self,
        question: &[u8],
        ask: impl Future<Output = anyhow::Result<(T, Duration)>>,
    ) -> anyhow::Result<T> {
        let key = Sha256::digest(question).into();
        if let Some(answer) = self.known(&key) {
            return Ok(answer);
        }
        timeout(REVIEW_DEADLINE, async {
            let _turn = self.asking.acquire().await?;
            if let Some(answer) = self.known(&key) {
                return Ok(answer);
            }
            let (answer, lifetime) = ask.await?;
            self.keep(key, answer.clone(), lifetime);
            Ok(answer)
        })
        .await?
    }

    fn known(&self, key: &[u8; 32]) -> Option<T> {
        self.answers.lock().get(key).filter(|(expiry, _)| *expiry > Instant::now()).map(|(_, answer)| answer.clone())
    }

    fn keep(&self, key: [u8; 32], answer: T, lifetime: Duration) {
        let mut answers = self.answers.lock();
        if answers.len() >= CAPACITY {
            // The half that expires first goes. Refusals are short-lived, so a flood of them displaces little else.
            let mut expiries: Vec<_> = answers.values().map(|(expiry, _)| *expiry).collect();
            let median = *expiries.select_nth_unstable(CAPACITY / 2).1;
            answers.retain(|_, (expiry, _)| *expiry > median);
        }
        answers.insert(key, (Instant::now() + lifetime, answer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answer(reviews: &ReviewCache<u32>, question: &str, fresh: u32, seconds: u64) -> u32 {
        reviews.get(question.as_bytes(), async { Ok((fresh, Duration::from_secs(seconds))) }).await.unwrap()
    }

    #[tokio::test]
    async fn answers_expire_and_a_flood_of_refusals_neither_grows_the_cache_nor_empties_it() {
        let reviews = ReviewCache::new();
        assert_eq!((answer(&reviews, "brief", 1, 0).await, answer(&reviews, "brief", 2, 0).await), (1, 2));
        answer(&reviews, "good", 1, 600).await;
        for guess in 0..CAPACITY * 2 {
            answer(&reviews, &guess.to_string(), 0, 30).await;
        }
        assert!(reviews.answers.lock().len() <= CAPACITY);
        assert_eq!(answer(&reviews, "good", 2, 600).await, 1);
    }
}
