//! One node's options as they are written. A `[[node]]` table and the flags of `davit run` are the same structure.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use davit_api::{ClientCa, ServingCertificate};
use davit_kubelet::NodeConfig;
use davit_network::tunnel::TunnelSettings;
use serde::Deserialize;

use crate::allowances::ScopedAllowance;
use crate::cluster::Credentials;
use crate::files;
use crate::node::{Endpoint, NodeSpec, ProviderTaint};
use crate::provider::{ProviderSpec, Settings};
use crate::values::{
    Amount, Cidr, Entry, Interval, Label, Name, Network, Os, Outage, Percent, Port, Taint, Thresholds, TunnelAddress,
    entries,
};

const DEFAULT_PORT: u16 = 10250;

#[derive(Clone, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Node (beside --config: for each node whose table does not say)")]
pub struct NodeOptions {
    /// The Node's name [default: davit-PROVIDER]
    #[arg(long = "node-name", alias = "nodename", value_name = "NAME", conflicts_with = "config")]
    pub name: Option<Name>,
    #[arg(skip)]
    pub provider: Option<String>,
    /// Refuse a provider that is not bundled unless it has a cosign signature by a public key in this file
    #[arg(long, value_name = "FILE")]
    pub verify_key: Option<PathBuf>,
    /// The port of the kubelet API; 0 takes a free one [default: 10250]
    #[arg(long)]
    pub port: Option<Port>,
    /// The address at which the API server reaches this process [default: from the route to the API server]
    #[arg(long, value_name = "IP")]
    pub node_ip: Option<IpAddr>,
    /// The address to listen on [default: the node IP, or every address if that is not this machine's]
    #[arg(long, value_name = "IP")]
    pub listen: Option<IpAddr>,
    /// The cluster to join [default: $KUBECONFIG, ~/.kube/config, then the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// What the node can hold, such as cpu=20,memory=100Gi,pods=20 [default: what the provider reports]
    #[arg(long, value_name = "RESOURCE=QUANTITY", value_delimiter = ',', value_parser = Amount::parse)]
    #[serde(deserialize_with = "entries")]
    pub capacity: Vec<Amount>,
    /// Run pods of these namespaces only [default: all]
    #[arg(long = "namespace", alias = "namespaces", value_name = "NAME", value_delimiter = ',')]
    pub namespaces: Option<Vec<String>>,
    /// A label for the Node
    #[arg(long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = Label::parse)]
    #[serde(deserialize_with = "entries")]
    pub labels: Vec<Label>,
    #[arg(skip)]
    pub taints: Vec<Taint>,
    /// Leave out the taint virtual-kubelet.io/provider, so that any pod may be scheduled here
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub disable_taint: Option<bool>,
    /// What pods may ask of the backend's machine: host-path, host-namespaces, host-ports, capabilities, unconfined,
    /// privileged. Add :NAMESPACE to allow one only there, as in privileged:kube-system [default: none]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub allow: Option<Vec<ScopedAllowance>>,
    /// Whether the provider is given pods' service-account tokens [default: if it keeps them private]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub service_account_tokens: Option<bool>,
    /// linux or windows [default: the provider's]
    #[arg(long)]
    pub os: Option<Os>,
    /// Where pods' addresses come from: backend, bridge for the Node's podCIDRs on this machine, or tunnel for remote
    /// pods [default: backend]
    #[arg(long, value_name = "KIND")]
    pub network: Option<Network>,
    /// With a bridge or tunnel: the ranges of all the cluster's pods [default: the /16 or /56 around the Node's podCIDR]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    pub cluster_cidr: Option<Vec<Cidr>>,
    /// The cluster's DNS servers, for pods' resolv.conf [default: with a bridge or tunnel, Service kube-system/kube-dns]
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    pub cluster_dns: Option<Vec<IpAddr>>,
    /// The cluster's DNS domain [default: cluster.local]
    #[arg(long, value_name = "DOMAIN")]
    pub cluster_domain: Option<Name>,
    /// Marks this cluster's workloads in the backend [default: the UID of Service default/kubernetes]
    #[arg(long, value_name = "ID")]
    pub cluster_id: Option<String>,
    /// Send Warning events only
    #[arg(long = "no-normal-events", num_args = 0, default_missing_value = "false")]
    pub normal_events: Option<bool>,
    /// How often the backend is searched for workloads with no pod [default: 1m]
    #[arg(long, value_name = "INTERVAL")]
    pub sweep_interval: Option<Interval>,
    /// While the backend does not answer: stay-ready keeps the pods and takes no new ones, and not-ready lets Kubernetes
    /// evict them [default: stay-ready]
    #[arg(long, value_name = "MODE")]
    pub backend_outage: Option<Outage>,
    /// Whether no other replica can reach the backend, so that pods are probed and restarted while the API server is
    /// away [default: if the backend is behind a Unix socket and there is no standby]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub sole_replica: Option<bool>,

