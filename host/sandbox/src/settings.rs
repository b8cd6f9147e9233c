//! The operator's settings, checked against a component's description.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context as _, bail};
use davit_files::{expand_home, rebase};
use davit_model::text::{fold, suggestion};
use davit_model::{Description, Pairs, Setting, SettingKind};

use crate::config::ProviderConfig;

fn answers_to(setting: &Setting, key: &str) -> bool {
    let key = fold(key);
    setting.aliases.iter().chain([&setting.name]).any(|name| fold(name) == key)
}

impl ProviderConfig {
    /// Makes relative paths, in settings and in grants, start at `folder`.
    pub fn rebase(&mut self, folder: &Path, description: &Description) {
        let paths = || description.settings.iter().filter(|setting| setting.kind == SettingKind::Path);
        for (key, value) in &mut self.settings {
            if paths().any(|setting| answers_to(setting, key)) && !value.contains(':') {
                rebase(value, folder);
            }
        }
        self.grants.rebase(folder);
    }
}

pub(crate) struct Value {
    pub text: String,
    /// The key or environment variable that gave it; none for a default.
    pub given_as: Option<String>,
    pub host_only: bool,
}

/// By the names that the description gives them.
pub(crate) struct Settings(BTreeMap<String, Value>);

impl Settings {
    /// `secrets` holds the folded keys whose values no guest may see, whatever it calls them.
    pub fn resolve(
        description: &Description,
        config: &ProviderConfig,
        secrets: &BTreeSet<String>,
    ) -> anyhow::Result<Self> {
        let for_credentials: Vec<_> = config.grants.credential_settings().map(|(_, setting)| fold(setting)).collect();
        for key in config.settings.keys().filter(|key| !for_credentials.contains(&fold(key))) {
            if !description.settings.iter().any(|setting| answers_to(setting, key)) {
                bail!(unknown(description, key));
            }
        }
        let mut values = BTreeMap::new();
        for setting in &description.settings {
            let given = given(setting, config)?;
            let Some(raw) = given.map(|(_, value)| value).or(setting.default.as_ref()) else {
                if setting.required {
                    let Setting { name, help, .. } = setting;
                    bail!(
                        "provider {} needs the setting `{name}` ({help}); give it with --set {name}=VALUE or under settings",
                        description.name
                    );
                }
                continue;
            };
            let given_as = given.map(|(key, _)| key.trim().to_owned());
            let host_only = setting.host_only || given_as.as_ref().is_some_and(|key| secrets.contains(&fold(key)));
            let text = parse(setting.kind, raw).with_context(|| {
                let shown = if host_only { "the value given".into() } else { format!("{raw:?}") };
                format!("the setting `{}` must be {}, and {shown} is not", setting.name, expected(setting.kind))
            })?;
            values.insert(setting.name.clone(), Value { text, given_as, host_only });
        }
        Ok(Self(values))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// What the guest sees.
    pub fn visible(&self) -> Pairs {
        self.0
            .iter()
            .filter(|(_, value)| !value.host_only)
            .map(|(name, value)| (name.clone(), value.text.clone()))
            .collect()
    }

    pub fn secret_keys(&self) -> impl Iterator<Item = String> {
        self.0.values().filter(|value| value.host_only).filter_map(|value| value.given_as.as_deref().map(fold))
    }

    /// Whether the operator wrote this host name in a setting, alone or in a URL.
    pub fn name_host(&self, host: &str) -> bool {
        let mut given = self.0.values().filter(|value| value.given_as.is_some());
        given.any(|value| value.text.split(['/', ':', '@']).any(|part| part.eq_ignore_ascii_case(host)))
    }
}

/// An empty value counts as none, unless it is there to clear a default text.
fn given<'a>(setting: &Setting, config: &'a ProviderConfig) -> anyhow::Result<Option<(&'a String, &'a String)>> {
    let may_be_empty = setting.kind == SettingKind::Text && setting.default.is_some() && !setting.required;
    let mut named = config
        .settings
        .iter()
        .filter(|(key, value)| answers_to(setting, key) && (may_be_empty || !value.trim().is_empty()));
    let Some(first) = named.next() else {
        let variables = setting.env.iter().filter(|_| config.trusted);
        return Ok(variables
            .filter_map(|name| config.env.get_key_value(name))
            .find(|(_, value)| !value.trim().is_empty()));
    };
    if let Some((other, _)) = named.find(|(_, value)| value.trim() != first.1.trim()) {
        bail!("`{}` and `{other}` are the same setting, with different values; keep one", first.0);
    }
    Ok(Some(first))
}

