//! The short form in which scenarios write the interface's values: WIT names, and defaults for whatever is left out.

use std::collections::HashMap;

use anyhow::Result;
use davit_model::WorkloadId;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::{Error, Value, json};

use crate::defaults::START;

const UID: &str = "11111111-2222-3333-4444-555555555555";

/// In results, the fields that hold an enum or a variant, pairs, and a time.
const CASE_FIELDS: [&str; 2] = ["kind", "state"];
const PAIR_FIELDS: [&str; 5] = ["allocatable", "capacity", "labels", "settings", "values"];
const TIME_FIELDS: [&str; 5] = ["finished", "log-times", "running", "started", "time"];

/// The last handle of each workload, which the host would hand back.
#[derive(Default)]
pub struct Handles(HashMap<(String, u64), String>);

impl Handles {
    /// `result` is the written result of a call about `ids`.
    pub fn learn(&mut self, ids: &[WorkloadId], result: &Value) {
        for (index, id) in ids.iter().enumerate() {
            let places = [&result["handle"], &result["report"]["handle"], &result[index]["ok"]["handle"]];
            if let Some(handle) = places.into_iter().find_map(Value::as_str) {
                self.0.insert((id.uid.clone(), id.attempt.into()), handle.into());
            }
        }
    }
}

pub fn read<T: DeserializeOwned>(value: &Value, handles: &Handles) -> Result<T> {
    Ok(T::deserialize(Shorthand { value: value.clone(), name: "", handles })?)
}

pub fn write(value: &impl Serialize) -> Value {
    shorten("", json!(value))
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn shorten(field: &str, value: Value) -> Value {
    match value {
        Value::Object(map) => {
            let entry = |(key, inner): (String, Value)| (kebab(&key), shorten(&kebab(&key), inner));
            map.into_iter().map(entry).collect()
        }
        Value::Array(items) if PAIR_FIELDS.contains(&field) && items.iter().all(Value::is_array) => {
            items.iter().map(|pair| (text(&pair[0]), pair[1].clone())).collect()
        }
        Value::Array(items) => items.into_iter().map(|item| shorten(field, item)).collect(),
        Value::String(case) if CASE_FIELDS.contains(&field) => kebab(&case).into(),
        Value::Number(number) if TIME_FIELDS.contains(&field) => {
            json!(number.as_i128().and_then(|nanoseconds| Timestamp::from_nanosecond(nanoseconds).ok()))
        }
        other => other,
    }
}

/// The WIT's spelling of a generated field or case.
fn kebab(name: &str) -> String {
    let mut spelt = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !spelt.is_empty() {
            spelt.push('-');
        }
        spelt.push(if letter == '_' { '-' } else { letter.to_ascii_lowercase() });
    }
    spelt
}

/// Which of `names` a scenario means, whatever its letter case and hyphens.
fn match_name(written: &str, names: &'static [&'static str], place: &str) -> Result<&'static str, Error> {
    let plain = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    names.iter().copied().find(|name| plain(name) == plain(written)).ok_or_else(|| {
        let known: Vec<_> = names.iter().map(|name| kebab(name)).collect();
        Error::custom(format!("`{written}` is unknown in {place}; it takes: {}", known.join(", ")))
    })
}

fn defaults(record: &str, given: &Value, handles: &Handles) -> Value {
    match record {
        "WorkloadId" => {
            let uid = given.get("uid").map_or(UID.into(), text);
            let handle = handles.0.get(&(uid, given["attempt"].as_u64().unwrap_or(0)));
            json!({ "uid": UID, "namespace": "default", "name": "web", "handle": handle })
        }
        "Workload" => {
            json!({ "containers": [{}], "hostname": "web", "restart_policy": "never", "grace_seconds": 30, "created": START })
        }
        "Container" => json!({ "name": "main", "image": "busybox:1.36", "pull_policy": "if-not-present" }),
        "File" => json!({ "mode": 0o644 }),
        "Port" => json!({ "protocol": "TCP" }),
        "HttpGet" => json!({ "scheme": "http", "path": "/" }),
        "LogRequest" | "SignalArgs" | "SessionArgs" => json!({ "container": "main" }),
        "VolumeRequest" => {
            json!({ "name": "pvc-1", "claim": "default/data", "bytes": 1 << 30, "access_modes": ["ReadWriteOnce"] })
        }
        "DeleteVolumeArgs" => json!({ "name": "pvc-1" }),
        "IdsArgs" => json!({ "ids": [{}] }),
        _ => Value::Null,
    }
}

/// Reads a value as whatever type is asked for. Null is each type's default.
struct Shorthand<'a> {
    value: Value,
    /// The nearest field's name, for messages.
    name: &'static str,
    handles: &'a Handles,
}

impl Shorthand<'_> {
    fn inner(&self, name: &'static str, value: Value) -> Self {
        Self { value, name, handles: self.handles }
    }

    fn place(&self) -> String {
        if self.name.is_empty() { "`call`".into() } else { format!("`{}`", kebab(self.name)) }
    }

    fn type_error(&self, wanted: &str) -> Error {
        Error::custom(format!("{} takes {wanted}, not {}", self.place(), self.value))
    }
}