    /// With --network tunnel: where remote pods reach this process
    #[arg(long, value_name = "HOST:PORT", help_heading = "Tunnel")]
    pub tunnel_address: Option<TunnelAddress>,
    /// Where to listen for them [default: every address, at the port of --tunnel-address]
    #[arg(long, value_name = "IP:PORT", help_heading = "Tunnel")]
    pub tunnel_listen: Option<SocketAddr>,
    /// The secret from which pods' tokens are derived, which replicas must share [default: tunnel.key in --cert-dir]
    #[arg(long, value_name = "FILE", help_heading = "Tunnel")]
    pub tunnel_key_file: Option<PathBuf>,
    /// What pods may reach besides pods and Services [default: nothing]
    #[arg(long, value_name = "CIDR", value_delimiter = ',', help_heading = "Tunnel")]
    pub tunnel_allow: Option<Vec<Cidr>>,
    /// Whether the cluster routes the Node's podCIDR to this machine. If not, pods can only call out [default: true]
    #[arg(long, value_name = "BOOL", help_heading = "Tunnel")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub tunnel_inbound: Option<bool>,
    /// How many megabits each pod may send in a second [default: 2000]
    #[arg(long, value_name = "NUMBER", help_heading = "Tunnel")]
    pub tunnel_megabits: Option<NonZeroU32>,
    /// The ranges of the cluster's Services [default: up to a /12 that begins at Service default/kubernetes]
    #[arg(long, value_name = "CIDR", value_delimiter = ',', help_heading = "Tunnel")]
    pub service_cidr: Option<Vec<Cidr>>,
    /// Whether something on this machine enforces NetworkPolicy. If not, a pod that one selects is refused [default: false]
    #[arg(long, value_name = "BOOL", help_heading = "Tunnel")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub network_policy_engine: Option<bool>,

    /// Evict pods while less than this is available; '' never does [default: memory.available<100Mi,
    /// nodefs.available<10%, nodefs.inodesFree<5%, imagefs.available<15%, imagefs.inodesFree<5%]
    #[arg(long, value_name = "SIGNAL<LEVEL,...", help_heading = "Eviction")]
    pub eviction_hard: Option<Thresholds>,
    /// How long DiskPressure and MemoryPressure outlast the shortage [default: 5m]
    #[arg(long, value_name = "INTERVAL", help_heading = "Eviction")]
    pub eviction_pressure_transition_period: Option<Interval>,
    /// How often the machine, and pods with storage limits, are measured [default: 10s]
    #[arg(long, value_name = "INTERVAL", help_heading = "Eviction")]
    pub eviction_interval: Option<Interval>,
    /// Remove unused images that Davit pulled when the disk is this full; 100 never does [default: 85]
    #[arg(long, value_name = "PERCENT", help_heading = "Eviction")]
    pub image_gc_high_threshold: Option<Percent>,
    /// Stop removing images when the disk is only this full [default: 80]
    #[arg(long, value_name = "PERCENT", help_heading = "Eviction")]
    pub image_gc_low_threshold: Option<Percent>,
    /// Keep an image for at least this long after its pull [default: 2m]
    #[arg(long, value_name = "INTERVAL", help_heading = "Eviction")]
    pub image_minimum_gc_age: Option<Interval>,

    /// Trust callers of the kubelet API whose certificates this CA signed [default: the cluster's client CA]
    #[arg(long, alias = "client-verify-ca", value_name = "FILE", help_heading = "Certificates")]
    pub client_ca_file: Option<PathBuf>,
    /// The kubelet API's certificate, reloaded when it changes [default: self-signed]
    #[arg(long, value_name = "FILE", help_heading = "Certificates")]
    pub tls_cert_file: Option<PathBuf>,
    /// The key of --tls-cert-file
    #[arg(long, value_name = "FILE", help_heading = "Certificates")]
    pub tls_private_key_file: Option<PathBuf>,
    /// Get the kubelet API's certificate from the cluster by a signing request, and renew it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Certificates")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub rotate_server_certificates: Option<bool>,
    /// In place of --kubeconfig: trade this file's token for a certificate as system:node:NAME
    #[arg(long, value_name = "FILE", help_heading = "Certificates")]
    pub bootstrap_kubeconfig: Option<PathBuf>,
    /// Where certificates from the cluster are kept [default: ~/.local/state/davit/pki]
    #[arg(long, value_name = "FOLDER", help_heading = "Certificates")]
    pub cert_dir: Option<PathBuf>,

