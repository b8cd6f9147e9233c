//! Stands for the components that people have built for `davit:provider@0.1.0`, which every later host must run.
//!
//! Never edit the `wit` folder beside this one. The SDK is not used, because it follows the newest interface.

mod imports;
mod pods;

wit_bindgen::generate!({ path: "wit", world: "everything" });

use davit::provider::io::{self, Pipe};
use davit::provider::session::Terminal;
use davit::provider::types::*;
use davit::provider::{host, sink};
use exports::davit::provider as api;

type Result<T> = std::result::Result<T, Error>;

struct Released;

export!(Released);

fn setting(name: &str) -> String {
    host::settings().into_iter().find(|(key, _)| key == name).map(|(_, value)| value).unwrap_or_default()
}

fn unsupported<T>() -> Result<T> {
    let message = "this provider only pretends".into();
    Err(Error { kind: ErrorKind::Unsupported, reason: String::new(), message, retry_after_ms: None })
}

impl api::provider::Guest for Released {
    fn describe() -> Description {
        let setting = |name: &str| Setting {
            name: name.into(),
            kind: SettingKind::Text,
            help: format!("The {name} to read"),
            required: true,
            default: None,
            host_only: false,
            env: Vec::new(),
            aliases: Vec::new(),
        };
        let settings = vec![setting("origin"), setting("file")];
        Description { name: "released".into(), version: "0.1.0".into(), summary: "Uses all of 0.1.0".into(), settings }
    }

    fn configure() -> Result<Profile> {
        let endpoint = WantedEndpoint {
            name: "backend".into(),
            origin: setting("origin"),
            methods: Vec::new(),
            paths: Vec::new(),
            credential: None,
            requests_per_minute: None,
        };
        Ok(Profile {
            features: Vec::new(),
            endpoints: vec![endpoint],
            files: vec![setting("file")],
            os: "linux".into(),
            deduplicates: true,
            backend_restarts: false,
            backend_probes: false,
            polling: Polling { changing_ms: 200, resting_ms: 1_000, batch: 1, per_minute: 0 },
        })
    }

    fn check() -> Result<Health> {
        let runtime = "released://0.1.0".into();
        Ok(Health { capacity: Vec::new(), pod_networks: Vec::new(), runtime, architecture: String::new() })
    }
}

impl api::watch::Guest for Released {
    fn run() -> Result<()> {
        sink::changed(&[]);
        io::wait(&[], None);
        Ok(())
    }
}

impl api::logs::Guest for Released {
    fn read(id: WorkloadId, request: LogRequest) -> Result<Option<String>> {
        let data = format!("the log of {}/{}\n", id.name, request.container).into();
        sink::log_chunks(&[LogChunk { time: None, data }]).map(|()| None)
    }
}

impl api::exec::Guest for Released {
    /// Whatever the command, it tries the host's functions, copies its input, and exits with 3.
    fn run(id: WorkloadId, container: String, _: u32, _: Vec<String>, terminal: Terminal) -> Result<Option<i32>> {
        let (Some(stdin), Some(stdout)) = (&terminal.stdin, &terminal.stdout) else { return unsupported() };
        stdout.write_text(&imports::try_each(&id, &container)?)?;
        stdout.write(imports::read_all(stdin)?.as_bytes())?;
        stdout.close_write();
        Ok(Some(3))
    }
}

impl api::attach::Guest for Released {
    fn run(_: WorkloadId, _: String, _: u32, _: Terminal) -> Result<()> {
        unsupported()
    }
}

impl api::port_forward::Guest for Released {
    fn run(_: WorkloadId, _: u16, _: Pipe) -> Result<()> {
        unsupported()
    }
}

impl api::stats::Guest for Released {
    fn read(ids: Vec<WorkloadId>) -> Result<Vec<Vec<ContainerUsage>>> {
        Ok(vec![Vec::new(); ids.len()])
    }
}

impl api::node_groups::Guest for Released {
    fn list() -> Result<GroupListing> {
        unsupported()
    }

    fn grow(_: NodeGroup, _: u32) -> Result<Growth> {
        unsupported()
    }

    fn remove(_: NodeGroup, _: String) -> Result<()> {
        unsupported()
    }

    fn template(_: NodeGroup) -> Result<NodeTemplate> {
        unsupported()
    }
}
