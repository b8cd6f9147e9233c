//! The meter: a helper container that tells what Podman's API does not, such as free memory and the size of a folder.
//!
//! It needs no image, since it runs the shell of Podman's machine (`meter.sh`), and it can change nothing there. It stays
//! between questions, so asking starts no container and works on a full disk. Every node on this Podman shares it.

use std::hash::{DefaultHasher, Hash, Hasher};

use davit_sdk::*;
use serde_json::{Value, json};

use crate::api;
use crate::provider::{self, StoreInfo};
use crate::translate::layout::below;

const SCRIPT: &str = include_str!("meter.sh");
/// The number changes with the script, so that releases that share a Podman have a meter each.
const NAME: &str = "davit-meter-1";
/// Where the meter sees Podman's storage.
const STORAGE: &str = "/storage";
/// A terminal cuts a longer line short.
const LONGEST_QUESTION: usize = 4000;
const LONGEST_ANSWER: usize = 1 << 20;
/// Longer than the script's own limits.
const ANSWER_WITHIN: u64 = 25 * time::SECOND;
const FAILURE: &str = "meter-failure";
/// A meter that cannot run is not made again for every question.
const FAILURE_LIFETIME_MS: u32 = 30_000;

pub struct Meter {
    terminal: Pipe,
    /// Podman's storage, as its machine has it.
    storage: String,
}

impl Meter {
    /// Starts the meter if it does not run.
    pub fn connect() -> Result<Self> {
        let meter = match api::inspect(NAME)? {
            Some(meter) if meter.is_alive() => meter,
            _ => start().map_err(|error| error.context(format!("container {NAME} does not run")))?,
        };
        let storage = meter.mounts.into_iter().find(|mount| mount.destination == STORAGE).unwrap_or_default().source;
        let attach = api::container("POST", NAME, "/attach").query("detachKeys", "");
        let terminal = attach.query("stream", true).query("stdin", true).query("stdout", true).upgrade()?;
        Ok(Self { terminal, storage })
    }

    /// Where the meter sees a path of Podman's storage.
    pub fn path_of(&self, on_machine: &str) -> Option<String> {
        Some(format!("{STORAGE}{}", below(&self.storage, on_machine)?))
    }

    /// Calls one of the script's functions, and returns the words that it printed, joined by spaces.
    pub fn ask(&self, function: &str, arguments: &[String]) -> Result<String> {
        let tag = tag(function, arguments);
        self.terminal.write(question(&tag, function, arguments)?.as_bytes())?;
        let (deadline, mut heard) = (host::now().saturating_add(ANSWER_WITHIN), String::new());
        while heard.len() < LONGEST_ANSWER {
            let left = deadline.saturating_sub(host::now()).min(ANSWER_WITHIN) / 1_000_000;
            let Some(_) = wait(&[(&self.terminal, Interest::Read)], left.try_into().ok()) else { break };
            let Some(data) = self.terminal.read()? else { break };
            heard.push_str(&String::from_utf8_lossy(&data));
            // Everyone who is attached hears every answer.
            while let Some((line, rest)) = heard.split_once('\n') {
                if let Some(answer) = answer_in(line, &tag) {
                    return answer;
                }
                heard = rest.to_owned();
            }
        }
        let message = "the meter did not answer; Podman's machine needs sh, grep and coreutils in /usr/bin or /bin";
        cache::set(FAILURE, message, FAILURE_LIFETIME_MS);
        Err(Error::unavailable(message))
    }
}

/// Depends on the question alone, so that a recording can be replayed. Callers who ask the same at once share an answer.
fn tag(function: &str, arguments: &[String]) -> String {
    let mut hasher = DefaultHasher::new();
    (function, arguments).hash(&mut hasher);
    format!("{:x}", hasher.finish())
}

/// The script splits the line into words and evaluates none, and nothing may end the line or signal the terminal.
fn question(tag: &str, function: &str, arguments: &[String]) -> Result<String> {
    let line = [tag, function].into_iter().chain(arguments.iter().map(String::as_str)).collect::<Vec<_>>().join(" ");
    let is_word = |word: &String| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic());
    if line.len() > LONGEST_QUESTION || !arguments.iter().all(is_word) {
        return Err(Error::invalid("a path is too long for the meter, or holds a space"));
    }
    Ok(line + "\n")
}

