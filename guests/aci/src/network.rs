//! A group's address and subnet.

use davit_azure::arm::{Collection, Scope};
use davit_azure::marks::is_valid_name;
use davit_azure::non_empty;
use davit_sdk::{Error, Result, Setting, Workload, cache, host};
use serde_json::{Value, json};

const DNS_LABEL: &str = "virtualkubelet.io/dnsnamelabel";
const SHORTEST_LABEL: usize = 5;
const MOST_PORTS: usize = 5;
const DELEGATE: &str = "Microsoft.ContainerInstance/containerGroups";

/// Where the node's groups get their addresses.
#[derive(Clone, Debug, Default)]
pub enum Network {
    #[default]
    None,
    Public,
    /// With the subnet's resource ID.
    Subnet(String),
}

pub fn settings() -> Vec<Setting> {
    vec![
        Setting::boolean("public-ip", "Give pods that have ports a public address; ignored with a subnet"),
        Setting::text("subnet", "Subnet to put pods in").env(["ACI_SUBNET_NAME"]).aliases(["SubnetName"]),
        Setting::text("subnet-cidr", "Create the subnet with this range if it is missing")
            .env(["ACI_SUBNET_CIDR"])
            .aliases(["SubnetCIDR"]),
        Setting::text("vnet", "The subnet's virtual network").env(["ACI_VNET_NAME"]).aliases(["VNetName"]),
        Setting::text("vnet-resource-group", "That network's resource group, if it differs")
            .env(["ACI_VNET_RESOURCE_GROUP"]),
        Setting::text("vnet-subscription", "That network's subscription, if it differs")
            .env(["ACI_VNET_SUBSCRIPTION_ID"]),
    ]
}

fn subnets(scope: &Scope) -> Result<Collection> {
    let from_file = scope.settings.get("cluster-file").is_some();
    let given = |name, otherwise| if scope.settings.get(name).is_some() { name } else { otherwise };
    if !from_file {
        scope.settings.require("vnet")?;
    }
    let subscription = scope.segment(given("vnet-subscription", "subscription"))?;
    let group = scope
        .segment(given("vnet-resource-group", if from_file { "vnet-resource-group" } else { "resource-group" }))?;
    let vnet = scope.segment("vnet")?;
    let path = format!(
        "/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Network/virtualNetworks/{vnet}/subnets"
    );
    Ok(Collection { path, api_version: "2023-05-01" })
}

/// The path of the subnet, if the provider may have to create it.
pub fn managed_subnet(scope: &Scope) -> Result<Option<String>> {
    let wanted = scope.settings.get("subnet-cidr").is_some();
    if !wanted && scope.settings.get("subnet").is_none() {
        return Ok(None);
    }
    let name = davit_sdk::http::encode(scope.settings.require("subnet")?);
    Ok(Some(format!("{}/{name}", subnets(scope)?.path)).filter(|_| wanted))
}

/// Creates the subnet if `subnet-cidr` asks for that, and never alters one that exists. True once it is usable.
pub fn ensure_subnet(scope: &Scope) -> Result<bool> {
    let (Some(name), Some(cidr)) = (scope.settings.get("subnet"), scope.settings.get("subnet-cidr")) else {
        return Ok(true);
    };
    let subnets = subnets(scope)?;
    let known = format!("{}/{name} {cidr}", subnets.path);
    if cache::is_marked(&known) {
        return Ok(true);
    }
    let Some(subnet) = subnets.get::<Value>(name)? else {
        let delegation = json!({"name": "aciDelegation", "properties": {"serviceName": DELEGATE}});
        subnets.put(name, &json!({"properties": {"addressPrefix": cidr, "delegations": [delegation]}}))?;
        return Ok(false);
    };
    let properties = subnet.properties.unwrap_or_default();
    if let Some(range) = properties["addressPrefix"].as_str().filter(|range| *range != cidr) {
        return Err(Error::denied(format!("subnet {name} has the range {range}, but setting `subnet-cidr` is {cidr}")));
    }
    if properties["provisioningState"] == "Updating" {
        return Ok(false);
    }
    cache::mark(&known, 60 * 60 * 1000);
    Ok(true)
}

impl Network {
    pub fn of(scope: &Scope) -> Result<Self> {
        Ok(match scope.settings.get("subnet") {
            Some(name) => Self::Subnet(format!("{}/{name}", subnets(scope)?.path)),
            None if scope.settings.flag("public-ip") => Self::Public,
            None => Self::None,
        })
    }

    /// Sets `ipAddress`, `subnetIds` and `dnsConfig` among a group's properties.
    pub fn apply(&self, workload: &Workload, ports: Vec<Value>, windows: bool, properties: &mut Value) -> Result<()> {
        let label = workload.annotation(DNS_LABEL).filter(|label| !label.is_empty());
        if label.is_some() && (ports.is_empty() || !matches!(self, Self::Public)) {
            return Err(Error::invalid(format!(
                "annotation {DNS_LABEL} names a public address, which needs a container port and a node with \
                 public-ip=true and no subnet"
            )));
        }
        if label.is_some_and(|label| label.len() < SHORTEST_LABEL || !is_valid_name(&label.to_ascii_lowercase())) {
            return Err(Error::invalid(format!(
                "annotation {DNS_LABEL} must be {SHORTEST_LABEL} to 63 letters, digits and inner hyphens"
            )));
        }
        match self {
            Self::Public if ports.len() > MOST_PORTS => {
                let count = ports.len();
                return Err(Error::invalid(format!("the pod has {count} ports; a public address takes {MOST_PORTS}")));
            }
            Self::Subnet(id) => {
                properties["subnetIds"] = json!([{"id": id}]);
                // An address can list only so many ports. Microsoft's provider never lists any in a subnet.
                let listed = non_empty(ports).filter(|ports| ports.len() <= MOST_PORTS);
                properties["ipAddress"] = listed.map(|ports| json!({"type": "Private", "ports": ports})).into();
                let words = |words: &[String]| non_empty(words.to_vec()).map(|words| words.join(" "));
                if let Some(dns) = workload.dns.as_ref().filter(|dns| !windows && !dns.servers.is_empty()) {
                    properties["dnsConfig"] = json!({
                        "nameServers": dns.servers,
                        "searchDomains": words(&dns.searches),
                        "options": words(&dns.options),
                    });
                }
            }
            _ if ports.is_empty() => {}
            Self::Public => properties["ipAddress"] = json!({"type": "Public", "ports": ports, "dnsNameLabel": label}),
            Self::None => {
                let message = "the pod's ports cannot be reached, because its node sets neither subnet nor public-ip";
                host::pod_event(&workload.id.uid, true, "NoPodAddress", message);
            }
        }
        Ok(())
    }
}
