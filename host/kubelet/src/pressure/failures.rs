//! Pods whose files could not be measured. A passing fault must cost no pod its life, and one that lasts must not let
//! the disk fill.

use std::collections::HashMap;

use davit_model::{PodFiles, Result};

/// A pod that has failed this often no longer puts an eviction off.
const TRIES: u32 = 3;
/// The reason of a provider's error for a pod whose files take too long to count. That is a finding, not a fault.
const TOO_MANY_FILES: &str = "TooManyFiles";

/// The failures in one shortage, by the pods' UIDs.
#[derive(Default)]
pub(super) struct Failures(HashMap<String, u32>);

impl Failures {
    /// Takes in one round of measurements, and returns whether a pod may be chosen by them.
    pub fn allow_a_choice<'a>(&mut self, uids: impl Iterator<Item = &'a str>, files: &[Result<PodFiles>]) -> bool {
        let is_fault = |files: &Result<PodFiles>| files.as_ref().is_err_and(|error| error.reason != TOO_MANY_FILES);
        let mut may_pass = false;
        for (uid, _) in uids.zip(files).filter(|(_, files)| is_fault(files)) {
            let count = self.0.entry(uid.to_owned()).or_default();
            *count = count.saturating_add(1);
            may_pass |= *count < TRIES;
        }
        // If nothing can be measured, the fault is not the pods'.
        let is_blind = files.iter().all(Result::is_err) && files.iter().any(is_fault);
        !may_pass && !is_blind
    }
}

#[cfg(test)]
mod tests {
    use davit_model::{Error, ErrorKind};

    use super::*;

    /// Each round names those of the pods `a`, `b` and `c` that fail.
    fn choices<const N: usize>(rounds: [&str; N]) -> [bool; N] {
        let (mut failures, uids) = (Failures::default(), ["a", "b", "c"]);
        rounds.map(|failing| {
            let fault = || Error::new(ErrorKind::Unavailable, "the meter is away");
            let files = uids.map(|uid| if failing.contains(uid) { Err(fault()) } else { Ok(PodFiles::default()) });
            failures.allow_a_choice(uids.into_iter(), &files)
        })
    }

    #[test]
    fn only_a_pod_that_keeps_failing_is_judged_unmeasured() {
        assert_eq!(choices(["a", "a", "a", "ab", ""]), [false, false, true, false, true]);
        assert_eq!(choices(["a", "b", "c"]), [false; 3]);
        assert_eq!(choices(["abc"; 4]), [false; 4]);
    }
}
