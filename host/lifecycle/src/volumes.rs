//! Telling a pod's volumes apart.

use k8s_openapi::api::core::v1::{ServiceAccountTokenProjection, Volume, VolumeProjection};

/// How the API server begins the name of the volume that it adds to nearly every pod. Any author can use the name too.
pub const AUTOMATIC_TOKEN_PREFIX: &str = "kube-api-access-";

/// Whether this is the volume that the API server adds to nearly every pod: a token for the API server itself, with
/// the cluster's authority and the pod's namespace beside it.
pub fn is_automatic_token_mount(volume: &Volume) -> bool {
    let Some(sources) = volume.projected.as_ref().and_then(|projected| projected.sources.as_ref()) else {
        return false;
    };
    let is_only_projected = Volume { name: String::new(), projected: None, ..volume.clone() } == Volume::default();
    let is_usual = |source: &VolumeProjection| match &source.service_account_token {
        Some(token) => is_for_the_api_server(token),
        None => source.config_map.is_some() || source.downward_api.is_some(),
    };
    volume.name.starts_with(AUTOMATIC_TOKEN_PREFIX)
        && is_only_projected
        && sources.iter().any(|source| source.service_account_token.is_some())
        && sources.iter().all(is_usual)
}

fn is_for_the_api_server(token: &ServiceAccountTokenProjection) -> bool {
    token.audience.as_deref().is_none_or(str::is_empty)
}

/// The name of a volume's source field, and its value.
pub fn volume_kind(volume: &Volume) -> (String, serde_json::Value) {
    let fields = match serde_json::to_value(volume) {
        Ok(serde_json::Value::Object(fields)) => fields,
        _ => serde_json::Map::new(),
    };
    fields.into_iter().find(|(key, _)| key != "name").unwrap_or_else(|| ("unknown".into(), serde_json::Value::Null))
}
