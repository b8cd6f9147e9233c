//! Declaring settings, and reading them.

use std::fmt::Display;
use std::str::FromStr;

use crate::{Error, Pairs, Result, Setting, SettingKind, host, lookup, pairs, strings};

impl Setting {
    pub fn new(name: &str, kind: SettingKind, help: &str) -> Self {
        Self {
            name: name.into(),
            kind,
            help: help.into(),
            required: false,
            default: None,
            host_only: false,
            env: Vec::new(),
            aliases: Vec::new(),
        }
    }

    pub fn text(name: &str, help: &str) -> Self {
        Self::new(name, SettingKind::Text, help)
    }

    pub fn integer(name: &str, help: &str) -> Self {
        Self::new(name, SettingKind::Integer, help)
    }

    pub fn number(name: &str, help: &str) -> Self {
        Self::new(name, SettingKind::Number, help)
    }

    pub fn boolean(name: &str, help: &str) -> Self {
        Self::new(name, SettingKind::Boolean, help)
    }

    pub fn path(name: &str, help: &str) -> Self {
        Self::new(name, SettingKind::Path, help)
    }

    #[must_use]
    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    #[must_use]
    pub fn default_to(self, value: impl Into<String>) -> Self {
        Self { default: Some(value.into()), ..self }
    }

    /// The host keeps it for a credential, and the guest never sees it.
    #[must_use]
    pub fn host_only(self) -> Self {
        Self { host_only: true, ..self }
    }

    #[must_use]
    pub fn env<S: Into<String>>(self, variables: impl IntoIterator<Item = S>) -> Self {
        Self { env: strings(variables), ..self }
    }

    #[must_use]
    pub fn aliases<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Self {
        Self { aliases: strings(names), ..self }
    }
}

/// The node's settings, with defaults applied. An empty value counts as unset.
#[derive(Clone, Default)]
pub struct Settings(Pairs);

impl Settings {
    pub fn load() -> Self {
        Self(host::settings())
    }

    pub fn from_pairs<K: Into<String>, V: Into<String>>(values: impl IntoIterator<Item = (K, V)>) -> Self {
        Self(pairs(values))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        lookup(&self.0, name).filter(|value| !value.is_empty())
    }

    pub fn require(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| missing(name))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let refuse = |value, error| Error::invalid(format!("setting `{name}` cannot be `{value}`: {error}"));
        self.get(name).map(|value| value.trim().parse().map_err(|error| refuse(value, error))).transpose()
    }

    pub fn require_parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.parse(name)?.ok_or_else(|| missing(name))
    }

    /// A boolean setting; false if unset.
    pub fn flag(&self, name: &str) -> bool {
        self.get(name) == Some("true")
    }

    /// The items of a comma-separated setting, trimmed and without blanks.
    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
    }
}

fn missing(name: &str) -> Error {
    Error::invalid(format!("setting `{name}` is missing: add --set {name}=VALUE"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        let settings = Settings::from_pairs([("count", " 7 "), ("servers", "a, b,,c "), ("blank", "")]);
        assert_eq!(settings.parse::<u8>("count"), Ok(Some(7)));
        assert_eq!(settings.list("servers"), ["a", "b", "c"]);
        assert_eq!(settings.get("blank"), None);
    }

    #[test]
    fn errors_name_the_setting() {
        let settings = Settings::from_pairs([("count", "many")]);
        assert!(settings.parse::<u8>("count").unwrap_err().message.starts_with("setting `count` cannot be `many`"));
        assert!(settings.require("socket").unwrap_err().message.contains("--set socket="));
    }
}
