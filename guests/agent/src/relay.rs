//! The listening end of a relay, whose carrier is this program's standard streams.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread;

use anyhow::{Context, Result};
use davit_tunnel::relay::{self, End};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn run(port: &str) -> Result<()> {
    let port: u16 = port.parse().with_context(|| format!("`{port}` is not a port"))?;
    // Linux lets the first take IPv4 callers too. The second is for a machine without IPv6.
    let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))
        .with_context(|| format!("cannot listen on port {port}; give tunnel_address a free port above 1023"))?;
    let files = getrlimit(Resource::Nofile);
    // With fewer descriptors there is only room for fewer pods.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let (carrier, mut to_output) = UnixStream::pair()?;
    let mut from_input = to_output.try_clone()?;
    // Rust's own standard output would wait for the ends of lines.
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    thread::spawn(move || copy(&mut to_output, &mut output));
    thread::spawn(move || {
        let _ = copy(&mut io::stdin(), &mut from_input);
        from_input.shutdown(Shutdown::Both)
    });
    Ok(relay::run(carrier, End::Listening(listener))?)
}

/// `io::copy` would use `splice`, which locks the pipe while it waits. That stalls sshd, and so all its sessions.
fn copy(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}
