"""Addresses, host names and DNS."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from harness import container, wait_for
from parity.catalogue import case
from parity.trial import WEB_SERVER, Trial

_FETCH = "until wget -qO- {}:8080 2>/dev/null; do sleep 0.3; done"


def _note_file(t: Trial, file: str, **spec: Any) -> None:
    """Notes the lines that mean something, with their spacing evened out."""
    t.start_ready(**spec)
    lines = t.sh(f"cat {file}").splitlines()
    t.note(file, sorted(" ".join(line.split()) for line in lines if line.strip() and not line.startswith("#")))


@case
def containers_share_localhost(t: Trial) -> None:
    t.start_ready(container(WEB_SERVER, name="server"), container())
    t.note("fetched", t.sh(_FETCH.format("127.0.0.1")))


@case
def pods_reach_each_other(t: Trial) -> None:
    address = t.start_ready(container(WEB_SERVER), name="server")["status"]["podIP"]
    t.run_and_note(container(_FETCH.format(address)))


@case
def host_port(t: Trial) -> None:
    pod = t.start_ready(container(WEB_SERVER, ports=[{"containerPort": 8080, "hostPort": 18081}]))

    def fetch() -> str | None:
        with suppress(OSError), urlopen(f"http://{pod['status']['hostIP']}:18081", timeout=5) as response:
            return str(response.read().decode())
        return None

    t.note("fetched", wait_for(fetch, "an answer on the host port"))


@case
def host_network(t: Trial) -> None:
    status = t.start_ready(hostNetwork=True)["status"]
    t.note("address", status["podIP"])
    t.note("has the node's address", t.sh(f"ip -o address | grep -c {status['hostIP']}/"))


@case
def default_host_name(t: Trial) -> None:
    name = "a" * 62 + "-cut-off"
    t.run(container("hostname; echo $HOSTNAME; cat /etc/hostname"), name=name)
    t.note("names", t.lines(name))


@case
def host_name_and_subdomain(t: Trial) -> None:
    t.start_ready(hostname="db-0", subdomain="db")
    t.note("names", t.sh("hostname; hostname -f; hostname -i").splitlines())


@case
def host_name_as_fqdn(t: Trial) -> None:
    t.run_and_note(container("hostname"), hostname="db-0", subdomain="db", setHostnameAsFQDN=True)


@case
def hosts_file(t: Trial) -> None:
    _note_file(t, "/etc/hosts", hostAliases=[{"ip": "192.0.2.7", "hostnames": ["one", "two.test"]}])


@case
def hosts_file_on_the_host_network(t: Trial) -> None:
    aliases = [{"ip": "192.0.2.7", "hostnames": ["one", "two.test"]}, {"ip": "2001:db8::7", "hostnames": ["six"]}]
    for name, spec in {"aliases": {"hostAliases": aliases}, "plain": {}}.items():
        t.run(container("cat /etc/hosts"), name=name, hostNetwork=True, **spec)
        t.note(name, t.logs(name).replace(Path("/etc/hosts").read_text(), "<the machine's file>"))


@case
def host_aliases_resolve(t: Trial) -> None:
    script = "for name in one two.test localhost; do nc -w1 $name 1 2>&1 | grep -o '[0-9.]\\{7,\\}'; done"
    t.run_and_note(container(script), hostAliases=[{"ip": "127.0.0.7", "hostnames": ["one", "two.test"]}])


@case
def cluster_dns(t: Trial) -> None:
    _note_file(t, "/etc/resolv.conf")


@case
def dns_config_is_merged(t: Trial) -> None:
    config = {"nameservers": ["192.0.2.53"], "searches": ["corp.test"], "options": [{"name": "ndots", "value": "2"}]}
    _note_file(t, "/etc/resolv.conf", dnsConfig=config)


@case
def dns_policy_none(t: Trial) -> None:
    config = {"nameservers": ["192.0.2.53", "192.0.2.54"], "searches": ["a.test"], "options": [{"name": "edns0"}]}
    _note_file(t, "/etc/resolv.conf", dnsPolicy="None", dnsConfig=config)


@case
def dns_policy_default(t: Trial) -> None:
    t.run_and_note(container("grep -c -e cluster.local -e 10.96.0.10 /etc/resolv.conf; true"), dnsPolicy="Default")


@case
def cluster_dns_on_the_host_network(t: Trial) -> None:
    _note_file(t, "/etc/resolv.conf", hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet")
