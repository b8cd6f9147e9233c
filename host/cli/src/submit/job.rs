//! The Job that a submission becomes.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use davit_lifecycle::{parse_amount, to_quantity};
use k8s_openapi::api::batch::v1::Job;
use serde_json::json;

use super::Args;
use super::parcel::Parcel;
use super::target::Target;

const DEFAULT_IMAGE: &str = "ubuntu:latest";
/// Lets a provider put its operator's default image in place of ours.
const DEFAULT_IMAGE_ANNOTATION: &str = "davit.dev/default-image";
/// The Job clears itself away after this long if `davit submit` was killed.
const ABANDONED_SECONDS: u32 = 3600;
/// A container's first process ignores SIGTERM unless it asks for it, so Ctrl-C often takes all of this.
const GRACE_SECONDS: u32 = 5;

pub fn parse_cpu(text: &str) -> Result<u64> {
    Ok(parse_amount("cpu", text)?)
}

pub fn parse_size(text: &str) -> Result<u64> {
    let bytes = parse_amount("memory", text)?;
    ensure!(bytes == 0 || bytes >= 1_000_000, "that is only {bytes} bytes; give a unit, as in 512Mi or 2Gi");
    Ok(bytes)
}

pub fn manifest(name: &str, args: &Args, target: &Target, parcel: Option<&Parcel>) -> Result<Job> {
    // A kubelet expands `$(NAME)` and reads `$$` as `$`.
    let typed = args.command.iter().map(|word| word.replace('$', "$$"));
    let command: Vec<_> = parcel.into_iter().flat_map(|_| Parcel::launcher()).chain(typed).collect();
    let requests: BTreeMap<_, _> =
        target.requests.iter().map(|(name, amount)| (name, to_quantity(name, *amount))).collect();
    let (volumes, mounts): (Vec<_>, Vec<_>) = parcel.into_iter().flat_map(|parcel| parcel.volumes(name)).unzip();
    let on_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [args.node]}]});
    let annotations = args.image.is_none().then(|| json!({DEFAULT_IMAGE_ANNOTATION: "true"}));
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "davit-submit"}},
        "spec": {
            "completionMode": "Indexed",
            "completions": args.count,
            "parallelism": target.slots.unwrap_or(u64::MAX).clamp(1, args.count.into()),
            // Each task runs once, and its failure does not end the others.
            "backoffLimitPerIndex": 0,
            "ttlSecondsAfterFinished": (!args.keep_failed).then_some(ABANDONED_SECONDS),
            "template": {
                "metadata": {"annotations": annotations},
                "spec": {
                    "restartPolicy": "Never",
                    "terminationGracePeriodSeconds": GRACE_SECONDS,
                    "automountServiceAccountToken": false,
                    "enableServiceLinks": false,
                    "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}},
                    "tolerations": target.tolerations,
                    "volumes": volumes,
                    "containers": [{
                        "name": "main",
                        "image": args.image.as_deref().map_or(DEFAULT_IMAGE, str::trim),
                        "command": command,
                        "resources": {"requests": requests},
                        "volumeMounts": mounts,
                    }],
                },
            },
        },
    }))?)
}
