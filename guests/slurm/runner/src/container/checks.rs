//! The actions of probes and hooks. An error means that the check failed, and is worded as a kubelet's would be.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use davit_slurm_protocol::spec::{Action, HttpGet};
use rustix::process::{Pid, Signal, kill_process_group};

use super::{grpc, http};

const OUTPUT_BYTES: u64 = 10 << 10;
/// The job ends a hook when the container's time is up.
const HOOK_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// A hook has no `timeout_seconds`.
pub fn run(action: &Action, pod_ip: &str, timeout_seconds: Option<u32>) -> Result<()> {
    let limit = timeout_seconds.map_or(HOOK_LIMIT, |seconds| Duration::from_secs(seconds.max(1).into()));
    let address = |host: &str, port: u16| -> Result<SocketAddr> {
        let ip = match if host.is_empty() { pod_ip } else { host } {
            "localhost" => IpAddr::V4(Ipv4Addr::LOCALHOST),
            host => host.parse().with_context(|| format!("host {host:?} is neither an IP address nor localhost"))?,
        };
        Ok(SocketAddr::new(ip, port))
    };
    match action {
        Action::Exec(words) => exec(words, limit),
        Action::Http(get) => http_get(get, address(&get.host, get.port)?, limit, timeout_seconds.is_none()),
        Action::Tcp { host, port } => dial(address(host, *port)?, limit).map(drop),
        Action::Grpc { port, service } => grpc::check(dial(address("", *port)?, limit)?, service, limit),
        Action::Sleep { seconds } => {
            thread::sleep(Duration::from_secs((*seconds).into()));
            Ok(())
        }
    }
}

fn dial(address: SocketAddr, limit: Duration) -> Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, limit)
        .map_err(|error| anyhow!("dial tcp {address}: connect: {}", error.kind()))?;
    stream.set_read_timeout(Some(limit))?;
    Ok(stream)
}

fn exec(words: &[String], limit: Duration) -> Result<()> {
    let (program, arguments) = words.split_first().context("the command is empty")?;
    let (mut output, sink) = io::pipe()?;
    let mut child = (Command::new(program).args(arguments).process_group(0))
        .stdin(Stdio::null())
        .stdout(sink.try_clone()?)
        .stderr(sink)
        .spawn()
        .with_context(|| format!("exec: {program:?}"))?;
    let group = Pid::from_child(&child);
    let ((said, says), (ended, ends)) = (mpsc::channel(), mpsc::channel());
    thread::spawn(move || {
        let mut first = Vec::new();
        let _ = (&mut output).take(OUTPUT_BYTES).read_to_end(&mut first);
        let _ = said.send(first);
        io::copy(&mut output, &mut io::sink())
    });
    thread::spawn(move || ended.send(child.wait()));
    let Ok(status) = ends.recv_timeout(limit) else {
        let _ = kill_process_group(group, Signal::KILL);
        bail!("command timed out: {:?} timed out after {}s", words.join(" "), limit.as_secs());
    };
    // A process that the command left behind may keep the output open.
    let output = || says.recv_timeout(Duration::from_millis(500)).unwrap_or_default();
    ensure!(status?.success(), "{}", String::from_utf8_lossy(&output()));
    Ok(())
}

fn http_get(get: &HttpGet, address: SocketAddr, limit: Duration, is_hook: bool) -> Result<()> {
    let authority = if get.host == "localhost" { format!("localhost:{}", get.port) } else { address.to_string() };
    let agent = if is_hook { "kube-lifecycle/1.34" } else { "kube-probe/1.34" };
    let ask = |get| http::status(get, &authority, agent, || dial(address, limit));
    match ask(get) {
        // As with a kubelet, any answer will do for a hook, and a server that speaks plain HTTP is asked again in that.
        Err(error) if is_hook && http::is_plain_http(&error) => {
            let headers = get.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("authorization")).cloned();
            ask(&HttpGet { scheme: "http".into(), headers: headers.collect(), ..get.clone() }).map(drop)
        }
        Ok(status) if !is_hook && !(200..400).contains(&status) => bail!("HTTP probe failed with statuscode: {status}"),
        answer => answer.map(drop),
    }
}