    #[arg(skip)]
    pub settings: Settings,
    #[arg(skip)]
    pub grants: Option<davit_sandbox::Grants>,
    #[arg(skip)]
    pub limits: Option<davit_sandbox::Limits>,
}

impl NodeOptions {
    /// Takes from `base` what this leaves out. Capacity, labels, taints and settings merge entry by entry.
    pub fn over(mut self, base: &Self) -> Self {
        // These say one thing between them, so they come from one place.
        if self.kubeconfig.is_none() && self.bootstrap_kubeconfig.is_none() {
            self.kubeconfig.clone_from(&base.kubeconfig);
            self.bootstrap_kubeconfig.clone_from(&base.bootstrap_kubeconfig);
        }
        if self.tls_cert_file.is_none() && self.rotate_server_certificates != Some(true) {
            self.tls_cert_file.clone_from(&base.tls_cert_file);
            self.tls_private_key_file = self.tls_private_key_file.or_else(|| base.tls_private_key_file.clone());
            self.rotate_server_certificates = self.rotate_server_certificates.or(base.rotate_server_certificates);
        }
        macro_rules! inherit {
            ($($option:ident)*) => { $(self.$option = self.$option.or_else(|| base.$option.clone());)* };
        }
        inherit!(name provider port node_ip listen namespaces disable_taint allow service_account_tokens os cluster_dns);
        inherit!(cluster_domain cluster_id normal_events sweep_interval client_ca_file cert_dir grants limits);
        inherit!(verify_key backend_outage sole_replica network cluster_cidr);
        inherit!(tunnel_address tunnel_listen tunnel_key_file tunnel_allow tunnel_inbound tunnel_megabits);
        inherit!(service_cidr network_policy_engine);
        inherit!(eviction_hard eviction_pressure_transition_period eviction_interval);
        inherit!(image_gc_high_threshold image_gc_low_threshold image_minimum_gc_age);
        self.capacity.splice(..0, base.capacity.iter().cloned());
        self.labels.splice(..0, base.labels.iter().cloned());
        self.taints.splice(..0, base.taints.iter().cloned());
        self.settings = base.settings.clone().into_iter().chain(self.settings).collect();
        self
    }

    /// Makes the paths that were written in a file relative to its folder.
    pub fn within(mut self, folder: &Path) -> Self {
        let paths = [
            &mut self.kubeconfig,
            &mut self.bootstrap_kubeconfig,
            &mut self.client_ca_file,
            &mut self.tls_cert_file,
            &mut self.tls_private_key_file,
            &mut self.cert_dir,
            &mut self.verify_key,
            &mut self.tunnel_key_file,
        ];
        for path in paths.into_iter().flatten() {
            *path = files::locate(folder, path);
        }
        self
    }

    pub fn into_spec(self, mut provider: ProviderSpec, origin: Option<String>) -> Result<NodeSpec> {
        let name = self.name.clone().context("the node has no `name`")?.0;
        provider.source.require_signature(self.verify_key.clone())?;
        let mut kubelet = NodeConfig::new(name.clone(), IpAddr::from([0; 4]), 0);
        kubelet.allow = ScopedAllowance::combine(self.allow.as_deref().unwrap_or_default());
        self.apply_eviction(&mut kubelet)?;
        kubelet.tunnel = self.tunnel()?;
        kubelet.network_policy_engine = self.network_policy_engine == Some(true);
        let endpoint = Endpoint {
            credentials: self.credentials(&name)?,
            cluster_id: self.cluster_id.clone(),
            ip: self.node_ip,
            listen: self.listen,
            port: self.port.map_or(DEFAULT_PORT, |port| port.0),
            client_ca: self.client_ca_file.clone().map_or(ClientCa::Cluster, ClientCa::File),
            certificate: self.certificate()?,
        };
        ensure!(
            !endpoint.ip.is_some_and(|ip| ip.is_unspecified()),
            "the node IP must be an address that the API server can dial; to listen on every address, set `listen`"
        );
        if let Some(namespaces) = &self.namespaces {
            let names = namespaces.iter().map(|namespace| Ok(namespace.parse::<Name>()?.0));
            kubelet.namespaces = Some(names.collect::<Result<_>>().context("namespaces")?);
        }
        kubelet.capacity = self.capacity.into_iter().map(|Amount(resource, amount)| (resource, amount)).collect();
        kubelet.labels = self.labels.into_iter().map(|Label(key, value)| (key, value)).collect();
        kubelet.os = self.os.map(|os| os.0);
        provider.os.clone_from(&kubelet.os);
        kubelet.service_account_tokens = self.service_account_tokens;
        kubelet.network = self.network.map_or(kubelet.network, |network| network.0);
        kubelet.cluster_cidr = self.cluster_cidr.into_iter().flatten().map(|range| range.0).collect();
        kubelet.cluster_dns = self.cluster_dns.unwrap_or_default();
        kubelet.cluster_domain = self.cluster_domain.map_or(kubelet.cluster_domain, |domain| domain.0);
        kubelet.normal_events = self.normal_events.unwrap_or(kubelet.normal_events);
        kubelet.sweep_interval = self.sweep_interval.map_or(kubelet.sweep_interval, |interval| interval.0);
        kubelet.backend_outage = self.backend_outage.map_or(kubelet.backend_outage, |outage| outage.0);
        kubelet.sole_replica = self.sole_replica;
        let provider_taint = (self.disable_taint != Some(true)).then(ProviderTaint::default);
        Ok(NodeSpec { name, origin, endpoint, provider, kubelet, taints: self.taints, provider_taint })
    }