/// None if the line answers someone else.
fn answer_in(line: &str, tag: &str) -> Option<Result<String>> {
    let (_, rest) = line.split_once(&format!("<{tag} "))?;
    let whole = rest.trim_end().strip_suffix('>').filter(|words| !words.contains(['<', '>']));
    Some(
        whole
            .map(|words| words.trim_end().into())
            .ok_or_else(|| Error::unavailable("two of the meter's answers were mixed")),
    )
}

fn start() -> Result<api::Inspected> {
    if let Some(message) = cache::get::<String>(FAILURE) {
        return Err(Error::unavailable(message));
    }
    let spec = spec(&provider::store()?, &provider::architecture()?);
    // Another call may be doing the same, so only the result counts.
    let made = api::post("/containers/create").json(&spec).send()?;
    let started = api::container("POST", NAME, "/start").send()?;
    if let Some(meter) = api::inspect(NAME)?.filter(api::Inspected::is_alive) {
        return Ok(meter);
    }
    let error = api::refusal(if started.status == 404 && !made.is_success() { &made } else { &started });
    cache::set(FAILURE, &error.message, FAILURE_LIFETIME_MS);
    api::remove(NAME)?;
    Err(error)
}

fn spec(store: &StoreInfo, architecture: &str) -> Value {
    let bind = |kind: &str, source: &str, destination: &str| json!({ "type": "bind", "source": source, "destination": destination, "options": [kind, "ro"] });
    let programs = ["/usr", "/bin", "/lib"].into_iter().chain((architecture == "amd64").then_some("/lib64"));
    let mut mounts: Vec<_> = programs.map(|folder| bind("rbind", folder, folder)).collect();
    // Binding the storage without the mounts below it keeps none of them alive.
    mounts.extend([bind("bind", &store.graph_root, STORAGE), bind("rbind", "/sys/fs/cgroup", "/cgroup")]);
    // It exists from Podman's first start, and even a rootless Podman owns it.
    let layers = format!("{}/{}-layers", store.graph_root, store.graph_driver_name);
    json!({
        "name": NAME,
        // Any folder will do that has no `etc`, into which a rootless Podman would fail to write.
        "rootfs": "/usr/bin",
        "rootfs_overlay": true,
        "mounts": mounts,
        // What is written over any folder lands in Podman's storage. On Podman 4, what is written over the root does not.
        "overlay_volumes": [{ "source": layers, "destination": "/reserve" }],
        "command": ["/bin/sh", "-c", SCRIPT],
        "env": { "PATH": "/usr/bin:/bin", "LC_ALL": "C" },
        "unsetenvall": true,
        "httpproxy": false,
        // Only with a terminal does input stay open from one attach to the next.
        "terminal": true,
        "stdin": true,
        "remove": true,
        "user": "0:0",
        // A pod's volumes are reached through its infra container's process, whoever owns them.
        "pidns": { "nsmode": "host" },
        "cap_drop": ["ALL"],
        "cap_add": ["DAC_READ_SEARCH", "SYS_PTRACE"],
        "no_new_privileges": true,
        "selinux_opts": ["disable"],
        "netns": { "nsmode": "none" },
        "userns": { "nsmode": "host" },
        "manage_password": false,
        "use_image_hosts": true,
        "use_image_resolve_conf": true,
        "sdnotifyMode": "ignore",
        "cgroups_mode": "no-conmon",
        "stop_timeout": 0,
        "log_configuration": { "driver": "none" },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_one_line_of_plain_words() {
        assert_eq!(question("t", "memory", &strings(["/a\\x2db", "/c"])).unwrap(), "t memory /a\\x2db /c\n");
        for word in ["a b", "a\nt2 machine", "\u{3}", "", &"a".repeat(LONGEST_QUESTION)] {
            assert!(question("t", "memory", &[word.into()]).is_err(), "{word:?}");
        }
    }

    #[test]
    fn only_a_whole_answer_with_the_tag_counts() {
        assert_eq!(answer_in("<t 1 2 >\r", "t"), Some(Ok("1 2".into())));
        assert_eq!(answer_in("<t >\r", "t"), Some(Ok(String::new())));
        assert_eq!([answer_in("<t2 1 >\r", "t"), answer_in("t machine\r", "t")], [None, None]);
        assert!(answer_in("<t 1<u 5 >\r", "t").unwrap().is_err());
    }
}
