//! Azure Resource Manager: where resources live, and how to read, write and list them.

use davit_sdk::http::{self, Request, Response, encode};
use davit_sdk::{Error, ErrorKind, Result, Settings, WantedEndpoint, WorkloadId, lookup};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::marks::{self, Tags};
use crate::{pages, sign_in};

pub const ENDPOINT: &str = "arm";

/// Asks for the given path prefixes of the cloud that the credential belongs to.
pub fn endpoint(paths: Vec<String>) -> WantedEndpoint {
    WantedEndpoint::new(ENDPOINT, "{arm}").paths(paths).credential(sign_in::credential("arm"))
}

/// The subscription, resource group and region. Each comes from a setting or, failing that, from
/// the credential's fact of the same name.
pub struct Scope {
    pub settings: Settings,
    /// None while configuring, when a fact is written `{NAME}` for the host to fill in.
    facts: Option<Vec<(String, String)>>,
}

impl Scope {
    pub fn load() -> Result<Self> {
        Ok(Self { settings: Settings::load(), facts: Some(http::facts(ENDPOINT)?) })
    }

    /// For wanted paths. Fails if nothing could supply the resource group and region.
    pub fn pattern(settings: Settings) -> Result<Self> {
        if settings.get("cluster-file").is_none() {
            settings.require("resource-group")?;
            settings.require("region")?;
        }
        Ok(Self { settings, facts: None })
    }

    pub fn value(&self, name: &str) -> Result<&str> {
        let fact = || lookup(self.facts.as_deref()?, name);
        self.settings.get(name).or_else(fact).map_or_else(|| self.settings.require(name), Ok)
    }

    /// The value as one segment of a path.
    pub fn segment(&self, name: &str) -> Result<String> {
        match self.facts.is_none() && self.settings.get(name).is_none() {
            true => Ok(format!("{{{name}}}")),
            false => self.value(name).map(encode),
        }
    }

    /// Azure also writes `westus` as `West US`.
    pub fn region(&self) -> Result<String> {
        Ok(self.value("region")?.replace(' ', "").to_lowercase())
    }

    /// The path of a provider's resources in the resource group, such as `Microsoft.ContainerInstance/containerGroups`.
    pub fn path(&self, kind: &str) -> Result<String> {
        let (subscription, group) = (self.segment("subscription")?, self.segment("resource-group")?);
        Ok(format!("/subscriptions/{subscription}/resourceGroups/{group}/providers/{kind}"))
    }
}

#[derive(Debug, Deserialize)]
pub struct Resource<P> {
    pub name: String,
    pub tags: Option<Tags>,
    pub properties: Option<P>,
}

impl<P> Resource<P> {
    pub fn belongs_to(&self, id: &WorkloadId) -> bool {
        self.tags.as_ref().is_some_and(|tags| tags.mark(id))
    }
}

/// The resources of one kind in one resource group.
pub struct Collection {
    pub path: String,
    pub api_version: &'static str,
}

impl Collection {
    pub fn request(&self, method: &str, name: &str) -> Request {
        self.at(method).segment(name)
    }

    fn at(&self, method: &str) -> Request {
        Request::new(method, ENDPOINT, &self.path).query("api-version", self.api_version)
    }

    pub fn get<P: DeserializeOwned>(&self, name: &str) -> Result<Option<Resource<P>>> {
        fetch_optional(&self.request("GET", name))
    }

