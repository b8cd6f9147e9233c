//! virtual-kubelet's environment, provider files and flags, so that its deployments run unchanged.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};
use clap::{Arg, ArgAction, ArgMatches, Command};
use serde::Deserialize;

use crate::document::Document;
use crate::files;
use crate::node::ProviderTaint;
use crate::node_options::NodeOptions;
use crate::provider::Settings;
use crate::source::Source;
use crate::values::{Amount, Entry, Scalar, Taint};

type Environment = BTreeMap<String, String>;

const ACI_QUOTAS: [(&str, &str); 4] = [
    ("ACI_QUOTA_CPU", "cpu"),
    ("ACI_QUOTA_MEMORY", "memory"),
    ("ACI_QUOTA_POD", "pods"),
    ("ACI_QUOTA_GPU", "nvidia.com/gpu"),
];

fn variable<T: FromStr<Err: std::fmt::Display>>(env: &Environment, name: &str) -> Result<Option<T>> {
    let value = env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
    value.map(|value| value.parse().map_err(|error| anyhow!("{name}={value} is not valid: {error}"))).transpose()
}

pub fn from_environment(env: &Environment, source: &Source) -> Result<NodeOptions> {
    let mut options = NodeOptions {
        name: variable(env, "DEFAULT_NODE_NAME")?,
        port: variable(env, "KUBELET_PORT")?,
        node_ip: variable(env, "VKUBELET_POD_IP")?,
        tls_cert_file: variable(env, "APISERVER_CERT_LOCATION")?,
        tls_private_key_file: variable(env, "APISERVER_KEY_LOCATION")?,
        client_ca_file: variable(env, "APISERVER_CA_CERT_LOCATION")?,
        cluster_dns: variable(env, "KUBE_DNS_IP")?.map(|server| vec![server]),
        ..NodeOptions::default()
    };
    for (name, resource) in ACI_QUOTAS.into_iter().filter(|_| source.stem() == "aci") {
        if let Some(quantity) = variable::<String>(env, name)? {
            options.capacity.push(Amount::new(resource, &quantity).context(name)?);
        }
    }
    Ok(options)
}

/// A variable that is set but empty counts here, as it does there: that is how the value is made empty.
pub fn adjust_taint(taint: &mut ProviderTaint, flag_key: Option<&String>, env: &Environment) -> Result<()> {
    let key = env.get("VKUBELET_TAINT_KEY").or(flag_key).filter(|key| !key.is_empty()).unwrap_or(&taint.key);
    let value = env.get("VKUBELET_TAINT_VALUE");
    let effect = env.get("VKUBELET_TAINT_EFFECT").filter(|effect| !effect.is_empty());
    let checked = Taint::new(key, value.map_or("", |value| value), effect.map_or(taint.effect, |effect| effect))
        .context("the taint from VKUBELET_TAINT_KEY, VKUBELET_TAINT_VALUE and VKUBELET_TAINT_EFFECT")?;
    *taint = ProviderTaint { key: checked.key, value: value.and(Some(checked.value)), effect: checked.effect };
    Ok(())
}

/// Splits a `--provider-config` file into what concerns the node and the provider's own settings.
pub fn provider_config(path: &Path, source: &Source, node: &str) -> Result<(NodeOptions, Settings)> {
    let text = files::read_text(path)?;
    let named = || path.display().to_string();
    if source.stem() == "sim" {
        return Ok((mock_config(&text, node).with_context(named)?, Settings::new()));
    }
    let table: Settings = match text.trim_start().starts_with('{') {
        true => serde_json::from_str(&text).with_context(named)?,
        false => Document::read(path)?.parse()?,
    };
    let (mut options, mut settings) = (NodeOptions::default(), Settings::new());
    for (key, value) in table.into_iter().filter(|(_, value)| !value.0.is_empty()) {
        match key.to_lowercase().as_str() {
            resource @ ("cpu" | "memory" | "pods") => {
                options.capacity.push(Amount::new(resource, &value.0).with_context(named)?);
            }
            "operatingsystem" => options.os = Some(value.0.parse().with_context(named)?),
            _ => {
                settings.insert(key, value);
            }
        }
    }
    Ok((options, settings))
}

fn mock_config(text: &str, node: &str) -> Result<NodeOptions> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Mock {
        #[serde(alias = "CPU")]
        cpu: Option<Scalar>,
        #[serde(alias = "Memory")]
        memory: Option<Scalar>,
        #[serde(alias = "Pods")]
        pods: Option<Scalar>,
        #[serde(default, alias = "Others")]
        others: BTreeMap<String, Scalar>,
        #[serde(rename = "providerID", alias = "ProviderID")]
        provider_id: Option<String>,
    }
    let mut nodes: BTreeMap<String, Mock> =
        serde_json::from_str(text).context(r#"expected JSON like {"NODE": {"cpu": "2", "memory": "32Gi"}}"#)?;
    let mock = nodes.remove(node).with_context(|| {
        let names: Vec<_> = nodes.into_keys().collect();
        format!("there is no entry for node {node}; add one, or give --nodename one of: {}", names.join(", "))
    })?;
    let mut options = NodeOptions::default();
    for (resource, given, default) in
        [("cpu", mock.cpu, "20"), ("memory", mock.memory, "100Gi"), ("pods", mock.pods, "20")]
    {
        let given = given.map(|quantity| quantity.0).filter(|quantity| !quantity.is_empty());
        options.capacity.push(Amount::new(resource, given.as_deref().unwrap_or(default))?);
    }
    for (resource, quantity) in mock.others {
        options.capacity.push(Amount::new(&resource, &quantity.0)?);
    }
    if mock.provider_id.is_some() {
        tracing::warn!("providerID in the provider's configuration has no effect");
    }
    Ok(options)
}

