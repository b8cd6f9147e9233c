//! The Batch account's API: requests, errors, the pool and the job.

use davit_azure::marks::hashed_name;
use davit_azure::pages;
use davit_sdk::http::{Request, Response};
use davit_sdk::{Error, ErrorKind, Result, Settings, cache, host};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const ENDPOINT: &str = "batch";
const CONTENT_TYPE: &str = "application/json; odata=minimalmetadata";

pub struct Account {
    api_version: String,
    pub pool: String,
    pub job: String,
}

fn is_valid_id(id: &str) -> bool {
    (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl Account {
    pub fn new(settings: &Settings) -> Result<Self> {
        let node = host::identity().node;
        let own_job = if is_valid_id(&node) { node } else { hashed_name(&node, &node) };
        let (pool, job) = (settings.require("pool")?, settings.get("job").unwrap_or(&own_job));
        if let Some((name, id)) = [("pool", pool), ("job", job)].into_iter().find(|(_, id)| !is_valid_id(id)) {
            return Err(Error::invalid(format!(
                "setting `{name}` cannot be `{id}`: use up to 64 letters, digits, - and _"
            )));
        }
        Ok(Self { api_version: settings.require("api-version")?.into(), pool: pool.into(), job: job.into() })
    }

    pub fn load() -> Result<Self> {
        Self::new(&Settings::load())
    }

    pub fn request(&self, method: &str, segments: &[&str]) -> Request {
        let request = segments.iter().fold(Request::new(method, ENDPOINT, ""), Request::segment);
        request.query("api-version", &self.api_version)
    }

    pub fn post(&self, segments: &[&str], body: &Value) -> Result<Response> {
        self.request("POST", segments).header("content-type", CONTENT_TYPE).json(body).send()
    }

    /// Every item of a list, with only the given fields. The tasks of a missing job are none.
    pub fn list<T: DeserializeOwned>(&self, segments: &[&str], fields: &str) -> Result<Vec<T>> {
        let first = self.request("GET", segments).query("$select", fields);
        pages(first, |request| Ok(fetch_optional(request)?.unwrap_or_default()))
    }

    pub fn check_pool(&self) -> Result<()> {
        let request =
            self.request("GET", &["pools", &self.pool]).query("$select", "id,state,virtualMachineConfiguration");
        let pool: Option<Value> = fetch_optional(&request)?;
        let machines = pool.as_ref().map_or(&Value::Null, |pool| &pool["virtualMachineConfiguration"]);
        let problem = match &pool {
            None => "does not exist",
            Some(pool) if pool["state"].as_str().is_some_and(|state| state != "active") => "is not active",
            _ if machines["containerConfiguration"].is_object() => {
                "has a container configuration, which forbids plain tasks; use a pool whose VMs simply have Docker"
            }
            _ if machines["nodeAgentSKUId"].as_str().is_some_and(|agent| agent.contains("windows")) => "runs Windows",
            _ => return Ok(()),
        };
        Err(Error::unavailable(format!("pool {} {problem}", self.pool)))
    }

    /// Whether the job exists. One that would accept tasks and never run them here is an error.
    pub fn has_job(&self) -> Result<bool> {
        let request = self.request("GET", &["jobs", &self.job]).query("$select", "id,state,poolInfo");
        let Some(job) = fetch_optional::<Value>(&request)? else { return Ok(false) };
        let problem = match job["state"].as_str().unwrap_or("active") {
            "active" | "enabling" if job["poolInfo"].is_null() || self.is_on_pool(&job) => return Ok(true),
            "active" | "enabling" => format!("does not run on pool {}; set `job` to another", self.pool),
            "deleting" => "is being deleted, and will be made anew once it has gone".into(),
            state @ ("disabled" | "disabling") => format!("is {state}; enable it, or set `job` to another"),
            state => format!("is {state}; delete it, or set `job` to another"),
        };
        Err(Error::unavailable(format!("job {} {problem}", self.job)))
    }

    pub fn ensure_job(&self) -> Result<()> {
        if self.has_job()? {
            return Ok(());
        }
        match self.post(&["jobs"], &json!({"id": self.job, "poolInfo": {"poolId": self.pool}}))? {
            response if code(&response) == "JobExists" => Ok(()),
            response => accepted(response).map(drop),
        }
    }

    /// The pool's other jobs. virtual-kubelet named its job after its host, so its tasks may be in any of them.
    pub fn other_jobs(&self) -> Result<Vec<String>> {
        let key = format!("jobs beside {}/{}", self.pool, self.job);
        if let Some(jobs) = cache::get(&key) {
            return Ok(jobs);
        }
        let jobs: Vec<Value> = self.list(&["jobs"], "id,poolInfo")?;
        let ids = jobs.iter().filter(|job| self.is_on_pool(job)).filter_map(|job| job["id"].as_str());
        let ids: Vec<_> = ids.filter(|id| !id.eq_ignore_ascii_case(&self.job)).map(String::from).collect();
        cache::set(&key, &ids, 60_000);
        Ok(ids)
    }

    fn is_on_pool(&self, job: &Value) -> bool {
        job["poolInfo"]["poolId"].as_str().is_some_and(|pool| pool.eq_ignore_ascii_case(&self.pool))
    }
}

pub fn code(response: &Response) -> String {
    response.json::<Value>().unwrap_or_default()["code"].as_str().unwrap_or_default().into()
}

pub fn accepted(response: Response) -> Result<Response> {
    if response.is_success() {
        return Ok(response);
    }
    let body: Value = response.json().unwrap_or_default();
    let Some(code) = body["code"].as_str() else { return Err(response.error()) };
    // Later lines hold a request ID and a time, which would make each repeat of an error look new.
    let message = body["message"]["value"].as_str().and_then(|text| text.lines().next()).unwrap_or_default();
    // `PropertyValue` is left out, as it could repeat the pod's secrets.
    let details = body["values"].as_array().into_iter().flatten();
    let details = details.filter(|detail| detail["key"] == "PropertyName" || detail["key"] == "Reason");
    let words: Vec<_> = [message].into_iter().chain(details.filter_map(|detail| detail["value"].as_str())).collect();
    let error = response.error_saying(format!("{code}: {}", words.join(" ")));
    Err(match code {
        "ServerBusy" => Error { kind: ErrorKind::Throttled, ..error },
        "JobNotFound" => Error { kind: ErrorKind::Unavailable, ..error },
        code if code.contains("Quota") => Error { kind: ErrorKind::NoCapacity, ..error },
        _ => error,
    })
}

pub fn call_optional(request: &Request) -> Result<Option<Response>> {
    Some(request.send()?).filter(|response| response.status != 404).map(accepted).transpose()
}

pub fn fetch_optional<T: DeserializeOwned>(request: &Request) -> Result<Option<T>> {
    call_optional(request)?.map(|response| response.json()).transpose()
}
