//! Handling text that comes from guests, backends and people.

/// At most `limit` bytes, with no control characters but newlines and tabs.
pub fn paragraph(text: &str, limit: usize) -> String {
    text[..text.floor_char_boundary(limit)].replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), " ")
}

/// At most `limit` bytes, with no control characters, so that it cannot forge a second line of the log.
pub fn line(text: &str, limit: usize) -> String {
    text[..text.floor_char_boundary(limit)].replace(char::is_control, " ")
}

/// `ResourceGroup`, `resource_group` and `resource-group` are one key.
pub fn fold(key: &str) -> String {
    key.trim().to_lowercase().replace(['-', '_'], "")
}

/// "; did you mean `x`?", if one of the candidates is close.
pub fn suggestion<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&fold(wrong), &fold(name)), name));
    let best = scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, name)| format!("; did you mean `{name}`?")).unwrap_or_default()
}
