//! Timestamps, which are nanoseconds since 1970, as text.

use chrono::{DateTime, SecondsFormat};

use crate::Timestamp;

pub const MILLISECOND: Timestamp = 1_000_000;
pub const SECOND: Timestamp = 1_000 * MILLISECOND;

/// Reads RFC 3339. None for other text, and for times up to 1970, by which backends mean "never".
pub fn parse(text: &str) -> Option<Timestamp> {
    let nanoseconds = DateTime::parse_from_rfc3339(text).ok()?.timestamp_nanos_opt()?;
    Timestamp::try_from(nanoseconds).ok().filter(|time| *time > 0)
}

/// Writes RFC 3339 in UTC, with a fraction only if there is one.
pub fn format(time: Timestamp) -> String {
    DateTime::from_timestamp_nanos(time.try_into().unwrap_or(i64::MAX)).to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_and_fractions_are_kept() {
        let time = parse("2024-02-29T14:00:00.000000123+02:00").unwrap();
        assert_eq!(time, 1_709_208_000 * SECOND + 123);
        assert_eq!(format(time), "2024-02-29T12:00:00.000000123Z");
        assert_eq!(format(SECOND), "1970-01-01T00:00:01Z");
    }

    #[test]
    fn zero_times_are_no_time() {
        for text in ["0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "", "soon"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
