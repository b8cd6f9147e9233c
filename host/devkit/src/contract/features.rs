//! Trying each feature that a provider declares.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use davit_lifecycle::FEATURES;
use davit_model::{ContainerState, LogChunk, LogRequest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::driver::Driver;
use super::promises::{has_ended, run, scripted};
use super::verdict::Verdict;

const LOG_FEATURES: [&str; 5] = ["logs.follow", "logs.previous", "logs.since", "logs.tail", "logs.timestamps"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trial {
    spec: Value,
    main: Value,
    script: Option<String>,
    /// The termination message that the script leaves.
    message: Option<String>,
}

/// Each declared feature, with its trial if it has one.
pub fn declared(driver: &Driver) -> Result<Vec<(String, Option<Trial>)>> {
    let mut trials: BTreeMap<String, Trial> =
        serde_saphyr::from_str(include_str!("features.yaml")).map_err(|error| anyhow!("{error}"))?;
    let named = driver.info.profile.features.iter().map(String::as_str).filter(|name| !name.ends_with('*'));
    let mut names: Vec<_> = FEATURES.iter().map(|feature| feature.name).chain(LOG_FEATURES).chain(named).collect();
    names.retain(|name| driver.info.declares(name));
    names.sort_unstable();
    names.dedup();
    Ok(names.into_iter().map(|name| (name.to_owned(), trials.remove(name))).collect())
}

pub async fn check(driver: &Driver, name: &str, trial: Option<Trial>) -> Result<Verdict> {
    if name.starts_with("logs.") {
        return logs(driver, name).await;
    }
    let Some(Trial { spec, mut main, script, message }) = trial else {
        return Ok(Verdict::Unchecked("there is no trial that suits every backend".into()));
    };
    if let Some(script) = script {
        main["command"] = json!(["sh", "-c", script]);
    }
    let mut pod = match driver.pod(name, spec, main)? {
        Ok(pod) => pod,
        Err(refusal) => return Ok(Verdict::Unchecked(refusal)),
    };
    run(driver, &mut pod).await?;
    let id = &mut pod.workload.id;
    if driver.runs_commands() {
        let main = driver.wait(id, has_ended).await?;
        let kept = matches!(&main.state, ContainerState::Terminated(ended)
            if ended.exit_code == 0 && message.is_none_or(|message| message == ended.message));
        ensure!(kept, "the container does not find it honoured: {}", json!(main.state));
    }
    driver.remove(id).await.map(|()| Verdict::Kept)
}

async fn logs(driver: &Driver, name: &str) -> Result<Verdict> {
    if !driver.runs_commands() || name == "logs.previous" {
        return Ok(Verdict::Unchecked("it needs a container that really prints, or one that has restarted".into()));
    }
    let mut pod = scripted(driver, name, "echo one; echo two")?;
    run(driver, &mut pod).await?;
    let id = &mut pod.workload.id;
    driver.wait(id, has_ended).await?;
    let tomorrow = jiff::Timestamp::now().as_nanosecond() + 86_400_000_000_000;
    let request = LogRequest {
        container: "main".into(),
        instance: 0,
        previous: false,
        timestamps: name == "logs.timestamps",
        follow: name == "logs.follow",
        tail: (name == "logs.tail").then_some(1),
        since: u64::try_from(tomorrow).ok().filter(|_| name == "logs.since"),
        cursor: None,
    };
    let expected: &[u8] = match name {
        "logs.tail" => b"two\n",
        "logs.since" => b"",
        _ => b"one\ntwo\n",
    };
    let is_right = |chunks: &[LogChunk]| {
        let is_timed = !request.timestamps || chunks.iter().all(|chunk| chunk.time.is_some());
        is_timed && chunks.iter().flat_map(|chunk| &chunk.data).eq(expected)
    };
    driver.wait_log(id, &request, is_right).await?;
    driver.remove(id).await.map(|()| Verdict::Kept)
}
