//! Extended resources that stand for CDI devices, and each container's share of those that its pod holds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use davit_sdk::*;

/// The CDI names of the node's devices, by resource.
#[derive(Debug, Default, PartialEq)]
pub struct Inventory(pub BTreeMap<String, BTreeSet<String>>);

impl Inventory {
    /// Each item is `VENDOR/CLASS=NAME`, after `RESOURCE=` unless the resource is `VENDOR/CLASS`.
    pub fn parse(items: &[&str]) -> Result<Self> {
        let mut inventory = Self::default();
        for item in items {
            let (resource, device) = split(item).ok_or_else(|| {
                Error::invalid(format!(
                    "setting `devices` has {item:?}; write a CDI device such as nvidia.com/gpu=0, or give it another \
                     resource's name, as in example.com/fast=nvidia.com/gpu=0"
                ))
            })?;
            if inventory.0.values().any(|devices| devices.contains(&device)) {
                return Err(Error::invalid(format!("setting `devices` has {device} twice; remove one")));
            }
            inventory.0.entry(resource.into()).or_default().insert(device);
        }
        Ok(inventory)
    }

    pub fn features(&self) -> impl Iterator<Item = String> {
        self.0.keys().map(|resource| format!("resource.{resource}"))
    }

    pub fn capacity(&self) -> impl Iterator<Item = (String, u64)> {
        self.0.iter().map(|(resource, devices)| (resource.clone(), devices.len() as u64))
    }
}

/// Podman would take anything but a CDI name for the path of a device.
fn split(item: &str) -> Option<(&str, String)> {
    let is_word = |word: &str, punctuation: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric();
        word.starts_with(is_plain)
            && word.ends_with(is_plain)
            && word.chars().all(|c| is_plain(c) || punctuation.contains(c))
    };
    let is_kind = |kind: &str| kind.split_once('/').is_some_and(|(a, b)| is_word(a, "._-") && is_word(b, "._-"));
    let (kinds, name) = item.rsplit_once('=')?;
    let (resource, kind) = kinds.split_once('=').unwrap_or((kinds, kinds));
    (is_kind(resource) && is_kind(kind) && is_word(name, "._-:")).then(|| (resource, format!("{kind}={name}")))
}

/// Which of the pod's devices each container gets. As on a kubelet, an init container's pass on to later containers.
pub fn shares<'a>(workload: &'a Workload, resource: &str) -> BTreeMap<&'a str, Range<usize>> {
    let mut first_free = 0usize;
    let share = |container: &'a Container| {
        let count = amount(&container.limits, resource).unwrap_or(0).try_into().unwrap_or(usize::MAX);
        let share = first_free..first_free.saturating_add(count);
        if container.role != Role::Init {
            first_free = share.end;
        }
        (container.name.as_str(), share)
    };
    workload.containers.iter().map(share).collect()
}

/// How many the pod must hold, which is what the scheduler counts for it.
pub fn needed(workload: &Workload, resource: &str) -> usize {
    shares(workload, resource).values().map(|share| share.end).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_counts_towards_its_kind_or_the_resource_before_it() {
        let inventory = Inventory::parse(&["a.com/gpu=0", "a.com/gpu=1:2", "b.com/fast=a.com/gpu=3"]).unwrap();
        assert!(inventory.capacity().eq([("a.com/gpu".into(), 2), ("b.com/fast".into(), 1)]));
        assert!(inventory.0["b.com/fast"].contains("a.com/gpu=3"));
        for bad in ["/dev/null", "a.com/gpu", "a.com/gpu=", "cpu=a.com/gpu=0", "a/*=0", "a/b=c/d=e/f=0"] {
            assert!(Inventory::parse(&[bad]).is_err(), "{bad}");
        }
        assert!(Inventory::parse(&["a.com/gpu=0", "b.com/fast=a.com/gpu=0"]).is_err());
    }

    #[test]
    fn containers_that_run_together_share_no_device() {
        let asks = [("a", Role::Sidecar, 1), ("b", Role::Init, 4), ("c", Role::App, 2), ("d", Role::App, 1)];
        let asking =
            |(name, role, count)| Container { role, limits: vec![("r".into(), count)], ..testing::container(name) };
        let workload = Workload { containers: asks.map(asking).into(), ..testing::workload() };
        assert!(shares(&workload, "r").into_values().eq([0..1, 1..5, 1..3, 3..4]));
        assert_eq!((needed(&workload, "r"), needed(&workload, "other")), (5, 0));
    }
}
