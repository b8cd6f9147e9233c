//! What Mesh says of an application and its replica, as a report.

use davit_azure::arm::Resource;
use davit_azure::instance::InstanceView;
use davit_sdk::{ContainerReport, ContainerState, Report, Termination, WorkloadState};
use serde::Deserialize;

use crate::translate::POLICY_TAG;

/// The properties that matter of an application, a network or a gateway.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Properties {
    provisioning_state: Option<String>,
    status: Option<String>,
    pub status_details: Option<String>,
    pub ip_address: Option<String>,
    /// Where the network of an application made through the 2018-07-01 API has its address.
    pub ingress_config: Option<serde_json::Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    code_packages: Option<Vec<CodePackage>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CodePackage {
    name: String,
    image: Option<String>,
    instance_view: Option<InstanceView>,
    endpoints: Option<Vec<serde::de::IgnoredAny>>,
}

impl Properties {
    fn says(&self, word: &str) -> bool {
        [&self.provisioning_state, &self.status].iter().any(|state| state.as_deref() == Some(word))
    }

    /// `status` can be Failed while `provisioningState` is Succeeded.
    pub fn has_failed(&self) -> bool {
        self.says("Failed") || self.says("Canceled")
    }

    pub fn is_deleting(&self) -> bool {
        self.says("Deleting")
    }

    pub fn is_provisioned(&self) -> bool {
        self.provisioning_state.as_deref().is_none_or(|state| state == "Succeeded")
    }
}

impl Replica {
    pub fn has_ports(&self) -> bool {
        self.code_packages.iter().flatten().any(|package| package.endpoints.as_ref().is_some_and(|all| !all.is_empty()))
    }
}

pub fn report(application: &Resource<Properties>, replica: &Replica, ip: Option<String>) -> Report {
    let properties = application.properties.clone().unwrap_or_default();
    let tags = application.tags.clone().unwrap_or_default();
    let details = properties.status_details.clone().unwrap_or_default();
    let policy = tags.get(POLICY_TAG);
    let is_final = |end: &Termination| policy == Some("Never") || (policy == Some("OnFailure") && end.exit_code == 0);

    let container = |package: &CodePackage| {
        let view = package.instance_view.as_ref();
        let mut report = view.unwrap_or(&InstanceView::default()).report(&package.name, package.image.as_deref());
        // Mesh has already started the container again, but the run that counts is the one before.
        if let Some(end) = report.previous.take_if(|end| is_final(end)) {
            (report.state, report.instance) = (ContainerState::Terminated(end), report.instance.saturating_sub(1));
        }
        match &mut report.state {
            ContainerState::Terminated(_) => {}
            state if properties.has_failed() => {
                *state = ContainerState::Terminated(Termination {
                    exit_code: 1,
                    message: details.clone(),
                    ..Termination::default()
                });
            }
            ContainerState::Running(since) => *since = since.or(tags.created()),
            ContainerState::Waiting(_) => return report,
        }
        let ready = matches!(report.state, ContainerState::Running(_));
        let id = format!("sfmesh://{}/{}/{}", application.name, report.name, report.instance);
        ContainerReport { id, ready, ..report }
    };
    let containers: Vec<_> = replica.code_packages.iter().flatten().map(container).collect();
    let has_run = containers.iter().any(|container| !container.id.is_empty());
    let (state, reason) = match (properties.has_failed(), properties.is_provisioned() || has_run) {
        (true, _) => (WorkloadState::Stopped, "ProviderFailed"),
        (false, true) => (WorkloadState::Active, ""),
        (false, false) => (WorkloadState::Pending, ""),
    };
    Report {
        state,
        reason: reason.into(),
        message: if state == WorkloadState::Active { String::new() } else { details },
        recheck_ms: (replica.has_ports() && ip.is_none() && state == WorkloadState::Active).then_some(5_000),
        ips: ip.into_iter().collect(),
        containers,
        handle: Some(application.name.clone()),
    }
}
