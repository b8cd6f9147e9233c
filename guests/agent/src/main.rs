//! Joins a remote pod to the cluster's network. It is one static program, which providers ship with the pod.
//!
//! `routing` gives the pod's network namespace a TUN device, from inside as a `sidecar` or from outside through
//! `namespace`. `dial` connects to Davit, perhaps through a `proxy`, and `pump` carries packets between the two.

mod dial;
mod namespace;
mod netlink;
mod proxy;
mod pump;
mod relay;
mod routing;
mod sidecar;
mod signals;

use std::io::Write;
use std::process::ExitCode;
use std::{env, io, thread};

use anyhow::{Context, Result, bail};
use davit_tunnel::Ticket;

use crate::dial::Dialer;

const USAGE: &str = "\
Usage: davit-agent COMMAND

  sidecar     Join this container's pod to the cluster. It needs root, NET_ADMIN, MKNOD and SETUID
  ready       Succeed if the pod's sidecar is connected
  attach PID  Join the user and network namespaces of that process to the cluster, from outside and without root.
              Print a line for each change, `connected` or what is wrong, and end when standard input does
  check       Succeed if this user could do that here
  relay PORT  Carry the connections to this port over standard input and output

DAVIT_TICKET holds the pod's ticket. DAVIT_PROXY may name an HTTP proxy, as http://[USER:PASSWORD@]HOST:PORT.";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let Err(error) = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) else { return ExitCode::SUCCESS };
    eprintln!("davit-agent: {error:#}");
    ExitCode::FAILURE
}

fn run(arguments: &[&str]) -> Result<()> {
    match arguments {
        ["sidecar"] => {
            signals::exit_when_terminated();
            let (ticket, dialer) = ticket_and_dialer()?;
            let device = sidecar::set_up(&ticket)?;
            let status = sidecar::serve_status()?;
            pump::run(&device, &dialer, |state| {
                // A log that is closed must not end the tunnel.
                drop(print(state));
                drop(status.lock().map(|mut status| *status = state.into()));
            })
        }
        ["ready"] => sidecar::require_ready(),
        ["attach", pid] => {
            // A job's processes are all told to end at once, and the pod needs its network until it has.
            signals::ignore_termination();
            let (_, dialer) = ticket_and_dialer()?;
            let device = namespace::fetch_device(pid)?;
            thread::spawn(exit_with_standard_input);
            pump::run(&device, &dialer, |state| drop(print(state)))
        }
        [namespace::HELPER_COMMAND, pid] => namespace::make_device(pid, &ticket()?),
        ["check"] => namespace::check(),
        ["relay", port] => relay::run(port),
        ["--version"] => print(concat!("davit-agent ", env!("CARGO_PKG_VERSION"))),
        ["--help"] => print(USAGE),
        _ => bail!("unknown command\n\n{USAGE}"),
    }
}

fn print(line: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn ticket() -> Result<Ticket> {
    Ok(env::var("DAVIT_TICKET").ok().context("DAVIT_TICKET is not set; a provider starts this program")?.parse()?)
}

fn ticket_and_dialer() -> Result<(Ticket, Dialer)> {
    let ticket = ticket()?;
    let proxy = env::var("DAVIT_PROXY").ok().filter(|url| !url.is_empty());
    let dialer = Dialer::new(&ticket, proxy.map(|url| url.parse()).transpose()?)?;
    Ok((ticket, dialer))
}

fn exit_with_standard_input() {
    // An error is as much the end as the end is.
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    std::process::exit(0);
}
