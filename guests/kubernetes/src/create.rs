//! Making a remote pod. What it needs comes first and the pod last, so a pod that exists lacks only large files.

use davit_sdk::*;
use serde_json::Value;

use crate::api::{ApiRequest, Remote};
use crate::files::PodFiles;
use crate::fit::Nodes;
use crate::marks::Marks;
use crate::remote_pod::RemotePod;
use crate::script::Script;
use crate::translate::{self, Inputs, Plan};
use crate::{agent, ending, messages, provisioned, upload};

pub fn create(workload: &Workload) -> Result<Outcome> {
    let (remote, marks) = (Remote::connect()?, Marks::of(&workload.id));
    let pod = match remote.pod(&marks)? {
        Some(pod) => pod,
        None => make(&remote, &marks, workload)?,
    };
    let report = messages::report(&remote, &marks, &pod);
    let again_ms = upload::deliver(&remote, &pod).map_err(|error| {
        host::pod_event(&workload.id.uid, true, "FailedCopy", &error.message);
        // The pod exists, so this must neither refuse it nor promise that nothing was started.
        Error { kind: ErrorKind::UnknownOutcome, ..error }.with_reason("FailedCopy")
    })?;
    Ok(Outcome { again_ms, ..Outcome::done().with_report(report) })
}

fn make(remote: &Remote, marks: &Marks, workload: &Workload) -> Result<RemotePod> {
    let config = &remote.config;
    provisioned::require_all(remote, workload)?;
    let script = Script::choose(remote, workload)?;
    let pod_files = PodFiles::gather(&config.files, &workload.id.uid)?;
    let local = translate::local_pod(&workload.id)?;
    let ticket = network::tunnel_ticket(&workload.id.uid)?;
    let plan_for = |nodes: Option<Nodes>| -> Result<Plan> {
        let has_disk = nodes.as_ref().is_none_or(|nodes| nodes.has_disk);
        let (script, ticket) = (script.as_ref(), ticket.as_ref());
        let inputs = Inputs { config, marks, workload, local: &local, script, pod_files: &pod_files, has_disk, ticket };
        let plan = translate::plan(&inputs)?;
        nodes.filter(|_| config.fit_check).map_or(Ok(()), |nodes| nodes.check(&plan.pod["spec"]))?;
        Ok(plan)
    };
    // A refusal is final, so it never rests on remembered nodes.
    let plan = match Nodes::recent().map(|nodes| plan_for(Some(nodes))) {
        Some(Ok(plan)) => plan,
        _ => plan_for(Nodes::read(config)?)?,
    };
    for (reason, message) in &plan.warnings {
        host::pod_event(&workload.id.uid, true, reason, message);
    }
    if ticket.is_some() && config.agent_image.is_none() {
        agent::upload(remote)?;
    }
    let sent = send(remote, marks, &plan, script.as_ref().filter(|_| plan.runs_script));
    sent.map_err(translate::tunnel::explain).inspect_err(|error| {
        // The host never calls again for a refused pod. Should this fail too, the sweep finds what is left.
        if error.kind == ErrorKind::Invalid {
            let _ = ending::remove_supporting_objects(remote, marks);
        }
    })
}

fn send(remote: &Remote, marks: &Marks, plan: &Plan, script: Option<&Script>) -> Result<RemotePod> {
    for secret in &plan.secrets {
        put_secret(remote, secret)?;
    }
    if let Some(script) = script {
        script.hold(remote, marks)?;
    }
    match remote.create("pods", &plan.pod)? {
        Some(created) => created.json(),
        None => remote.pod(marks)?.ok_or_else(|| Error::unknown_outcome("the remote pod was made and at once deleted")),
    }
}

/// Makes a Secret, or replaces the one that an earlier try left.
pub fn put_secret(remote: &Remote, secret: &Value) -> Result<()> {
    if remote.create("secrets", secret)?.is_none() {
        remote.put("secrets", secret).checked()?;
    }
    Ok(())
}