    fn apply_eviction(&self, kubelet: &mut NodeConfig) -> Result<()> {
        if let Some(Thresholds(thresholds)) = &self.eviction_hard {
            kubelet.eviction_hard.clone_from(thresholds);
        }
        let transition = self.eviction_pressure_transition_period;
        kubelet.pressure_transition = transition.map_or(kubelet.pressure_transition, |period| period.0);
        kubelet.eviction_interval = self.eviction_interval.map_or(kubelet.eviction_interval, |interval| interval.0);
        let images = &mut kubelet.image_gc;
        images.high_percent = self.image_gc_high_threshold.map_or(images.high_percent, |percent| percent.0);
        images.low_percent = self.image_gc_low_threshold.map_or(images.low_percent, |percent| percent.0);
        images.minimum_age = self.image_minimum_gc_age.map_or(images.minimum_age, |age| age.0);
        ensure!(
            images.low_percent < images.high_percent,
            "the low threshold for image garbage collection, {}, must be below the high one, {}; set both",
            images.low_percent,
            images.high_percent
        );
        Ok(())
    }

    fn tunnel(&self) -> Result<Option<TunnelSettings>> {
        if self.network != Some(Network(davit_kubelet::Network::Tunnel)) {
            return Ok(None);
        }
        let address = self.tunnel_address.clone();
        let address = address.context("a tunnel needs `tunnel_address`, the HOST:PORT at which pods reach Davit")?.0;
        let ranges = |name: &str, ranges: &Option<Vec<Cidr>>| {
            let ranges: Vec<_> = ranges.iter().flatten().map(|range| range.0).collect();
            let has_ipv4 = ranges.is_empty() || ranges.iter().any(|range| range.addr().is_ipv4());
            ensure!(has_ipv4, "`{name}` has no IPv4 range, and a tunnel carries only IPv4");
            Ok(ranges)
        };
        let own_key = || self.certificate_folder().map(|folder| folder.join("tunnel.key"));
        Ok(Some(TunnelSettings {
            address,
            listen: self.tunnel_listen,
            key_file: self.tunnel_key_file.clone().map_or_else(own_key, Ok)?,
            makes_key: self.tunnel_key_file.is_none(),
            service_cidr: ranges("service_cidr", &self.service_cidr)?,
            allow: ranges("tunnel_allow", &self.tunnel_allow)?,
            inbound: self.tunnel_inbound != Some(false),
            megabits: self.tunnel_megabits.unwrap_or(TunnelSettings::DEFAULT_MEGABITS),
        }))
    }

    fn certificate_folder(&self) -> Result<PathBuf> {
        let folder = self.cert_dir.clone().or_else(files::certificate_folder);
        folder.context("there is no home folder to keep certificates in; give --cert-dir")
    }

    fn credentials(&self, node: &str) -> Result<Credentials> {
        Ok(match (self.kubeconfig.clone(), self.bootstrap_kubeconfig.clone()) {
            (None, None) => Credentials::Ambient,
            (Some(file), None) => Credentials::Kubeconfig(file),
            (None, Some(file)) => {
                Credentials::Bootstrap { file, node: node.into(), folder: self.certificate_folder()? }
            }
            (Some(_), Some(_)) => bail!("a bootstrap kubeconfig takes the place of a kubeconfig; give one of the two"),
        })
    }

    fn certificate(&self) -> Result<ServingCertificate> {
        let rotate = self.rotate_server_certificates == Some(true);
        Ok(match (self.tls_cert_file.clone(), self.tls_private_key_file.clone(), rotate) {
            (None, None, false) => ServingCertificate::SelfSigned,
            (None, None, true) => ServingCertificate::Csr { folder: self.certificate_folder()? },
            (Some(cert), Some(key), false) => ServingCertificate::Files { cert, key },
            (_, _, true) => bail!("give either a TLS certificate file or rotate-server-certificates, not both"),
            _ => bail!("a TLS certificate file needs its private key file, and the key its certificate; give both"),
        })
    }
}
