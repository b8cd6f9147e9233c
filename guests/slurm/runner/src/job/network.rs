//! The pod's network: the compute node's, or a namespace of its own that a small process holds open.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use davit_slurm_protocol::spec;
use rustix::process::{getgid, getuid};
use rustix::thread::{UnshareFlags, move_into_link_name_space};

use crate::{command, failure, os};

const LOCAL_HOSTS: &str = "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n\
    ::1\tlocalhost ip6-localhost ip6-loopback\nfe00::0\tip6-localnet\nfe00::0\tip6-mcastprefix\n\
    fe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n";

pub struct Network {
    pub ips: Vec<String>,
    /// It ends when its input does, and so with this process.
    holder: Option<Child>,
}

impl Network {
    pub fn make(spec: &spec::Network) -> Result<Self> {
        let addresses = if_addrs::get_if_addrs()?.into_iter().map(|interface| interface.ip());
        let ip = addresses.filter(IpAddr::is_ipv4).find(|ip| !ip.is_loopback()).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let ip = spec.tunnel.as_ref().map_or(Ok(ip), |tunnel| tunnel.address.parse())?;
        let holder = spec.private.then(|| start_holder(ip)).transpose().map_err(|error| {
            let fix = if spec.tunnel.is_some() { "no tunnel can work" } else { "set `pod-network` to `shared`" };
            let advice = format!("The site may forbid user or network namespaces, in which case {fix}");
            failure::waiting(
                "FailedCreatePodSandBox",
                format!("Cannot give the pod its own network: {error:#}. {advice}"),
            )
        })?;
        Ok(Self { ips: vec![ip.to_string()], holder })
    }

    /// The process whose namespaces are the pod's, if it has its own.
    pub fn holder(&self) -> Option<u32> {
        self.holder.as_ref().map(Child::id)
    }

    /// The same command, run in the pod's network.
    pub fn around(&self, inner: Command) -> Result<Command> {
        let Some(holder) = &self.holder else { return Ok(inner) };
        let mut outer = command::runner("enter")?;
        outer.arg(holder.id().to_string()).arg(inner.get_program()).args(inner.get_args()).current_dir("/");
        for (name, value) in inner.get_envs() {
            match value {
                Some(value) => outer.env(name, value),
                None => outer.env_remove(name),
            };
        }
        Ok(outer)
    }
}

fn start_holder(ip: IpAddr) -> Result<Child> {
    let (said, says) = io::pipe()?;
    let holder = command::runner("hold")?.arg(ip.to_string()).stdin(Stdio::piped()).stderr(says).spawn()?;
    match BufReader::new(said).lines().next().transpose()? {
        Some(line) if line.is_empty() => Ok(holder),
        complaint => bail!("{}", complaint.unwrap_or_default()),
    }
}

/// The holder. An empty line on its standard error says that the namespace is ready.
pub fn hold(ip: Ipv4Addr) -> Result<()> {
    os::unshare_as(getuid().as_raw(), getgid().as_raw(), UnshareFlags::NEWNET)?;
    os::raise_loopback(ip)?;
    // Containers have no capability over this namespace, so this is how they can listen on port 80.
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    eprintln!();
    Ok(io::copy(&mut io::stdin(), &mut io::sink()).map(drop)?)
}

pub fn enter(holder: &str, program: &str, arguments: &[&str]) -> Result<()> {
    let [user, net] = ["user", "net"].map(|kind| File::open(format!("/proc/{holder}/ns/{kind}")));
    for namespace in [user?, net?] {
        move_into_link_name_space(namespace.as_fd(), None).context("cannot enter the pod's network")?;
    }
    Err(Command::new(program).args(arguments).exec()).with_context(|| format!("cannot run {program}"))
}

/// On the compute node's network, the pod also needs the names that the node has, such as its neighbours'.
pub fn hosts_file(spec: &spec::Network, ips: &[String]) -> String {
    let machine = || fs::read_to_string("/etc/hosts").unwrap_or_default();
    let short = spec.hostname.strip_suffix(&format!(".{}", spec.domain)).unwrap_or(&spec.hostname);
    let names = if spec.domain.is_empty() { short.to_owned() } else { format!("{short}.{}\t{short}", spec.domain) };
    let own: String = ips.iter().map(|ip| format!("{ip}\t{names}\n")).collect();
    let mut text = match (spec.hostname.is_empty(), spec.private) {
        (true, _) => format!("# Kubernetes-managed hosts file (host network).\n{}", machine()),
        (false, true) => format!("{LOCAL_HOSTS}{own}"),
        (false, false) => format!("{LOCAL_HOSTS}{own}{}", machine()),
    };
    text.extend((!spec.host_aliases.is_empty()).then_some("\n# Entries added by HostAliases.\n"));
    text.extend(spec.host_aliases.iter().map(|(ip, names)| format!("{ip}\t{}\n", names.join("\t"))));
    text
}

/// With no servers of its own, the pod keeps the compute node's file and adds to it.
pub fn resolv_conf(spec: &spec::Network) -> String {
    let dns = spec.dns.clone().unwrap_or_default();
    let line = |keyword, words: &[String]| (!words.is_empty()).then(|| format!("{keyword} {}\n", words.join(" ")));
    let machine = dns.servers.is_empty().then(|| fs::read_to_string("/etc/resolv.conf").unwrap_or_default() + "\n");
    let servers = dns.servers.iter().map(|server| format!("nameserver {server}\n"));
    machine
        .into_iter()
        .chain(line("search", &dns.searches))
        .chain(servers)
        .chain(line("options", &dns.options))
        .collect()
}
