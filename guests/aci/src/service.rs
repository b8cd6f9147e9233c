//! Where the container groups are, and which operating system they run.

use davit_azure::arm::{Collection, Scope};
use davit_sdk::*;

pub const PROVIDER: &str = "Microsoft.ContainerInstance";
pub const API_VERSION: &str = "2023-05-01";

pub fn groups(scope: &Scope) -> Result<Collection> {
    Ok(Collection { path: scope.path(&format!("{PROVIDER}/containerGroups"))?, api_version: API_VERSION })
}

pub fn is_windows(settings: &Settings) -> Result<bool> {
    match settings.get("os").unwrap_or("linux").to_ascii_lowercase().as_str() {
        "linux" => Ok(false),
        "windows" => Ok(true),
        other => Err(Error::invalid(format!("setting `os` cannot be `{other}`: use linux or windows"))),
    }
}
