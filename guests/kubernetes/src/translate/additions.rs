//! What the operator gives every pod: a user, a start-up script, files, and the shared folder that holds them.

use davit_sdk::*;
use serde_json::{Value, json};

use super::json::{each_container, named, push};
use super::secrets;
use super::types::{Inputs, Plan};
use crate::config::User;
use crate::marks::digest;
use crate::script::{self, Script};
use crate::upload;

const SHARED: &str = "davit-shared";
const FILES: &str = "davit-files";
const SCRIPT: &str = "davit-script";

pub fn add(plan: &mut Plan, inputs: &Inputs) -> Result<()> {
    if let Some(user) = &inputs.config.user {
        run_as(&mut plan.pod["spec"], user);
    }
    if let Some(script) = inputs.script {
        wrap(plan, inputs, script)?;
    }
    if inputs.config.always_shares || plan.runs_script || !inputs.config.files.is_empty() {
        share(plan, inputs);
    }
    Ok(())
}

fn run_as(spec: &mut Value, user: &User) {
    if !spec["securityContext"]["runAsUser"].is_null() {
        return;
    }
    let names_group = !spec["securityContext"]["runAsGroup"].is_null();
    for container in each_container(spec).filter(|container| container["securityContext"]["runAsUser"].is_null()) {
        let context = &mut container["securityContext"];
        context["runAsUser"] = user.uid.into();
        if !names_group && context["runAsGroup"].is_null() {
            context["runAsGroup"] = user.gid.into();
        }
        if let Some(name) = &user.name {
            default_env(container, "USER", name);
        }
    }
}

fn wrap(plan: &mut Plan, inputs: &Inputs, script: &Script) -> Result<()> {
    let Some(first) = plan.pod["spec"]["containers"].get_mut(0) else { return Ok(()) };
    let Some(command) = first["command"].as_array_mut().filter(|command| !command.is_empty()) else {
        let message = format!(
            "the start-up script cannot run before an image's own entrypoint: give container {} a command",
            first["name"]
        );
        if script.is_pods_own {
            return Err(Error::invalid(message));
        }
        plan.warnings.push(("ScriptSkipped", message));
        return Ok(());
    };
    let shell = inputs.config.shell.as_deref().unwrap_or("sh");
    command.splice(..0, [shell.into(), format!("{}/boot", script::FOLDER).into()]);
    push(&mut first["volumeMounts"], json!({"name": SCRIPT, "mountPath": script::FOLDER, "readOnly": true}));
    push(
        &mut plan.pod["spec"]["volumes"],
        json!({"name": SCRIPT, "configMap": {"name": script.name(), "defaultMode": 0o755}}),
    );
    plan.runs_script = true;
    // The shared ConfigMap cannot bear this pod's marks, so a Secret must, or a crash could leave it held for ever.
    if plan.secrets.is_empty() {
        plan.secrets.push(secrets::secret(inputs.marks, &inputs.marks.name, []));
    }
    Ok(())
}

fn share(plan: &mut Plan, inputs: &Inputs) {
    let Inputs { config, pod_files, marks, .. } = *inputs;
    let spec = &mut plan.pod["spec"];
    push(&mut spec["volumes"], json!({"name": SHARED, "emptyDir": {}}));
    let mut mounts = vec![json!({"name": SHARED, "mountPath": config.shared_dir})];

    let mut files = Vec::new();
    for (item, content) in &pod_files.small {
        let path = digest(&[&item.destination]);
        mounts.push(json!({"name": FILES, "mountPath": item.destination, "subPath": path}));
        files.push(File { path, content: content.clone(), mode: item.mode, ..File::default() });
    }
    if !files.is_empty() {
        let secret = secrets::files_secret(marks, FILES, &files);
        push(&mut spec["volumes"], secrets::files_volume(FILES, &secret, &files, 0));
        plan.secrets.push(secret);
    }
    for item in &pod_files.large {
        let place = upload::place(item, &config.shared_dir);
        if item.destination != format!("{}/{place}", config.shared_dir) {
            mounts.push(json!({"name": SHARED, "mountPath": item.destination, "subPath": place}));
        }
    }
    for container in each_container(spec) {
        // The pod's own mount at a path wins.
        let own = container["volumeMounts"].as_array().cloned().unwrap_or_default();
        for mount in mounts.iter().filter(|mount| own.iter().all(|other| other["mountPath"] != mount["mountPath"])) {
            push(&mut container["volumeMounts"], mount.clone());
        }
        default_env(container, "HOME", &config.shared_dir);
        default_env(container, "DAVIT_SHARED_DIR", &config.shared_dir);
    }

    if !pod_files.large.is_empty() {
        let mut init = vec![upload::receiver(&spec["containers"][0], config.ship_image.as_deref(), SHARED)];
        init.extend(spec["initContainers"].as_array().into_iter().flatten().cloned());
        spec["initContainers"] = init.into();
        let awaited: Value = pod_files.large.iter().map(|item| item.destination.as_str()).collect();
        plan.pod["metadata"]["annotations"][upload::AWAITED] = awaited.to_string().into();
    }
}

/// Goes first, so that the pod's own variables can refer to it.
fn default_env(container: &mut Value, name: &str, value: &str) {
    if named(&container["env"], name).is_none()
        && let Some(env) = container["env"].as_array_mut()
    {
        env.insert(0, json!({"name": name, "value": value.replace('$', "$$")}));
    }
}
