//! What Azure says of a container group, as a report.

use davit_azure::instance::{Event, InstanceView};
use davit_sdk::{ContainerReport, ContainerState, Report, Termination, WorkloadState};
use serde::Deserialize;

use crate::images;

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    provisioning_state: Option<String>,
    instance_view: Option<GroupView>,
    ip_address: Option<Address>,
    init_containers: Option<Vec<Container>>,
    containers: Option<Vec<Container>>,
}

#[derive(Debug, Deserialize)]
struct GroupView {
    state: Option<String>,
    events: Option<Vec<Event>>,
}

#[derive(Debug, Deserialize)]
struct Address {
    ip: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Container {
    name: String,
    #[serde(default)]
    properties: ContainerProperties,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerProperties {
    image: Option<String>,
    instance_view: Option<InstanceView>,
}

impl Group {
    pub fn is_provisioned(&self) -> bool {
        self.provisioning_state.as_deref().is_none_or(|state| state == "Succeeded")
    }

    pub fn is_deleting(&self) -> bool {
        self.provisioning_state.as_deref() == Some("Deleting")
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state(), "Succeeded" | "Failed" | "Canceled" | "Stopped")
    }

    fn state(&self) -> &str {
        let running_state = self.instance_view.as_ref().and_then(|view| view.state.as_deref());
        let state = if self.is_provisioned() { running_state } else { self.provisioning_state.as_deref() };
        state.unwrap_or("Pending")
    }

    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers).flatten()
    }

    /// The newest event of the group or, failing that, of a container.
    fn explanation(&self) -> Option<&str> {
        let own = self.instance_view.iter().flat_map(|view| view.events.iter().flatten());
        let views = self.all_containers().filter_map(|container| container.properties.instance_view.as_ref());
        let newest = own.max_by_key(|event| event.time());
        newest.or_else(|| views.flat_map(InstanceView::events).max_by_key(|event| event.time()))?.message.as_deref()
    }

    pub fn report(&self, name: &str) -> Report {
        let mut containers: Vec<_> = self.all_containers().map(|container| self.container(name, container)).collect();
        let (inits, apps) = containers.split_at_mut(self.init_containers.as_ref().map_or(0, Vec::len));
        // Azure may say nothing of an init container, though the others could not have started without it.
        if apps.iter().any(|app| !is_waiting(app)) && !matches!(self.state(), "Failed" | "Canceled" | "Stopped") {
            for init in inits.iter_mut().filter(|init| is_waiting(init)) {
                init.state = ContainerState::Terminated(Termination::default());
            }
        }
        let failed_alone =
            |c: &ContainerReport| matches!(&c.state, ContainerState::Terminated(end) if end.exit_code != 0);
        let explained = |otherwise: &str| self.explanation().unwrap_or(otherwise).to_owned();
        let (state, reason, message) = match self.state() {
            "Running" => (WorkloadState::Active, "", String::new()),
            "Succeeded" => (WorkloadState::Stopped, "", String::new()),
            "Stopped" => (WorkloadState::Stopped, "Stopped", "The container group was stopped.".into()),
            "Failed" | "Canceled" if !self.is_provisioned() => (
                WorkloadState::Stopped,
                "ProvisioningFailed",
                explained("Azure could not provision the container group."),
            ),
            "Failed" if containers.iter().any(failed_alone) => (WorkloadState::Stopped, "", String::new()),
            "Failed" | "Canceled" => {
                (WorkloadState::Stopped, "ProviderFailed", explained("The container group failed."))
            }
            "Accepted" | "Pending" | "Creating" => (WorkloadState::Pending, "", explained("")),
            other => (WorkloadState::Pending, other, explained(&format!("The container group is {other}."))),
        };
        // Until it has an address, a group may show 0.0.0.0.
        let ip = self.ip_address.as_ref().and_then(|address| address.ip.clone());
        let ips = ip.into_iter().filter(|ip| !ip.is_empty() && ip != "0.0.0.0").collect();
        Report { state, reason: reason.into(), message, ips, containers, handle: Some(name.into()), recheck_ms: None }
    }

    fn container(&self, group: &str, container: &Container) -> ContainerReport {
        let ContainerProperties { image, instance_view } = &container.properties;
        let image = image.as_deref().filter(|image| !images::may_be_renamed(image));
        let mut report = instance_view.as_ref().unwrap_or(&InstanceView::default()).report(&container.name, image);
        if self.state() == "Succeeded" && !matches!(report.state, ContainerState::Terminated(_)) {
            report.state = ContainerState::Terminated(Termination::default());
        }
        report.ready &= !self.has_ended() && !matches!(self.state(), "Unhealthy" | "Repairing");
        if !is_waiting(&report) || report.previous.is_some() {
            report.id = format!("aci://{group}/{}/{}", container.name, report.instance);
        }
        report
    }
}

fn is_waiting(container: &ContainerReport) -> bool {
    matches!(container.state, ContainerState::Waiting(_))
}
