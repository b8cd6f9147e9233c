//! Runtime classes.
//!
//! Podman's API takes a runtime for each container and ignores it, so one service has one runtime. The operator lists
//! the classes that stand for it, and no container of such a class starts under another.

use davit_sdk::*;

use crate::api;

const SETTING: &str = "runtime-classes";

pub fn setting() -> Setting {
    Setting::text(SETTING, "The RuntimeClasses that pods may name, each with Podman's runtime, such as gvisor=runsc")
}

/// Each class with its runtime.
fn listed(settings: &Settings) -> Result<Vec<(&str, &str)>> {
    let parse = |item| {
        let pair = str::split_once(item, '=').map(|(class, runtime)| (class.trim(), runtime.trim()));
        pair.filter(|(class, runtime)| !class.is_empty() && !runtime.is_empty()).ok_or_else(|| {
            Error::invalid(format!("setting `{SETTING}` has {item:?}; write CLASS=RUNTIME, such as gvisor=runsc"))
        })
    };
    settings.list(SETTING).into_iter().map(parse).collect()
}

pub fn feature(settings: &Settings) -> Result<Option<String>> {
    Ok((!listed(settings)?.is_empty()).then(|| "runtime-class".into()))
}

/// The runtime that the pod needs, if it names a class.
pub fn runtime_of(id: &WorkloadId, settings: &Settings) -> Result<Option<String>> {
    let Some(wanted) = pods::runtime_class(&id.uid) else { return Ok(None) };
    match listed(settings)?.into_iter().find(|(class, _)| *class == wanted) {
        Some((_, runtime)) => Ok(Some(runtime.into())),
        None => Err(Error::unsupported(format!("RuntimeClass {wanted} is not in this node's setting `{SETTING}`"))),
    }
}

/// Removes a container that has not started yet, unless Podman has given it the pod's runtime.
pub fn enforce(id: &WorkloadId, settings: &Settings, container: &str) -> Result<()> {
    let Some(wanted) = runtime_of(id, settings)? else { return Ok(()) };
    let found = api::inspect(container)?.map(|container| container.oci_runtime).unwrap_or_default();
    // Podman names a runtime by its path if it was chosen that way.
    if found == wanted || found.rsplit('/').next() == Some(&wanted) {
        return Ok(());
    }
    api::remove(container)?;
    Err(Error::unavailable(format!(
        "the pod's RuntimeClass needs runtime {wanted}, but Podman uses {found}; set `runtime` in its containers.conf"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_must_name_its_runtime() {
        let settings = |text: &str| Settings::from_pairs([(SETTING, text)]);
        assert_eq!(listed(&settings("gvisor = runsc, safe=runsc")), Ok(vec![("gvisor", "runsc"), ("safe", "runsc")]));
        for text in ["gvisor", "gvisor=", "=runsc"] {
            assert!(feature(&settings(text)).unwrap_err().message.contains("CLASS=RUNTIME"), "{text}");
        }
        assert_eq!(feature(&settings("")), Ok(None));
    }
}
