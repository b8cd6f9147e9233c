//! The annotations by which pods ask Microsoft's two virtual nodes for a kind of group.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use davit_azure::size::GIGABYTE;
use davit_sdk::*;
use serde_json::{Value, json};

use crate::sizing::Ceiling;

const SKU: &str = "virtual-kubelet.io/container-sku";
pub const PRIORITY: &str = "virtual-kubelet.io/priority";
const POLICIES: [&str; 2] =
    ["virtual-kubelet.io/confidential-compute-cce-policy", "microsoft.containerinstance.virtualnode.ccepolicy"];
const IDENTITY: &str = "microsoft.containerinstance.virtualnode.identity";
const SUBNET: &str = "microsoft.containerinstance.virtualnode.subnets.primary";
const VIRTUAL_NODE_PREFIX: &str = "microsoft.containerinstance.virtualnode.";
const CONFIDENTIAL: &str = "Confidential";

pub fn setting() -> Setting {
    Setting::text("identities", "Resource IDs of the managed identities that pods may ask for, separated by commas")
}

/// What a pod's annotations ask for.
pub struct Wishes<'a> {
    sku: Option<&'static str>,
    policy: Option<&'a str>,
    priority: Option<&'static str>,
    identity: Option<&'a str>,
}

impl<'a> Wishes<'a> {
    /// Anyone who can create a pod can write an annotation, so only the operator's `identities` can be had.
    pub fn of(workload: &'a Workload, windows: bool, identities: &'a [String]) -> Result<Self> {
        check_the_rest(workload)?;
        let policy = policy(workload)?;
        let sku = one_of(workload, SKU, &["Standard", "Dedicated", CONFIDENTIAL])?;
        let allowed = |wanted: &str| {
            let found = identities.iter().find(|id| id.eq_ignore_ascii_case(wanted));
            let why = || format!("annotation {IDENTITY} names an identity that the node's setting `identities` lacks");
            found.map(String::as_str).ok_or_else(|| Error::invalid(why()))
        };
        let wishes = Self {
            // A policy wins over any other SKU, as in Microsoft's provider.
            sku: policy.map(|_| CONFIDENTIAL).or(sku),
            policy,
            priority: one_of(workload, PRIORITY, &["Regular", "Spot"])?,
            identity: given(workload, IDENTITY).map(allowed).transpose()?,
        };
        if wishes.sku == Some(CONFIDENTIAL) && (windows || wishes.is_spot()) {
            let asking = POLICIES.into_iter().find(|name| given(workload, name).is_some()).unwrap_or(SKU);
            return Err(Error::unsupported(format!(
                "annotation {asking} asks for a confidential group, which can be neither Windows nor Spot"
            )));
        }
        Ok(wishes)
    }

    pub fn is_spot(&self) -> bool {
        self.priority == Some("Spot")
    }

    pub fn ceiling(&self) -> Ceiling {
        let (cores, gigabytes) = match self.sku {
            _ if self.is_spot() => (4, 16),
            Some(CONFIDENTIAL) => (31, 180),
            _ => (31, 240),
        };
        Ceiling { cpu: cores * 1000, memory: gigabytes * GIGABYTE }
    }

    pub fn apply(&self, group: &mut Value) {
        let identity = |id: &str| json!({"type": "UserAssigned", "userAssignedIdentities": {id: {}}});
        group["identity"] = self.identity.map(identity).into();
        let properties = &mut group["properties"];
        properties["sku"] = self.sku.into();
        properties["priority"] = self.priority.into();
        properties["confidentialComputeProperties"] = self.policy.map(|policy| json!({"ccePolicy": policy})).into();
    }
}

fn given<'a>(workload: &'a Workload, name: &str) -> Option<&'a str> {
    workload.annotation(name).map(str::trim).filter(|value| !value.is_empty())
}

fn one_of(workload: &Workload, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
    let Some(value) = given(workload, name) else { return Ok(None) };
    let unknown = || Error::invalid(format!("annotation {name} cannot be `{value}`: use {}", choices.join(" or ")));
    choices.iter().find(|choice| choice.eq_ignore_ascii_case(value)).map(|choice| Some(*choice)).ok_or_else(unknown)
}

fn policy(workload: &Workload) -> Result<Option<&str>> {
    let found = POLICIES.into_iter().find_map(|name| Some((name, given(workload, name)?)));
    match found {
        Some((name, policy)) if BASE64_STANDARD.decode(policy).is_err() => {
            Err(Error::invalid(format!("annotation {name} must be the policy in Base64, on one line")))
        }
        _ => Ok(found.map(|(_, policy)| policy)),
    }
}

/// The annotations that are not honoured.
fn check_the_rest(workload: &Workload) -> Result<()> {
    if given(workload, SUBNET).is_some() {
        return Err(Error::unsupported(format!("annotation {SUBNET} is not supported; use a node with that subnet")));
    }
    for (name, _) in workload.annotations.iter().filter(|(name, _)| name.starts_with(VIRTUAL_NODE_PREFIX)) {
        if ![IDENTITY, SUBNET, POLICIES[1]].contains(&name.as_str()) {
            host::pod_event(&workload.id.uid, true, "FieldIgnored", &format!("provider aci ignores annotation {name}"));
        }
    }
    Ok(())
}
