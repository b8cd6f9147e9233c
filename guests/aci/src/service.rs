//! Where the container groups are, which operating system they run, and how often they may be read.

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

pub fn reads_per_minute(settings: &Settings) -> Result<u32> {
    let reads = settings.require_parsed::<u32>("reads-per-hour")? / 60;
    if reads < 20 { Err(Error::invalid("setting `reads-per-hour` must be at least 1200")) } else { Ok(reads) }
}
