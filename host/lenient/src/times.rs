//! Brings times into the range that `jiff` can hold.
//!
//! The API server keeps a time of any year, and writes those outside 0 to 9999 in a form that is not RFC 3339.

use jiff::Timestamp;
use serde_json::Value;

const EARLIEST: &str = "0001-01-01T00:00:00Z";
const LATEST: &str = "9999-12-30T00:00:00Z";

/// The maps whose keys and values are a user's own. Text there that looks like a time is only text.
const USER_MAPS: [&str; 4] = ["annotations", "data", "options", "volumeAttributes"];

/// The document with its times clamped, or none if it needs no change.
pub fn clamp(document: &[u8]) -> Option<Vec<u8>> {
    if !may_need_clamping(document) {
        return None;
    }
    let mut value = serde_json::from_slice(document).ok()?;
    clamp_within(&mut value);
    let mut clamped = serde_json::to_vec(&value).ok()?;
    clamped.push(b'\n');
    Some(clamped)
}

/// Looks at each string that ends in `Z`, which spares nearly every document from being parsed.
fn may_need_clamping(document: &[u8]) -> bool {
    memchr::memmem::find_iter(document, b"Z\"").any(|end| {
        let start = memchr::memrchr(b'"', &document[..end]).map_or(0, |quote| quote + 1);
        str::from_utf8(&document[start..=end]).is_ok_and(|text| nearest_in_range(text).is_some())
    })
}

fn clamp_within(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                clamp_within(item);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                if let Some(nearest) = field.as_str().filter(|_| names_a_time(name)).and_then(nearest_in_range) {
                    *field = nearest.into();
                } else if !USER_MAPS.contains(&name.as_str()) {
                    clamp_within(field);
                }
            }
        }
        _ => {}
    }
}

/// Kubernetes' conventions: `startTime`, `creationTimestamp`, `finishedAt`, and a taint's `timeAdded`.
fn names_a_time(field: &str) -> bool {
    field == "timeAdded" || ["Time", "Timestamp", "At"].iter().any(|ending| field.ends_with(ending))
}

/// None unless `text` is a time that is out of range.
fn nearest_in_range(text: &str) -> Option<&'static str> {
    let (before_year_zero, unsigned) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let (year, rest) = unsigned.split_once('-')?;
    // No label's value has a colon, so one such as `20261227-120000Z` is never taken for a time.
    let is_time = rest.contains(':') && rest.ends_with('Z');
    let year: u64 = year.parse().ok().filter(|_| is_time)?;
    if before_year_zero {
        return Some(EARLIEST);
    }
    (year >= 9999 && text.parse::<Timestamp>().is_err()).then_some(LATEST)
}
