//! The configuration file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use davit_sandbox::Budget;
use serde::Deserialize;
use toml::Spanned;

use crate::autoscaler::{AutoscalerSpec, AutoscalerTable};
use crate::document::Document;
use crate::files;
use crate::node::NodeSpec;
use crate::node_options::NodeOptions;
use crate::provider::ProviderSpec;
use crate::values::Address;

/// All that one process is asked to run.
pub struct Config {
    pub process: ProcessConfig,
    pub nodes: Vec<NodeSpec>,
    pub autoscalers: Vec<AutoscalerSpec>,
}

/// The settings that are read once, at start.
#[derive(Clone, Default, PartialEq)]
pub struct ProcessConfig {
    pub metrics_addr: Option<Address>,
    pub cache_dir: Option<PathBuf>,
    pub budget: Budget,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    metrics_addr: Option<Address>,
    cache_dir: Option<PathBuf>,
    #[serde(default)]
    budget: Budget,
    #[serde(default)]
    defaults: NodeOptions,
    node: Option<Vec<Spanned<NodeOptions>>>,
    #[serde(default)]
    autoscaler: Vec<Spanned<AutoscalerTable>>,
}

/// A node's table wins over `flags`, and those over the file's `[defaults]`.
pub fn read(path: &Path, flags: &NodeOptions) -> Result<Config> {
    let document = Document::read(path)?;
    let file: File = document.parse()?;
    let folder = document.folder();
    // An editor that empties the file before it writes must not remove every node.
    ensure!(
        file.node.is_some() || !file.autoscaler.is_empty(),
        "{} has no [[node]] table; to run no node at all, write `node = []`",
        path.display()
    );

    let defaults = flags.clone().over(&file.defaults.within(folder));
    let mut nodes = Vec::new();
    for table in file.node.unwrap_or_default() {
        let origin = document.place(table.span().start);
        let options = table.into_inner().within(folder).over(&defaults);
        let place = options.name.as_ref().map_or(origin.clone(), |name| format!("{origin}: node {}", name.0));
        nodes.push(node(options, folder, origin).context(place)?);
    }
    refuse_clashes(&nodes)?;
    let mut autoscalers: Vec<AutoscalerSpec> = Vec::new();
    for table in file.autoscaler {
        let origin = document.place(table.span().start);
        let spec = table.into_inner().into_spec(folder, defaults.verify_key.clone()).context(origin.clone())?;
        let taken = autoscalers.iter().any(|other| other.listen == spec.listen);
        ensure!(!taken, "{origin}: another autoscaler has {}; give each its own `listen`", spec.listen);
        autoscalers.push(spec);
    }
    let cache_dir = file.cache_dir.map(|cache| files::locate(folder, &cache));
    Ok(Config {
        process: ProcessConfig { metrics_addr: file.metrics_addr, cache_dir, budget: file.budget },
        nodes,
        autoscalers,
    })
}

fn node(options: NodeOptions, folder: &Path, origin: String) -> Result<NodeSpec> {
    let provider = options.provider.as_ref().context("the node has no `provider`")?;
    let (settings, grants, limits) = (options.settings.clone(), options.grants.clone(), options.limits.clone());
    let provider = ProviderSpec::from_table(provider, settings, grants, limits, folder)?;
    options.into_spec(provider, Some(origin))
}

