//! Drops `metadata.managedFields`, which nothing in Davit reads.
//!
//! An object's author can put nearly anything there: bytes that are not UTF-8, nesting of any depth, and any time.

use std::borrow::Cow;

use serde::de::IgnoredAny;

/// This cannot occur inside a string, where quotes are escaped, nor in a map of a user's own keys, whose values are
/// never lists.
const LIST_START: &[u8] = br#""managedFields":["#;

/// Replaces each list of managed fields with `null`.
pub fn remove(document: &[u8]) -> Cow<'_, [u8]> {
    let (mut kept, mut rest) = (Vec::new(), document);
    while let Some(found) = memchr::memmem::find(rest, LIST_START) {
        let (before, list) = rest.split_at(found + LIST_START.len() - 1);
        let Some(length) = value_length(list) else { break };
        kept.extend_from_slice(before);
        kept.extend_from_slice(b"null");
        rest = &list[length..];
    }
    if kept.is_empty() {
        return Cow::Borrowed(document);
    }
    kept.extend_from_slice(rest);
    Cow::Owned(kept)
}

/// `serde_json` skips an ignored value without recursing, and without checking its strings for UTF-8.
fn value_length(json: &[u8]) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some(values.byte_offset())
}
