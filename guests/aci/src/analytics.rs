//! Sending containers' output to a Log Analytics workspace.

use davit_sdk::{Error, Result, Setting, Settings, host, strings};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Workspace {
    #[serde(alias = "workspaceID", alias = "WorkspaceID", alias = "WorkspaceId")]
    workspace_id: String,
    #[serde(alias = "WorkspaceKey")]
    workspace_key: String,
}

pub fn settings() -> Vec<Setting> {
    vec![
        Setting::text("log-analytics-id", "Log Analytics workspace ID").env(["LOG_ANALYTICS_ID"]),
        Setting::text("log-analytics-key", "That workspace's key").env(["LOG_ANALYTICS_KEY"]),
        Setting::path("log-analytics-file", "JSON with workspaceId and workspaceKey")
            .env(["LOG_ANALYTICS_AUTH_LOCATION"]),
        Setting::text("cluster-resource-id", "Files the logs under this cluster in Container Insights")
            .env(["CLUSTER_RESOURCE_ID"]),
    ]
}

/// The files to ask the host for. Fails on half a workspace.
pub fn files(settings: &Settings) -> Result<Vec<String>> {
    from_settings(settings)?;
    Ok(strings(settings.get("log-analytics-file")))
}

/// The group's `diagnostics`, if a workspace is set.
pub fn diagnostics(settings: &Settings, uid: &str) -> Result<Option<Value>> {
    let workspace = match (from_settings(settings)?, settings.get("log-analytics-file")) {
        (Some(workspace), _) => workspace,
        (None, Some(path)) => from_file(path)?,
        (None, None) => return Ok(None),
    };
    let mut analytics = json!({"workspaceId": workspace.workspace_id, "workspaceKey": workspace.workspace_key});
    if let Some(cluster) = settings.get("cluster-resource-id") {
        analytics["logType"] = "ContainerInsights".into();
        analytics["metadata"] =
            json!({"pod-uuid": uid, "node-name": host::identity().node, "cluster-resource-id": cluster});
    }
    Ok(Some(json!({"logAnalytics": analytics})))
}

fn from_settings(settings: &Settings) -> Result<Option<Workspace>> {
    if settings.get("log-analytics-id").or(settings.get("log-analytics-key")).is_none() {
        return Ok(None);
    }
    Ok(Some(Workspace {
        workspace_id: settings.require("log-analytics-id")?.into(),
        workspace_key: settings.require("log-analytics-key")?.into(),
    }))
}

/// Errors are `denied`, since the pod is not at fault and can start once the operator has mended the file.
fn from_file(path: &str) -> Result<Workspace> {
    let file = host::open_file(path)?.ok_or_else(|| Error::denied(format!("log-analytics-file {path} is missing")))?;
    let bytes = file.read_to_end(1 << 20)?;
    serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
        .map_err(|_| Error::denied(format!("log-analytics-file {path} must be JSON with workspaceId and workspaceKey")))
}