    /// The workload's resource: at its handle, or else under Davit's name for it or the one virtual-kubelet gave.
    pub fn find<P: DeserializeOwned>(&self, id: &WorkloadId, legacy_name: &str) -> Result<Option<Resource<P>>> {
        let names = match &id.handle {
            Some(handle) => vec![handle.clone()],
            None => vec![marks::name(id), legacy_name.into()],
        };
        for name in names.iter().filter(|name| marks::is_valid_name(name)) {
            if let Some(resource) = self.get(name)?.filter(|resource| resource.belongs_to(id)) {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    /// The resource as it is, or none if `body` was just sent for it. A second PUT would restart what runs.
    pub fn ensure<P: DeserializeOwned>(
        &self,
        name: &str,
        id: &WorkloadId,
        body: &Value,
    ) -> Result<Option<Resource<P>>> {
        self.get_own(name, id)?.map_or_else(|| self.put(name, body).map(|()| None), |resource| Ok(Some(resource)))
    }

    /// The workload's resource, or none if the name is free.
    pub fn get_own<P: DeserializeOwned>(&self, name: &str, id: &WorkloadId) -> Result<Option<Resource<P>>> {
        match self.get(name)? {
            Some(resource) if !resource.belongs_to(id) => {
                Err(Error::invalid(format!("{}/{name} exists, and its tags name another owner", self.path)))
            }
            found => Ok(found),
        }
    }

    pub fn put(&self, name: &str, body: &Value) -> Result<()> {
        call(&self.request("PUT", name).json(body)).map(drop)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        call_optional(&self.request("DELETE", name)).map(drop)
    }

    /// The workloads that Davit made here for this node, each with its resource's name as the handle.
    pub fn workloads(&self) -> Result<Vec<WorkloadId>> {
        let resources: Vec<Resource<IgnoredAny>> = pages(self.at("GET"), |request| call(request)?.json())?;
        Ok(resources.into_iter().filter_map(|resource| resource.tags?.own_workload(&resource.name)).collect())
    }

    /// Proves that the credential may read here, at the cost of one small reply however many resources there are.
    pub fn check(&self) -> Result<()> {
        let response = self.request("GET", "davit-check").send()?;
        let place_is_missing = ["ResourceGroupNotFound", "SubscriptionNotFound"].contains(&&*failure(&response).code);
        match response.is_success() || (response.status == 404 && !place_is_missing) {
            true => Ok(()),
            false => Err(error(&response)),
        }
    }
}

pub fn call(request: &Request) -> Result<Response> {
    accepted(request.send()?)
}

pub fn call_optional(request: &Request) -> Result<Option<Response>> {
    Some(request.send()?).filter(|response| response.status != 404).map(accepted).transpose()
}

pub fn fetch_optional<T: DeserializeOwned>(request: &Request) -> Result<Option<T>> {
    call_optional(request)?.map(|response| response.json()).transpose()
}

fn accepted(response: Response) -> Result<Response> {
    if response.is_success() { Ok(response) } else { Err(error(&response)) }
}

#[derive(Default)]
struct Failure {
    code: String,
    message: String,
}

fn failure(response: &Response) -> Failure {
    let body: Value = response.json().unwrap_or_default();
    let error = &body["error"];
    let details = error["details"].as_array().into_iter().flatten();
    let messages: Vec<_> = [error].into_iter().chain(details).filter_map(|part| part["message"].as_str()).collect();
    Failure { code: error["code"].as_str().unwrap_or_default().into(), message: messages.join(" ") }
}

fn error(response: &Response) -> Error {
    let Failure { code, message } = failure(response);
    if code.is_empty() {
        return response.error();
    }
    let error = response.error_saying(format!("{code}: {message}"));
    match (response.status, code.as_str()) {
        (400..500, code) if code.contains("Quota") => Error { kind: ErrorKind::NoCapacity, ..error },
        // The region is full.
        (409, "ServiceUnavailable") => Error { kind: ErrorKind::NoCapacity, ..error },
        // The image may be pushed, or its pull secret mended, while the pod waits.
        (_, "InaccessibleImage" | "RegistryErrorResponse") if error.kind != ErrorKind::UnknownOutcome => {
            Error { kind: ErrorKind::Unavailable, ..error }.with_reason("ErrImagePull")
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(status: u16, code: &str) -> Error {
        let body = json!({"error": {"code": code, "message": "No.", "details": [{"message": "Really."}]}});
        error(&Response { status, body: body.to_string().into(), change: true, ..Response::default() })
    }

    #[test]
    fn errors_tell_the_host_what_to_do() {
        for (status, code, kind) in [
            (400, "ResourceLimitsLessThanRequests", ErrorKind::Invalid),
            (400, "InaccessibleImage", ErrorKind::Unavailable),
            (403, "AuthorizationFailed", ErrorKind::Denied),
            (409, "ContainerGroupQuotaReached", ErrorKind::NoCapacity),
            (409, "ServiceUnavailable", ErrorKind::NoCapacity),
            (429, "TooManyRequests", ErrorKind::Throttled),
            (503, "ServerTimeout", ErrorKind::UnknownOutcome),
        ] {
            assert_eq!(refusal(status, code).kind, kind, "{code}");
        }
        assert_eq!(refusal(400, "Bad").message, "Bad: No. Really. (HTTP 400)");
    }

    #[test]
    fn what_the_settings_lack_is_left_to_the_cluster_file() {
        let path = |settings: &[(&str, &str)]| Scope::pattern(Settings::from_pairs(settings.to_vec()))?.path("K");
        let given = path(&[("resource-group", "g(1)"), ("region", "westus")]);
        assert_eq!(given.unwrap(), "/subscriptions/{subscription}/resourceGroups/g%281%29/providers/K");
        assert!(path(&[("cluster-file", "azure.json")]).unwrap().contains("/{resource-group}/"));
        assert!(path(&[("resource-group", "g")]).unwrap_err().message.contains("`region`"));
    }
}
