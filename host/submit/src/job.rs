//! The Job that a submission becomes.

use std::collections::BTreeMap;

use anyhow::Result;
use davit_lifecycle::to_quantity;
use k8s_openapi::api::batch::v1::Job;
use serde_json::json;

use crate::job_files::JobFiles;
use crate::request::Request;
use crate::target::TargetNode;

const DEFAULT_IMAGE: &str = "ubuntu:latest";
/// Lets a provider put its operator's default image in place of ours.
const DEFAULT_IMAGE_ANNOTATION: &str = "davit.dev/default-image";
/// The Job clears itself away after this long if `davit submit` was killed.
const ABANDONED_SECONDS: u32 = 3600;
/// A container's first process ignores SIGTERM unless it asks for it, so Ctrl-C often takes all of this.
const GRACE_SECONDS: u32 = 5;

pub fn manifest(name: &str, request: &Request, target: &TargetNode, files: Option<&JobFiles>) -> Result<Job> {
    // A kubelet expands `$(NAME)` and reads `$$` as `$`.
    let typed = request.command.iter().map(|word| word.replace('$', "$$"));
    let command: Vec<_> = files.into_iter().flat_map(|_| JobFiles::launcher()).chain(typed).collect();
    let requests: BTreeMap<_, _> =
        target.requests.iter().map(|(name, amount)| (name, to_quantity(name, *amount))).collect();
    let (volumes, mounts): (Vec<_>, Vec<_>) = files.into_iter().flat_map(|files| files.volumes(name)).unzip();
    let on_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [request.node]}]});
    let annotations = request.image.is_none().then(|| json!({DEFAULT_IMAGE_ANNOTATION: "true"}));
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "davit-submit"}},
        "spec": {
            "completionMode": "Indexed",
            "completions": request.count,
            "parallelism": target.slots.unwrap_or(u64::MAX).clamp(1, request.count.into()),
            // Each task runs once, and its failure does not end the others.
            "backoffLimitPerIndex": 0,
            "ttlSecondsAfterFinished": (!request.keep_failed).then_some(ABANDONED_SECONDS),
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
                        "image": request.image.as_deref().map_or(DEFAULT_IMAGE, str::trim),
                        "command": command,
                        "resources": {"requests": requests},
                        "volumeMounts": mounts,
                    }],
                },
            },
        },
    }))?)
}