fn refuse_clashes(nodes: &[NodeSpec]) -> Result<()> {
    let (mut names, mut ports, mut tunnels) = (HashMap::new(), HashMap::new(), HashMap::new());
    for node in nodes {
        let (origin, endpoint) = (node.origin.as_deref().unwrap_or_default(), &node.endpoint);
        if let Some(first) = names.insert(&node.name, origin) {
            bail!("{origin}: the name {} is taken by the node at {first}; give each node its own", node.name);
        }
        let port = endpoint.port;
        if let Some(first) = ports.insert((endpoint.listen.or(endpoint.ip), port), &node.name).filter(|_| port != 0) {
            bail!("{origin}: node {} has port {port}, as has node {first}; give each node its own `port`", node.name);
        }
        if let Some(tunnel) = node.tunnel()
            && let Some(first) = tunnels.insert(tunnel.address.to_string(), &node.name)
        {
            bail!("{origin}: node {} has the `tunnel_address` of node {first}; give each its own port", node.name);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;
    use crate::cluster::Credentials;

    const TWO_NODES: &str = r#"[defaults]
provider = "p.wasm"
node_ip = "10.0.0.1"
labels = { zone = "a", tier = 1 }

[[node]]
name = "one"
port = "1"
kubeconfig = "one.conf"
capacity = { cpu = 0.5, memory = "1Ki" }
labels = { zone = "b" }
taints = ["team=a:NoExecute", { key = "virtual-kubelet.io/provider", effect = "NoSchedule" }]

[[node]]
name = "two"
port = 2
"#;

    fn read_bytes(bytes: &[u8], flags: &NodeOptions) -> (PathBuf, Result<Config>) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("davit.toml");
        std::fs::write(&path, bytes).unwrap();
        (folder.path().to_owned(), read(&path, flags))
    }

    #[test]
    fn tables_win_over_flags_and_flags_over_defaults() {
        let ip = IpAddr::from([10, 0, 0, 2]);
        let flags = NodeOptions { node_ip: Some(ip), kubeconfig: Some("flag.conf".into()), ..Default::default() };
        let (folder, config) = read_bytes(TWO_NODES.as_bytes(), &flags);
        let [one, two] = &config.unwrap().nodes[..] else { panic!("expected two nodes") };

        assert_eq!(one.endpoint.credentials, Credentials::Kubeconfig(folder.join("one.conf")));
        assert_eq!(two.endpoint.credentials, Credentials::Kubeconfig("flag.conf".into()));
        assert_eq!((two.endpoint.ip, two.provider.source.path()), (Some(ip), Some(&*folder.join("p.wasm"))));
        let kubelet = one.kubelet(ip, 1, "p");
        assert_eq!(kubelet.capacity, [("cpu".into(), 500), ("memory".into(), 1024)].into());
        assert_eq!(kubelet.labels, [("zone".into(), "b".into()), ("tier".into(), "1".into())].into());
        assert_eq!(kubelet.taints.iter().map(|taint| taint.value.as_deref()).collect::<Vec<_>>(), [Some("a"), None]);
        assert_eq!(two.kubelet(ip, 2, "p").taints[0].value.as_deref(), Some("p"));
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let text = format!("\u{feff}{}", TWO_NODES.replace('\n', "\r\n"));
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            let nodes = read_bytes(bytes, &NodeOptions::default()).1.unwrap().nodes;
            assert_eq!(nodes.iter().map(|node| &*node.name).collect::<Vec<_>>(), ["one", "two"]);
        }
    }

    #[test]
    fn errors_say_where() {
        for (from, to, expected) in [
            ("port = 2", "prot = 2", "davit.toml:16:1: unknown field `prot`"),
            ("port = 2", "port = 70000", "davit.toml:16:8:"),
            ("port = 2", "port = 1", "davit.toml:14: node two has port 1, as has node one"),
            ("\"two\"", "\"one\"", "davit.toml:14: the name one is taken"),
            ("\"two\"", "\"two", "davit.toml:15:"),
            ("name = \"two\"", "", "davit.toml:14: the node has no `name`"),
            ("\"1Ki\"", "\"1KB\"", "davit.toml:10:12: `1KB` is not a quantity"),
            ("port = 2", "tls_cert_file = \"c\"", "davit.toml:14: node two: a TLS certificate file needs"),
            (TWO_NODES, "", "has no [[node]] table"),
        ] {
            let error = read_bytes(TWO_NODES.replace(from, to).as_bytes(), &NodeOptions::default()).1.err().unwrap();
            assert!(format!("{error:#}").contains(expected), "{error:#}");
        }
    }
}
