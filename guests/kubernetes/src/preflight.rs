//! What `davit check` tries in the remote cluster. Every change is a dry run, so nothing is stored.
//!
//! Rights are tried with the requests themselves, since an access review lies outside the granted namespace.

use davit_sdk::http::Request;
use davit_sdk::*;
use serde_json::{Value, json};

use crate::api::{self, ApiRequest, Remote, Status};
use crate::config::Config;
use crate::fit::Nodes;
use crate::translate::tunnel;
use crate::{Kubernetes, script, translate};

/// The name of the objects that the requests are about. None of them need exist.
const NAME: &str = "davit-check";

#[derive(Clone, Copy)]
enum Verb {
    Create,
    Get,
    List,
    Update,
    Patch,
    Delete,
}

impl Preflight for Kubernetes {
    /// An error for what would keep every pod from running, and otherwise warnings.
    fn run() -> Result<Vec<String>> {
        let remote = Remote::connect()?;
        let config = &remote.config;
        require_rights(&remote)?;
        if let Some(reference) = &config.script_config_map {
            script::read_config_map(&remote, reference)?;
        }

        let pod = plain_pod(config);
        if network::tunnel_address().is_some() {
            require_agent(&remote, pod.clone())?;
        }
        let mut warnings = Vec::from_iter(try_admission(&remote, &pod)?);
        if config.fit_check
            && let Some(nodes) = Nodes::read(config)?
            && let Err(refusal) = nodes.check(&pod["spec"])
        {
            warnings.push(format!("a pod that asks for nothing would be refused: {}", refusal.message));
        }
        Ok(warnings)
    }
}

fn require_rights(remote: &Remote) -> Result<()> {
    use Verb::{Create, Delete, Get, List, Patch, Update};

    let has_script = remote.config.script.is_some() || remote.config.script_config_map.is_some();
    let ships_agent = network::tunnel_address().is_some() && remote.config.agent_image.is_none();
    let makes_volumes = remote.config.storage_class.is_some();
    let needed: [(&str, &[Verb]); 4] = [
        ("pods", &[Create, Get, Patch, Delete]),
        ("secrets", &[Create, List, Update, Delete]),
        // Every deletion looks for a script to release.
        (
            "configmaps",
            if has_script {
                &[Create, List, Patch, Delete]
            } else if ships_agent {
                &[Create, List]
            } else {
                &[List]
            },
        ),
        ("persistentvolumeclaims", if makes_volumes { &[Create, Get, List, Delete] } else { &[] }),
    ];
    let mut lacking = Vec::new();
    for (resource, verbs) in needed {
        for &verb in verbs {
            if !is_allowed(remote, verb, resource)? {
                lacking.push(format!("{} {resource}", verb.name()));
            }
        }
    }
    if lacking.is_empty() {
        return Ok(());
    }
    Err(Error::denied(format!(
        "the remote account may not {} in namespace {}; give it the Role in docs/providers/kubernetes.md",
        lacking.join(", "),
        remote.namespace
    )))
}

/// The API server authorises first, so any other verdict on the request, such as NotFound, shows the right.
fn is_allowed(remote: &Remote, verb: Verb, resource: &str) -> Result<bool> {
    let object = json!({"metadata": {"name": NAME}});
    let request = match verb {
        Verb::Create => dry_run(remote.post(resource, &object)),
        Verb::Get => remote.get(resource).segment(NAME),
        Verb::List => remote.get(resource).query("limit", 1).metadata_only(),
        Verb::Update => dry_run(remote.put(resource, &object)),
        Verb::Patch => dry_run(remote.patch(resource, NAME, &object)),
        Verb::Delete => dry_run(remote.delete(resource, NAME)),
    };
    let response = request.send()?;
    if response.status == 403 {
        // Admission says Forbidden too, and only the text tells it from a missing right.
        return Ok(!Status::of(&response).message.contains(&format!("cannot {} resource", verb.name())));
    }
    api::unless(response, &["NotFound", "AlreadyExists", "Invalid", "BadRequest"])?;
    Ok(true)
}

/// A pod with nothing but what the settings give every pod.
fn plain_pod(config: &Config) -> Value {
    let quantity =
        |(resource, amount): &(String, u64)| (resource.clone(), davit_quantity::format_amount(resource, *amount));
    let requests: Value = config.default_requests.iter().map(quantity).collect();
    let spec = json!({"containers": [{"name": "main", "image": config.image, "resources": {"requests": requests}}]});
    let mut pod = json!({"metadata": {"generateName": format!("{NAME}-")}, "spec": spec});
    translate::place(&mut pod, &Value::Null, config);
    pod
}

/// Every pod behind the tunnel has the agent, so no pod can meet a policy that forbids it.
fn require_agent(remote: &Remote, mut pod: Value) -> Result<()> {
    tunnel::add_sidecar(&mut pod["spec"], &remote.config, "/davit", Value::Null)?;
    match dry_run(remote.post("pods", &pod)).if_present() {
        Err(refusal) if tunnel::is_forbidden(&refusal) => Err(tunnel::explain(refusal)),
        _ => Ok(()),
    }
}

/// A refusal is only a warning, because real pods may meet the policy or quota that this one does not.
fn try_admission(remote: &Remote, pod: &Value) -> Result<Option<String>> {
    match dry_run(remote.post("pods", pod)).if_present() {
        Ok(Some(_)) => Ok(None),
        Ok(None) => {
            let namespace = &remote.namespace;
            remote.create_namespace(&dry_run(remote.apply_namespace()))?;
            Ok(Some(format!("remote namespace {namespace} does not exist, and will be made with the first pod")))
        }
        Err(refusal) => Ok(Some(format!("a pod that sets nothing would be refused: {}", refusal.message))),
    }
}

fn dry_run(request: Request) -> Request {
    request.query("dryRun", "All")
}

impl Verb {
    fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Get => "get",
            Self::List => "list",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
        }
    }
}
