//! The ways to misbehave. Those that the host survives without ending the call finish with an error that says so.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use davit_sdk::http::Request;
use davit_sdk::*;

use crate::steps::Step;

const FLOOD: usize = 5000;

/// Every check sets this, and no later call may find it set.
static LEFT_BEHIND: AtomicBool = AtomicBool::new(false);

pub fn leave_a_trace() {
    LEFT_BEHIND.store(true, Relaxed);
}

pub fn inject(fault: &str, workload: &Workload) -> Result<Outcome> {
    let uid = &workload.id.uid;
    match fault {
        "spin" => loop {
            black_box(());
        },
        "hoard" => loop {
            black_box(vec![1_u8; 1 << 20].leak());
        },
        "recurse" => {
            black_box(recurse(0));
        }
        "trap" => panic!("on purpose"),
        "hang" => loop {
            host::sleep(u32::MAX);
        },
        "huge-handle" => return Ok(Outcome::done().with_handle("h".repeat(1 << 20))),
        "huge-answer" => return Err(Error::unavailable("m".repeat(8 << 20))),
        "huge-message" => return Err(Error::unavailable("\x1bwordy ".repeat(100_000)).with_reason("not a\nreason")),
        "steps" => {
            let steps = serde_json::from_str::<Vec<Step>>(workload.annotation("steps").unwrap_or_default());
            let answers: Vec<_> = steps.iter().flatten().map(|step| step.perform().to_string()).collect();
            return Err(Error::invalid(answers.join(" ")));
        }
        "bad-ip" => {
            return Ok(
                Outcome::done().with_report(Report { ips: strings(["pod.example"]), ..crate::report::running() })
            );
        }
        "flood-logs" => {
            for number in 0..FLOOD {
                host::warn(format!("flooding {number}\nforged line"));
            }
        }
        "flood-events" => {
            for number in 0..FLOOD {
                host::pod_event(uid, true, "Flood", &number.to_string());
            }
        }
        "flood-requests" => loop {
            Request::get("api", "/flood").send()?;
        },
        "flood-denials" => loop {
            let _ = Request::get("ungranted", "/").send();
        },
        "flood-all" => loop {
            host::warn("flooding");
            host::pod_event(uid, true, "Flood", &host::now().to_string());
            let _ = Request::get("api", "/flood").send();
        },
        "meddle" => {
            let victim = workload.annotation("victim").unwrap_or_default();
            host::pod_event(victim, true, "Meddled", "from another node");
            host::changed(&[victim.into()]);
            return Err(Error::unavailable(format!("saw the victim: {}", host::pod_json(victim).is_some())));
        }
        "snoop" => return Err(Error::unavailable(format!("found {:?}", snoop()))),
        _ => return Err(Error::invalid(format!("there is no fault {fault}"))),
    }
    Err(Error::unavailable(format!("finished {fault}")))
}

fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) ^ depth } else { depth }
}

/// What WASI and reused memory give away.
fn snoop() -> Vec<&'static str> {
    use wasip2::sockets::network::IpAddressFamily::Ipv4;
    use wasip2::sockets::{instance_network, ip_name_lookup, tcp_create_socket, udp_create_socket};
    use wasip2::{cli, filesystem};

    let network = instance_network::instance_network();
    let resolves = ip_name_lookup::resolve_addresses(&network, "localhost").is_ok_and(|addresses| {
        addresses.subscribe().block();
        addresses.resolve_next_address().is_ok()
    });
    let finds = [
        ("environment", !cli::environment::get_environment().is_empty()),
        ("arguments", !cli::environment::get_arguments().is_empty()),
        ("folders", !filesystem::preopens::get_directories().is_empty()),
        ("input", cli::stdin::get_stdin().blocking_read(1).is_ok()),
        ("tcp", tcp_create_socket::create_tcp_socket(Ipv4).is_ok()),
        ("udp", udp_create_socket::create_udp_socket(Ipv4).is_ok()),
        ("names", resolves),
        ("an earlier call's memory", LEFT_BEHIND.load(Relaxed)),
        ("password", Settings::load().get("password").is_some()),
    ];
    finds.into_iter().filter(|(_, found)| *found).map(|(what, _)| what).collect()
}
