//! Volumes and their mounts.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use davit_azure::marks::hashed_name;
use davit_sdk::{Error, File, Mount, OtherVolume, Result, Volume, VolumeSource};
use serde_json::{Map, Value, json};

const SHORTEST_NAME: usize = 5;
const FILES_DRIVER: &str = "file.csi.azure.com";

/// ACI's rules for a name are stricter than Kubernetes'.
fn name(volume: &str) -> String {
    if volume.len() < SHORTEST_NAME || volume.contains("--") { hashed_name(volume, volume) } else { volume.into() }
}

pub fn mount(mount: &Mount) -> Result<Value> {
    if mount.path.contains(':') {
        return Err(Error::invalid(format!("ACI allows no colon in mountPath {}", mount.path)));
    }
    if !mount.sub_path.is_empty() {
        return Err(Error::unsupported(format!("ACI has no subPath, which the mount at {} sets", mount.path)));
    }
    Ok(json!({"name": name(&mount.volume), "mountPath": mount.path, "readOnly": mount.read_only}))
}

pub fn volume(volume: &Volume) -> Result<Value> {
    let mut described = source(&volume.source).map_err(|error| error.context(format!("volume {}", volume.name)))?;
    described["name"] = name(&volume.name).into();
    Ok(described)
}

fn source(source: &VolumeSource) -> Result<Value> {
    match source {
        VolumeSource::Files(files) if !files.is_empty() => {
            Ok(json!({"secret": files.iter().map(file).collect::<Result<Map<_, _>>>()?}))
        }
        // A secret volume must hold a file, and the mounts still need a volume.
        VolumeSource::Files(_) | VolumeSource::EmptyDir(_) => Ok(json!({"emptyDir": {}})),
        VolumeSource::HostPath(_) => Err(Error::unsupported("ACI has no hostPath volumes")),
        VolumeSource::Other(other) => other_source(other),
    }
}

fn file(file: &File) -> Result<(String, Value)> {
    if file.path.contains('/') {
        return Err(Error::unsupported(format!("ACI cannot put {} in a folder; mount a volume there", file.path)));
    }
    Ok((file.path.clone(), BASE64_STANDARD.encode(&file.content).into()))
}

fn other_source(volume: &OtherVolume) -> Result<Value> {
    let spec: Value = serde_json::from_str(&volume.json).map_err(|error| Error::invalid(error.to_string()))?;
    match volume.kind.as_str() {
        "gitRepo" => Ok(json!({"gitRepo": {
            "repository": spec["repository"], "directory": spec["directory"], "revision": spec["revision"],
        }})),
        "azureFile" => share(volume, spec["shareName"].as_str(), &spec["readOnly"]),
        "csi" if spec["driver"] == FILES_DRIVER => csi_share(volume, &spec),
        "csi" => Err(Error::unsupported(format!("ACI has the CSI driver {FILES_DRIVER}, not {}", spec["driver"]))),
        kind => Err(Error::unsupported(format!("ACI has no {kind} volumes"))),
    }
}

fn csi_share(volume: &OtherVolume, spec: &Value) -> Result<Value> {
    // The CSI driver reads its attributes without case.
    let attribute = |name: &str| {
        let mut attributes = spec["volumeAttributes"].as_object().into_iter().flatten();
        attributes.find(|(key, _)| key.eq_ignore_ascii_case(name))?.1.as_str().filter(|value| !value.is_empty())
    };
    // Only a PersistentVolume has a handle. The driver's own have the form GROUP#ACCOUNT#SHARE#...
    let Some(handle) = spec["volumeHandle"].as_str() else {
        return share(volume, attribute("shareName"), &spec["readOnly"]);
    };
    if attribute("protocol").is_some_and(|protocol| !protocol.eq_ignore_ascii_case("smb")) {
        return Err(Error::unsupported("ACI mounts Azure Files only by SMB, and this volume sets another protocol"));
    }
    if attribute("folderName").is_some() {
        return Err(Error::unsupported("ACI mounts only a whole share, and this volume sets folderName"));
    }
    if volume.secret.is_empty() {
        let message = "ACI needs the storage account's key; name its Secret in the volume's nodeStageSecretRef";
        return Err(Error::unsupported(message));
    }
    let in_handle = handle.split('#').nth(2).filter(|name| !name.is_empty());
    share(volume, attribute("shareName").or(in_handle), &spec["readOnly"])
}

fn share(volume: &OtherVolume, name: Option<&str>, read_only: &Value) -> Result<Value> {
    let name = name.ok_or_else(|| Error::invalid("shareName is missing"))?;
    let secret = |keys: [&str; 2]| {
        let value = keys.iter().find_map(|wanted| volume.secret.iter().find(|(key, _)| key == wanted));
        // The Secret can be mended while the pod waits.
        let missing = || Error::unavailable(format!("its Secret has no key {}", keys[0])).with_reason("FailedMount");
        value.map(|(_, value)| String::from_utf8_lossy(value).trim().to_owned()).ok_or_else(missing)
    };
    Ok(json!({"azureFile": {
        "shareName": name,
        "readOnly": read_only.as_bool().unwrap_or(false),
        "storageAccountName": secret(["azurestorageaccountname", "StorageAccountName"])?,
        "storageAccountKey": secret(["azurestorageaccountkey", "StorageAccountKey"])?,
    }}))
}
