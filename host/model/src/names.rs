//! The API server's rules for names and labels.

pub fn is_label_text(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

pub fn is_dns_name(text: &str) -> bool {
    let is_part = |part: &str| is_label_text(part) && !part.contains(|c: char| c == '_' || c.is_ascii_uppercase());
    text.len() <= 253 && text.split('.').all(is_part)
}

pub fn is_qualified_name(text: &str) -> bool {
    text.split_once('/').map_or(is_label_text(text), |(domain, name)| is_dns_name(domain) && is_label_text(name))
}
