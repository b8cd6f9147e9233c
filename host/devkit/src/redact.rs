//! Keeping secrets out of what is printed or recorded.

use base64::prelude::{BASE64_STANDARD, Engine};
use davit_sandbox::ProviderConfig;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

/// A shorter value would be found inside too much else.
const SHORTEST: usize = 4;

/// Secret values, each replaced wherever it occurs, so that what is left still agrees with itself.
#[derive(Default)]
pub struct Redactions(Vec<String>);

/// Whether a field, header or setting of this name holds a credential.
pub fn is_sensitive(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_'], "");
    let endings = ["password", "secret", "secretid", "token", "auth", "authorization", "cookie", "securevalue", "key"];
    // A server's user data usually holds the token with which it joins its cluster.
    name == "userdata" || name != "key" && endings.iter().any(|ending| name.ends_with(ending))
}

/// Leaves out the parts of a request that hold credentials inside other encoded data, where no search finds them.
pub fn without_sealed(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_sealed).collect(),
        Value::Object(fields) => {
            let open = fields.into_iter().filter(|(name, _)| name != "protectedSettings");
            open.map(|(name, inner)| (name, without_sealed(inner))).collect()
        }
        other => other,
    }
}

impl Redactions {
    pub fn of_settings(config: &ProviderConfig) -> Self {
        let mut redactions = Self::default();
        redactions.learn(&json!([config.settings, config.env]));
        redactions
    }

    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST && !self.0.iter().any(|known| known == secret) {
            self.0.push(secret.into());
        }
    }

    /// Finds values under sensitive names, and the contents of files that are marked secret.
    pub fn learn(&mut self, value: &Value) {
        for item in value.as_array().into_iter().flatten() {
            self.learn(item);
        }
        for (name, inner) in value.as_object().into_iter().flatten() {
            match inner.as_str() {
                Some(text) if is_sensitive(name) || name == "content" && value["secret"] == true => self.add(text),
                _ => self.learn(inner),
            }
        }
    }

    /// Replaces each secret as it is, in a JSON string, in a URL and in base64.
    pub fn apply(&self, text: &str) -> String {
        let forms: [fn(&str) -> String; 4] = [
            str::to_owned,
            |plain| json!(plain).to_string().trim_matches('"').to_owned(),
            |plain| utf8_percent_encode(plain, NON_ALPHANUMERIC).to_string(),
            |plain| BASE64_STANDARD.encode(plain),
        ];
        let mut numbered: Vec<_> = (1..).zip(&self.0).collect();
        // Another secret in base64 must become that one's placeholder in base64.
        numbered.retain(|(_, secret)| !self.0.iter().any(|other| BASE64_STANDARD.encode(other) == **secret));
        numbered.sort_by_key(|(_, secret)| std::cmp::Reverse(secret.len()));
        let mut text = text.to_owned();
        for (number, secret) in numbered {
            for form in forms {
                text = text.replace(&form(secret), &form(&format!("REDACTED{number}")));
            }
        }
        text
    }

    /// Like [`Self::apply`], for every string in a value.
    pub fn apply_within(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.apply(text),
            Value::Array(items) => {
                for item in items {
                    self.apply_within(item);
                }
            }
            Value::Object(fields) => {
                for inner in fields.values_mut() {
                    self.apply_within(inner);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_goes_in_each_form_and_plain_values_stay() {
        let mut redactions = Redactions::default();
        redactions
            .learn(&json!([{ "workspaceKey": "a\"b c", "key": "name" }, { "secret": true, "content": "a\"b cd" }]));
        redactions.learn(&json!({ "token": "YSJiIGM=" }));
        let text = r#"a"b c, a\"b c, a%22b%20c, YSJiIGM=, a"b cd, name"#;
        assert_eq!(redactions.apply(text), "REDACTED1, REDACTED1, REDACTED1, UkVEQUNURUQx, REDACTED2, name");
    }
}
