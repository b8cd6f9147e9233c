//! Requests to the remote namespace.

use davit_sdk::http::{Request, Response};
use davit_sdk::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::config::Config;
use crate::marks::Marks;
use crate::remote_pod::RemotePod;

pub const API: &str = "api";
pub const NODES: &str = "nodes";

const PAGE: u32 = 100;

pub struct Remote {
    pub config: Config,
    pub namespace: String,
}

impl Remote {
    pub fn connect() -> Result<Self> {
        let config = Config::load()?;
        let namespace = config.namespace.clone().map_or_else(|| http::fact(API, "namespace"), Ok)?;
        Ok(Self { config, namespace })
    }

    fn request(&self, method: &str, resource: &str) -> Request {
        Request::new(method, API, "/api/v1/namespaces").segment(&self.namespace).segment(resource)
    }

    pub fn get(&self, resource: &str) -> Request {
        self.request("GET", resource)
    }

    pub fn post(&self, resource: &str, object: &Value) -> Request {
        self.request("POST", resource).json(object)
    }

    pub fn put(&self, resource: &str, object: &Value) -> Request {
        self.request("PUT", resource).segment(object["metadata"]["name"].as_str().unwrap_or_default()).json(object)
    }

    pub fn patch(&self, resource: &str, name: &str, patch: &Value) -> Request {
        let request = self.request("PATCH", resource).segment(name);
        request.header("content-type", "application/strategic-merge-patch+json").json(patch)
    }

    pub fn delete(&self, resource: &str, name: &str) -> Request {
        self.request("DELETE", resource).segment(name)
    }

    /// By apply rather than POST, whose path would need a grant over every namespace.
    pub fn apply_namespace(&self) -> Request {
        Request::patch(API, "/api/v1/namespaces")
            .segment(&self.namespace)
            .query("fieldManager", "davit")
            .header("content-type", "application/apply-patch+yaml")
            .json(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}))
    }

    /// Sends [`Self::apply_namespace`], or a dry run of it.
    pub fn create_namespace(&self, request: &Request) -> Result<()> {
        let failure = format!("remote namespace {} does not exist and cannot be made", self.namespace);
        request.checked().map_err(|error| error.context(failure))?;
        Ok(())
    }

    /// None if it exists already. Makes the namespace if that is what is missing.
    pub fn create(&self, resource: &str, object: &Value) -> Result<Option<Response>> {
        let request = self.post(resource, object);
        let response = request.send()?;
        if response.status != 404 {
            return unless(response, &["AlreadyExists"]);
        }
        self.create_namespace(&self.apply_namespace())?;
        request.unless(&["AlreadyExists"])
    }

    pub fn pod(&self, marks: &Marks) -> Result<Option<RemotePod>> {
        self.get("pods").segment(&marks.name).if_present()?.map(|response| response.json()).transpose()
    }
}

#[derive(Deserialize)]
pub struct Page<T> {
    pub metadata: PageMetadata,
    /// Null in an empty list of metadata.
    pub items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PageMetadata {
    pub resource_version: String,
    r#continue: String,
}

/// Sending, with the API server's `Status` objects understood.
pub trait ApiRequest: Sized {
    fn request(&self) -> &Request;

    /// Leaves out all but metadata, and so the contents of Secrets.
    fn metadata_only(self) -> Request {
        self.request().clone().header("accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
    }

    fn checked(&self) -> Result<Response> {
        accepted(self.request().send()?)
    }

    /// None if the API server refused for one of these reasons.
    fn unless(&self, reasons: &[&str]) -> Result<Option<Response>> {
        unless(self.request().send()?, reasons)
    }

    /// None only on the API server's own word: a proxy's 404 says nothing about the object.
    fn if_present(&self) -> Result<Option<Response>> {
        self.unless(&["NotFound"])
    }

    fn all<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        Ok(self.all_pages()?.items.unwrap_or_default())
    }

    /// The whole list as one page. Pages shrink until they fit the host's limit on a response, since a pod's author
    /// can make it a megabyte long.
    fn all_pages<T: DeserializeOwned>(&self) -> Result<Page<T>> {
        let (mut items, mut token, mut limit) = (Vec::new(), None, PAGE);
        loop {
            let request = self.request().clone().query("limit", limit).query_opt("continue", token.as_ref());
            let response = match request.send() {
                Err(error) if error.kind == ErrorKind::Invalid && limit > 1 => {
                    limit = limit.div_ceil(4);
                    continue;
                }
                sent => sent?,
            };
            let page: Page<T> = accepted(response)?.json()?;
            items.extend(page.items.into_iter().flatten());
            if page.metadata.r#continue.is_empty() {
                return Ok(Page { items: Some(items), ..page });
            }
            token = Some(page.metadata.r#continue);
        }
    }

    fn opened(&self, mode: http::Mode) -> Result<(Pairs, Pipe)> {
        self.request().open(mode)?.map_err(|refusal| refusal.error())
    }
}

impl ApiRequest for Request {
    fn request(&self) -> &Request {
        self
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub status: String,
    pub reason: String,
    pub message: String,
    pub code: u16,
    pub details: Value,
}

impl Status {
    pub fn of(response: &Response) -> Self {
        response.json().unwrap_or_default()
    }
}

pub fn unless(response: Response, reasons: &[&str]) -> Result<Option<Response>> {
    let expected = !response.is_success() && reasons.contains(&Status::of(&response).reason.as_str());
    if expected { Ok(None) } else { accepted(response).map(Some) }
}

/// Only the API server's verdict on the object itself is `invalid`, since that ends the pod.
fn accepted(response: Response) -> Result<Response> {
    if response.is_success() {
        return Ok(response);
    }
    let (status, error) = (Status::of(&response), response.error());
    let says = |phrase| status.message.contains(phrase);
    let kind = match response.status {
        400 | 413 | 422 if status.status == "Failure" => ErrorKind::Invalid,
        // Admission has no reason but Forbidden, so only its text tells these from a missing right.
        403 if says("exceeded quota") => ErrorKind::NoCapacity,
        403 if says("violates PodSecurity") || says("failed quota") || says("usage per") => ErrorKind::Invalid,
        _ if matches!(error.kind, ErrorKind::Invalid | ErrorKind::Unsupported) => ErrorKind::Unavailable,
        _ => error.kind,
    };
    Err(Error { kind, ..error }.context("remote cluster"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verdict_on_the_object_is_permanent() {
        let kind = |status, message: &str| {
            let body = if message.is_empty() {
                "<html>".into()
            } else {
                json!({"status": "Failure", "message": message}).to_string()
            };
            accepted(Response { status, body: body.into(), change: true, ..Response::default() }).unwrap_err().kind
        };
        assert_eq!(kind(422, "spec.containers: Required value"), ErrorKind::Invalid);
        assert_eq!(kind(403, "violates PodSecurity \"restricted\""), ErrorKind::Invalid);
        assert_eq!(kind(403, "exceeded quota: q"), ErrorKind::NoCapacity);
        assert_eq!(kind(403, "User cannot create resource"), ErrorKind::Denied);
        assert_eq!([400, 404, 405].map(|status| kind(status, "")), [ErrorKind::Unavailable; 3]);
        assert_eq!(kind(503, ""), ErrorKind::UnknownOutcome);
    }
}
