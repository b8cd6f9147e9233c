//! The Job and the Secrets that a round becomes.

use std::collections::BTreeMap;

use anyhow::Result;
use davit_lifecycle::to_quantity;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde_json::json;

use crate::launcher::{Launcher, WORKING_FOLDER};
use crate::parcel::Parcel;
use crate::request::Request;
use crate::round::{RECORD_ANNOTATION, RUN_LABEL, Record, random_word};
use crate::target::TargetNode;
use crate::work::Work;

const DEFAULT_IMAGE: &str = "ubuntu:latest";
/// Lets a provider put its operator's default image in place of ours.
const DEFAULT_IMAGE_ANNOTATION: &str = "davit.dev/default-image";
/// The Job clears itself away after this long if `davit submit` was killed.
const ABANDONED_SECONDS: u32 = 3600;
/// A container's first process ignores SIGTERM unless it asks for it, so Ctrl-C often takes all of this.
const GRACE_SECONDS: u32 = 5;

pub struct Plan {
    pub job: Job,
    pub secrets: Vec<Secret>,
}

pub fn plan(
    run: &str,
    number: usize,
    id: String,
    request: &Request,
    work: &Work,
    tasks: &[u32],
    target: &TargetNode,
) -> Result<Plan> {
    // Two people who start the same round at once choose the same name, so only one succeeds.
    let name = if number == 0 { run.to_owned() } else { format!("{run}--{}", number + 1) };
    // The Secrets' names differ, so that the other can remove its own.
    let suffix = random_word();
    let secret_name = |secret: usize| format!("{name}-{suffix}-{secret}");
    let mut record = Record {
        id,
        number,
        count: work.count,
        digest: work.digest.clone(),
        tasks: Record::bitmap(tasks, work.count),
        secrets: Vec::new(),
        has_outputs: !request.outputs.is_empty(),
    };

    let mut parcel = Parcel::default();
    let launcher = Launcher { work, tasks, outputs: &request.outputs, boundary: record.boundary() };
    let mut command = launcher.pack(&mut parcel)?;
    // A kubelet expands `$(NAME)` and reads `$$` as `$`.
    command.extend(request.command.iter().map(|word| word.replace('$', "$$")));
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    // A volume each, because the `kubernetes` provider makes one Secret of each volume.
    for secret in 0..parcel.secrets.len() {
        volumes.push(json!({"name": format!("job-files-{secret}"), "secret": {"secretName": secret_name(secret)}}));
        mounts.push(json!({"name": format!("job-files-{secret}"), "mountPath": Parcel::mount(secret)}));
    }
    if launcher.has_working_folder() {
        volumes.push(json!({"name": "workdir", "emptyDir": {}}));
        mounts.push(json!({"name": "workdir", "mountPath": WORKING_FOLDER}));
    }
    // Values may be secret, so they stay out of the Job.
    let mut env = Vec::new();
    for (variable, value) in BTreeMap::from_iter(request.variables()?) {
        let key = format!("env-{variable}");
        let secret = secret_name(parcel.add_whole(&key, value.as_bytes())?);
        env.push(json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}));
    }
    record.secrets = (0..parcel.secrets.len()).map(secret_name).collect();

    let requests: BTreeMap<_, _> =
        target.requests.iter().map(|(name, amount)| (name, to_quantity(name, *amount))).collect();
    // Kubernetes demands a limit for an extended resource, such as a GPU.
    let limits: BTreeMap<_, _> = requests.iter().filter(|(name, _)| name.contains('/')).collect();
    let on_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [request.node()]}]});
    let mut annotations = BTreeMap::from_iter(request.annotations.iter().cloned());
    if request.image.is_none() {
        annotations.insert(DEFAULT_IMAGE_ANNOTATION.into(), "true".into());
    }
    let labels: BTreeMap<String, String> =
        [("app.kubernetes.io/managed-by".into(), "davit-submit".into()), (RUN_LABEL.into(), run.into())].into();
    let parallelism = request.parallel.map(u64::from).or(target.slots).unwrap_or(u64::MAX);
    let must_last = request.keep_failed || request.name.is_some() || request.results.is_some();
    let job = serde_json::from_value(json!({
        "metadata": {"name": name, "labels": labels, "annotations": {RECORD_ANNOTATION: serde_json::to_string(&record)?}},
        "spec": {
            "completionMode": "Indexed",
            "completions": tasks.len(),
            "parallelism": parallelism.min(tasks.len() as u64).max(1),
            // Counted for each task, so that its failure does not end the others.
            "backoffLimitPerIndex": request.retries.unwrap_or(0),
            "podFailurePolicy": {
                "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}],
            },
            "ttlSecondsAfterFinished": (!must_last).then_some(ABANDONED_SECONDS),
            "template": {
                "metadata": {"labels": {RUN_LABEL: run}, "annotations": annotations},
                "spec": {
                    "restartPolicy": "Never",
                    "activeDeadlineSeconds": request.timeout,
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
                        "env": env,
                        "resources": {"requests": requests, "limits": limits},
                        "volumeMounts": mounts,
                    }],
                },
            },
        },
    }))?;
    let secret = |(name, data)| Secret {
        metadata: ObjectMeta { name: Some(name), labels: Some(labels.clone()), ..ObjectMeta::default() },
        data: Some(data),
        immutable: Some(true),
        ..Secret::default()
    };
    Ok(Plan { job, secrets: record.secrets.into_iter().zip(parcel.secrets).map(secret).collect() })
}
