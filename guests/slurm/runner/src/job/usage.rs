//! What containers use. Slurm gives the whole job one cgroup at most, so each container's processes are added up.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use davit_slurm_protocol::status::Usage;
use rustix::process::Pid;

use crate::files;
use crate::folder::PodFolder;

/// The first readings come sooner, so that a new pod has figures.
const BETWEEN_READINGS: Duration = Duration::from_secs(15);

/// Keeps a file in the pod's folder current, until it is dropped.
pub struct Meter {
    _stop: mpsc::Sender<()>,
}

impl Meter {
    pub fn start(folder: &PodFolder, container: &str, task: u32, process: Pid) -> Self {
        let (stop, stopped) = mpsc::channel();
        let (dir, mut usage) = (folder.usage(), Usage { container: container.into(), ..Usage::default() });
        let file = dir.join(format!("{container}.{task}.json"));
        thread::spawn(move || {
            let mut pause = Duration::from_secs(1);
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                measure(process, &mut usage);
                let _ = files::make_private_dir(&dir).and_then(|()| files::write_json(&file, &usage));
                pause = BETWEEN_READINGS.min(pause * 2);
            }
            fs::remove_file(file)
        });
        Self { _stop: stop }
    }
}

fn measure(first: Pid, usage: &mut Usage) {
    let (mut ticks, mut memory, mut anonymous) = (0, 0, 0);
    let mut pending = vec![PathBuf::from(format!("/proc/{}", first.as_raw_nonzero()))];
    while let Some(process) = pending.pop() {
        // After the name come the state and ten other fields, then its own times and those of the children that it reaped.
        let stat = read(&process.join("stat"));
        let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(4);
        ticks += times.filter_map(|time| time.parse::<u64>().ok()).sum::<u64>();
        let pages = read(&process.join("smaps_rollup"));
        memory += field(&pages, "Pss:");
        anonymous += field(&pages, "Pss_Anon:");
        for task in fs::read_dir(process.join("task")).into_iter().flatten().flatten() {
            pending
                .extend(read(&task.path().join("children")).split_whitespace().map(|pid| Path::new("/proc").join(pid)));
        }
    }
    let nanoseconds = ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second());
    // The time of a process that nobody reaped is lost, and a counter must not fall.
    usage.cpu_nanoseconds = usage.cpu_nanoseconds.max(nanoseconds);
    (usage.time, usage.memory_bytes, usage.anonymous_bytes) = (files::now(), memory << 10, anonymous << 10);
}

/// How many processes of the job's cgroup the kernel has killed for lack of memory.
pub fn oom_kills() -> u64 {
    let counts = read(Path::new("/proc/self/cgroup"));
    let files = counts.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some(format!("/sys/fs/cgroup{path}/memory.events")),
        [_, "memory", path] => Some(format!("/sys/fs/cgroup/memory{path}/memory.oom_control")),
        _ => None,
    });
    files.map(|file| field(&read(Path::new(&file)), "oom_kill")).sum()
}

/// A process may end at any moment, and then has nothing to add.
fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn field(text: &str, name: &str) -> u64 {
    text.split_whitespace().skip_while(|word| *word != name).nth(1).and_then(|word| word.parse().ok()).unwrap_or(0)
}