impl<'de> IntoDeserializer<'de, Error> for Shorthand<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! integers {
    ($($method:ident)+) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let time = self.value.as_str().and_then(|text| text.parse::<Timestamp>().ok());
            let number = match (&self.value, time) {
                (Value::Null, _) => json!(0),
                (_, Some(time)) => json!(u64::try_from(time.as_nanosecond()).ok()),
                (other, None) => other.clone(),
            };
            number.$method(visitor).map_err(|_| self.type_error("a whole number in its range"))
        })+
    };
}

impl<'de> Deserializer<'de> for Shorthand<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.value.deserialize_any(visitor)
    }

    integers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i32);

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let flag = self.value.as_bool().or(self.value.is_null().then_some(false));
        visitor.visit_bool(flag.ok_or_else(|| self.type_error("true or false"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // A map or a list becomes its JSON, which suits a volume's `json`.
        visitor.visit_string(text(&self.value))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match &self.value {
            Value::Null => Vec::new(),
            Value::Array(items) => items.clone(),
            Value::Object(map) => map.iter().map(|pair| json!(pair)).collect(),
            Value::String(text) if matches!(self.name, "content" | "secret") => text.bytes().map(Value::from).collect(),
            _ => return Err(self.type_error("a list")),
        };
        SeqDeserializer::new(items.into_iter().map(|item| self.inner(self.name, item))).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        record: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if !self.value.is_object() && !self.value.is_null() {
            return Err(self.type_error("a map"));
        }
        let mut values = defaults(record, &self.value, self.handles);
        for (key, value) in self.value.as_object().into_iter().flatten() {
            values[match_name(key, fields, &self.place())?] = value.clone();
        }
        visitor.visit_map(MapDeserializer::new(
            fields.iter().map(|field| (*field, self.inner(field, values[field].clone()))),
        ))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        kind: &'static str,
        cases: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (case, payload) = match &self.value {
            Value::Null => (cases[0], Value::Null),
            Value::Object(map) if map.len() == 1 => {
                map.iter().map(|(case, it)| (case.as_str(), it.clone())).next().unwrap_or_default()
            }
            plain if kind == "EnvValue" => ("Plain", plain.clone()),
            Value::String(case) => (case.as_str(), Value::Null),
            _ => return Err(self.type_error("one case")),
        };
        let case = match_name(case, cases, &self.place())?;
        visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new(
            [(case, self.inner(case, payload))].into_iter(),
        )))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i64 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct tuple_struct map identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use davit_model::*;

    use super::*;

    fn workload(value: Value) -> anyhow::Result<Workload> {
        read(&value, &Handles::default())
    }

    #[test]
    fn what_is_left_out_has_a_default() {
        let workload = workload(json!({
            "restart-policy": "OnFailure",
            "labels": { "version": 2 },
            "containers": [{ "limits": { "cpu": 500 }, "env": [{ "name": "A", "value": 1 }, { "value": { "pod-ip": null } }] }],
            "volumes": [{ "source": { "files": [{ "content": "hi" }] } }],
        }))
        .unwrap();
        assert_eq!((workload.id.name.as_str(), workload.restart_policy), ("web", RestartPolicy::OnFailure));
        assert_eq!(i128::from(workload.created), START.as_nanosecond());
        assert_eq!(workload.labels, [("version".into(), "2".into())]);
        let container = &workload.containers[0];
        assert_eq!((container.name.as_str(), &container.limits[..]), ("main", &[("cpu".into(), 500)][..]));
        assert_eq!(
            [&container.env[0].value, &container.env[1].value],
            [&EnvValue::Plain("1".into()), &EnvValue::PodIp]
        );
        let VolumeSource::Files(files) = &workload.volumes[0].source else { panic!() };
        assert_eq!((&files[0].content[..], files[0].mode), (&b"hi"[..], 0o644));
    }

    #[test]
    fn a_mistake_names_its_field() {
        let refusal = |container| workload(json!({ "containers": [container] })).unwrap_err().to_string();
        assert!(
            refusal(json!({ "imgae": "x" }))
                .starts_with("`imgae` is unknown in `containers`; it takes: name, role, image")
        );
        assert_eq!(refusal(json!({ "args": "ls" })), "`args` takes a list, not \"ls\"");
    }

    #[test]
    fn the_last_handle_is_handed_back_unless_it_is_lost() {
        let mut handles = Handles::default();
        handles.learn(&[workload(Value::Null).unwrap().id], &json!({ "handle": "h" }));
        let handle = |id| read::<WorkloadId>(&id, &handles).unwrap().handle;
        assert_eq!(handle(json!({})), Some("h".into()));
        assert_eq!([handle(json!({ "handle": null })), handle(json!({ "attempt": 1 }))], [None, None]);
    }

    #[test]
    fn results_are_written_as_arguments_are() {
        let report = json!({ "state": "active", "containers": [{ "image-id": "I", "state": { "running": START } }] });
        let written = write(&read::<Report>(&report, &Handles::default()).unwrap());
        super::super::pattern::check("it", &report, &written).unwrap();
    }
}
