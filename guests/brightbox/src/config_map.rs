//! What a config map says. Errors here are the map's own, and never quote its `user_data`.

use davit_sdk::Pairs;
use serde_json::Value;

#[derive(Clone, Default, PartialEq)]
pub struct GroupSpec {
    pub name: String,
    pub server_group: String,
    pub min: u32,
    pub max: u32,
    pub image: Option<String>,
    pub arch: Option<String>,
    pub server_type: Option<String>,
    pub zone: Option<String>,
    pub user_data: Option<String>,
    pub default_groups: Vec<String>,
    pub additional_groups: Vec<String>,
    pub labels: Pairs,
    /// Key, value and effect.
    pub taints: Vec<[String; 3]>,
}

/// `workers.a.example` is not cluster `example`'s: it belongs to cluster `a.example`.
pub fn belongs(name: &str, cluster: &str) -> bool {
    name.trim().split_once('.').is_some_and(|(own, rest)| !own.is_empty() && rest.eq_ignore_ascii_case(cluster))
}

struct Data<'a>(&'a Value);

impl Data<'_> {
    /// A blank value says nothing.
    fn raw(&self, key: &str) -> Result<Option<&str>, String> {
        match &self.0[key] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.trim().is_empty())),
            _ => Err(format!("`{key}` must be a string; put it in quotes")),
        }
    }

    fn text(&self, key: &str) -> Result<Option<String>, String> {
        Ok(self.raw(key)?.map(|text| text.trim().to_owned()))
    }

    fn count(&self, key: &str) -> Result<u32, String> {
        self.text(key)?.and_then(|text| text.parse().ok()).ok_or_else(|| format!("`{key}` must be a whole number"))
    }

    fn list(&self, key: &str) -> Result<Vec<String>, String> {
        let items = self.raw(key)?.unwrap_or_default().split(',').map(str::trim);
        Ok(items.filter(|item| !item.is_empty()).map(Into::into).collect())
    }
}

fn label(text: &str) -> (String, String) {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    (key.trim().into(), value.trim().into())
}

fn taint(text: &str) -> Result<[String; 3], String> {
    match text.rsplit_once(':').map(|(pair, effect)| (label(pair), effect.trim())) {
        Some(((key, value), effect @ ("NoSchedule" | "PreferNoSchedule" | "NoExecute"))) => {
            Ok([key, value, effect.into()])
        }
        _ => Err(format!("taint `{text}` must end in :NoSchedule, :PreferNoSchedule or :NoExecute")),
    }
}

impl GroupSpec {
    pub fn parse(name: &str, data: &Value) -> Result<Self, String> {
        let data = Data(data);
        let server_group = data.text("server_group")?.ok_or("it has no `server_group`")?;
        let (min, max) = (data.count("min")?, data.count("max")?);
        if min >= max {
            return Err(format!("`min` ({min}) is not below `max` ({max})"));
        }
        Ok(Self {
            name: name.trim().into(),
            server_group,
            min,
            max,
            image: data.text("image")?,
            arch: data.text("arch")?,
            server_type: data.text("type")?,
            zone: data.text("zone")?,
            user_data: data.raw("user_data")?.map(Into::into),
            default_groups: data.list("default_group")?,
            additional_groups: data.list("additional_groups")?,
            labels: data.list("labels")?.iter().map(|text| label(text)).collect(),
            taints: data.list("taints")?.iter().map(|text| taint(text)).collect::<Result<_, _>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with(key: &str, value: Value) -> Result<GroupSpec, String> {
        let mut data = json!({"server_group": "grp-1", "min": " 1", "max": "3\r\n", "region": 7});
        data[key] = value;
        GroupSpec::parse("a.k8s", &data)
    }

    #[test]
    fn only_maps_directly_under_the_cluster_belong() {
        assert!(belongs("workers.K8s.example", "k8s.example"));
        for name in ["workers.test.k8s.example", "k8s.example", ".k8s.example", "workers.xk8s.example"] {
            assert!(!belongs(name, "k8s.example"), "{name}");
        }
    }

    #[test]
    fn a_fault_names_its_key() {
        let faults = [("min", json!("x")), ("min", json!("3")), ("min", json!("4")), ("max", json!("-1"))];
        for (key, value) in faults.into_iter().chain([("server_group", json!(" ")), ("user_data", json!(["secret"]))]) {
            let message = with(key, value).err().unwrap();
            assert!(message.contains(key) && !message.contains("secret"), "{message}");
        }
        assert!(with("taints", json!("a=b")).is_err());
        assert!(GroupSpec::parse("a.k8s", &json!([1])).is_err());
    }

    #[test]
    fn blanks_and_spaces_say_nothing() {
        assert_eq!(with("image", json!(" ")).ok().unwrap().image, None);
        assert_eq!(with("additional_groups", json!("a, ,b ,")).ok().unwrap().additional_groups, ["a", "b"]);
        assert_eq!(with("taints", json!("gpu = yes: NoSchedule")).ok().unwrap().taints, [["gpu", "yes", "NoSchedule"]]);
    }
}