/// Flags of virtual-kubelet and its Azure build, by the reason why they mean nothing here.
const IGNORED: &[(&str, &str)] = &[
    ("pod-sync-workers", "each pod has its own worker; --limit calls=N bounds the calls to the provider"),
    ("enable-node-lease", "leases are always on"),
    ("full-resync-period", "changes are watched; --sweep-interval sets how often orphans are sought"),
    ("startup-timeout", "an unreachable cluster ends the start at once"),
    ("stream-idle-timeout stream-creation-timeout", "streams have the kubelet's time-outs"),
    ("trace-exporter trace-service-name trace-tag trace-sample-rate", "traces are not exported; see --metrics-addr"),
    ("kube-api-qps kube-api-burst", "requests are bounded by concurrency, not by rate"),
    (
        "no-verify-clients authentication-token-webhook authentication-token-webhook-cache-ttl \
         authorization-webhook-cache-authorized-ttl authorization-webhook-cache-unauthorized-ttl",
        "every caller of the kubelet API is authenticated and authorised",
    ),
    (
        "klog.v klog.vmodule klog.logtostderr klog.alsologtostderr klog.alsologtostderrthreshold klog.stderrthreshold \
         klog.legacy_stderr_threshold_behavior klog.add_dir_header klog.log_backtrace_at klog.log_dir klog.log_file \
         klog.log_file_max_size klog.one_output klog.skip_headers klog.skip_log_headers",
        "logs go to standard error; see --log-level and --log-format",
    ),
];

fn ignored_flags() -> impl Iterator<Item = (&'static str, &'static str)> {
    IGNORED.iter().flat_map(|(names, reason)| names.split_whitespace().map(move |name| (name, *reason)))
}

/// The ones that were given.
pub struct IgnoredFlags(Vec<(&'static str, &'static str)>);

impl IgnoredFlags {
    pub fn note(&self) {
        for (name, reason) in &self.0 {
            tracing::warn!("--{name} has no effect: {reason}");
        }
    }
}

impl clap::FromArgMatches for IgnoredFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(ignored_flags().filter(|(name, _)| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for IgnoredFlags {
    fn augment_args(command: Command) -> Command {
        let flag = |(name, _)| Arg::new(name).long(name).num_args(0..=1).action(ArgAction::Append).hide(true);
        command.args(ignored_flags().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(pairs: &[(&str, &str)]) -> Environment {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    #[test]
    fn the_azure_file_gives_capacity_and_settings_and_quota_variables_win() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let source = Source::resolve("./aci.wasm").unwrap();
        let toml = "Region = \"westus\"\r\nOperatingSystem = \"Windows\"\r\nCPU = \"100\"\r\nPods = 50\r\n";
        let json = r#"{"Region": "westus", "OperatingSystem": "Windows", "CPU": "100", "Pods": 50}"#;
        for text in [toml, json] {
            std::fs::write(&file, text).unwrap();
            let (options, settings) = provider_config(file.path(), &source, "n").unwrap();
            assert_eq!(settings, [("Region".into(), Scalar("westus".into()))].into());
            let options = from_environment(&environment(&[("ACI_QUOTA_POD", "7")]), &source).unwrap().over(&options);
            let capacity: BTreeMap<_, _> = options.capacity.iter().map(|amount| (&*amount.0, amount.1)).collect();
            assert_eq!(capacity, [("cpu", 100_000), ("pods", 7)].into());
            assert_eq!(options.os.unwrap().0, "windows");
        }
    }

    #[test]
    fn the_mock_file_must_name_the_node() {
        let error = mock_config(r#"{"a": {}, "b": {}}"#, "c").err().unwrap();
        assert!(error.to_string().ends_with("one of: a, b"), "{error}");
    }

    #[test]
    fn taint_variables_win_over_the_flag_and_may_empty_the_value() {
        let mut taint = ProviderTaint::default();
        adjust_taint(&mut taint, Some(&"flag".into()), &environment(&[])).unwrap();
        assert_eq!(taint, ProviderTaint { key: "flag".into(), value: None, effect: "NoSchedule" });

        let env = [("VKUBELET_TAINT_KEY", "k"), ("VKUBELET_TAINT_VALUE", ""), ("VKUBELET_TAINT_EFFECT", "NoExecute")];
        adjust_taint(&mut taint, Some(&"flag".into()), &environment(&env)).unwrap();
        assert_eq!(taint, ProviderTaint { key: "k".into(), value: Some(String::new()), effect: "NoExecute" });
    }
}
