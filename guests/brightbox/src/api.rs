//! The parts of the Brightbox API that are used.

use davit_sdk::http::{Request, Response};
use davit_sdk::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const ENDPOINT: &str = "api";

#[derive(Deserialize)]
pub struct ConfigMap {
    pub id: String,
    pub name: Option<String>,
    /// Left untyped, so that one odd map cannot spoil the list, and no parser's error can quote `user_data`.
    pub data: Option<Value>,
}

#[derive(Deserialize)]
pub struct ServerGroup {
    pub id: String,
    pub name: Option<String>,
    pub servers: Vec<Server>,
}

/// Within a group's listing, a server has no image, type or zone.
#[derive(Clone, Deserialize)]
pub struct Server {
    pub id: String,
    pub status: String,
    pub deleted_at: Option<String>,
    pub image: Option<Image>,
    pub server_type: Option<ServerType>,
    pub zone: Option<Zone>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Image {
    pub id: String,
    pub name: Option<String>,
    pub status: String,
    pub arch: Option<String>,
    pub official: Option<bool>,
    pub created_at: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct ServerType {
    pub id: String,
    pub handle: Option<String>,
    pub status: String,
    pub cores: u32,
    /// In MiB, as is `disk_size`.
    pub ram: u32,
    pub disk_size: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Zone {
    pub id: String,
    pub handle: Option<String>,
}

#[derive(Serialize)]
pub struct NewServer<'a> {
    pub name: String,
    pub image: &'a str,
    pub server_type: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data: Option<&'a str>,
    pub server_groups: &'a [String],
}

pub struct Api {
    account: Option<String>,
}

impl Api {
    pub fn new(settings: &Settings) -> Self {
        Self { account: settings.get("account").map(|account| account.trim().to_owned()) }
    }

    fn request(&self, method: &str, path: &[&str]) -> Request {
        let request = path.iter().fold(Request::new(method, ENDPOINT, "/1.0"), |request, part| request.segment(part));
        request.query_opt("account_id", self.account.as_deref())
    }

    pub fn list<T: DeserializeOwned>(&self, collection: &str) -> Result<Vec<T>> {
        let listed = self.request("GET", &[collection]).send().and_then(|response| parse(&response, None));
        listed.map_err(|error| error.context(format!("listing {collection}")))
    }

    pub fn get<T: DeserializeOwned>(&self, collection: &str, id: &str) -> Result<Option<T>> {
        let response = self.request("GET", &[collection, id]).send()?;
        (response.status != 404).then(|| parse(&response, None)).transpose()
    }

    pub fn create(&self, server: &NewServer) -> Result<Server> {
        parse(&self.request("POST", &["servers"]).json(server).send()?, server.user_data)
    }

    pub fn destroy(&self, id: &str) -> Result<()> {
        let response = self.request("DELETE", &["servers", id]).send()?;
        if response.is_success() || response.status == 404 {
            return Ok(());
        }
        // A server that is already on its way out is refused as a conflict.
        match self.get::<Server>("servers", id) {
            Ok(server) if server.as_ref().is_none_or(|server| matches!(&*server.status, "deleting" | "deleted")) => {
                Ok(())
            }
            _ => Err(refusal(&response, None)),
        }
    }
}

fn parse<T: DeserializeOwned>(response: &Response, secret: Option<&str>) -> Result<T> {
    if response.is_success() { response.json() } else { Err(refusal(response, secret)) }
}

/// An explanation that repeats any of `secret` is withheld, as is a body in no known form.
fn refusal(response: &Response, secret: Option<&str>) -> Error {
    let body: Value = response.json().unwrap_or_default();
    let listed = body["errors"].as_array().into_iter().flatten();
    let parts: Vec<_> = listed.chain([&body["error_description"]]).filter_map(Value::as_str).collect();
    let mut message = parts.join("; ");
    let mut pieces = secret.iter().flat_map(|secret| secret.as_bytes().chunks(12)).filter(|piece| piece.len() >= 4);
    if pieces.any(|piece| message.contains(&*String::from_utf8_lossy(piece))) {
        message = "the refusal quotes user_data, so it is not shown".into();
    }
    let mut error = response.error_saying(&message);
    if response.status == 403 && message.to_lowercase().contains("limit") {
        error.kind = ErrorKind::NoCapacity;
    }
    error
}