fn unknown(description: &Description, key: &str) -> String {
    let names: Vec<_> = description.settings.iter().map(|setting| setting.name.as_str()).collect();
    let problem = format!("provider {} has no setting `{key}`", description.name);
    match suggestion(key, names.iter().copied()) {
        close if !close.is_empty() => problem + &close,
        _ if names.is_empty() => problem + "; it takes none",
        _ => format!("{problem}; its settings are {}", names.join(", ")),
    }
}

fn parse(kind: SettingKind, raw: &str) -> Option<String> {
    let trimmed = raw.trim();
    match kind {
        // Several lines are a script or a file, whose spaces matter.
        SettingKind::Text => Some(if trimmed.contains('\n') { raw } else { trimmed }.to_owned()),
        SettingKind::Path => Some(expand_home(trimmed)),
        SettingKind::Integer => trimmed.parse::<i64>().ok().map(|number| number.to_string()),
        SettingKind::Number => trimmed.parse::<f64>().ok().filter(|number| number.is_finite()).map(|n| n.to_string()),
        SettingKind::Boolean => match &*trimmed.to_lowercase() {
            "true" | "yes" | "on" | "1" => Some("true".into()),
            "false" | "no" | "off" | "0" => Some("false".into()),
            _ => None,
        },
    }
}

fn expected(kind: SettingKind) -> &'static str {
    match kind {
        SettingKind::Text | SettingKind::Path => "text",
        SettingKind::Integer => "a whole number",
        SettingKind::Number => "a number",
        SettingKind::Boolean => "true or false",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setting(name: &str, kind: SettingKind) -> Setting {
        let (help, env, aliases) = ("help".into(), vec![name.to_uppercase()], vec![format!("Old{name}")]);
        Setting { name: name.into(), kind, help, required: false, default: None, host_only: false, env, aliases }
    }

    fn resolve(given: &[(&str, &str)], trusted: bool, secrets: &[&str]) -> Result<Vec<String>, String> {
        let settings = vec![
            Setting { required: true, ..setting("resource-group", SettingKind::Text) },
            Setting { default: Some("no".into()), ..setting("debug", SettingKind::Boolean) },
            Setting { host_only: true, ..setting("pin", SettingKind::Integer) },
        ];
        let description = Description { name: "cloud".into(), version: "1".into(), summary: String::new(), settings };
        let config = ProviderConfig {
            settings: given.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect(),
            env: [("RESOURCE-GROUP".into(), "ambient".into())].into(),
            trusted,
            ..ProviderConfig::default()
        };
        let resolved = Settings::resolve(&description, &config, &secrets.iter().map(|key| fold(key)).collect());
        let visible = resolved.map_err(|error| error.to_string())?.visible();
        Ok(visible.into_iter().map(|(name, value)| format!("{name}={value}")).collect())
    }

    #[test]
    fn keys_and_values_are_read_as_people_type_them() {
        let given = [("ResourceGroup ", " pods\r\n"), ("old_debug", "Yes"), ("pin", "7")];
        assert_eq!(resolve(&given, false, &[]).unwrap(), ["debug=true", "resource-group=pods"]);
    }

    #[test]
    fn only_a_trusted_component_reads_the_environment() {
        assert_eq!(resolve(&[], true, &[]).unwrap(), ["debug=false", "resource-group=ambient"]);
        assert!(resolve(&[], false, &[]).unwrap_err().contains("--set resource-group=VALUE"));
    }

    #[test]
    fn a_secret_stays_hidden_under_another_name() {
        assert_eq!(resolve(&[("old-resource-group", "x")], false, &["old-resource-group"]).unwrap(), ["debug=false"]);
    }

    #[test]
    fn mistakes_are_named() {
        for (given, message) in [
            (&[("resorce-group", "x")][..], "did you mean `resource-group`?"),
            (&[("zone", "x")], "its settings are resource-group, debug, pin"),
            (&[("debug", "maybe")], "must be true or false, and \"maybe\" is not"),
            (&[("pin", "hunter2")], "and the value given is not"),
            (&[("debug", "yes"), ("DEBUG", "no")], "the same setting"),
        ] {
            let error = resolve(given, true, &[]).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }
}
