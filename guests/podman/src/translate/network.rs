//! The files that tell a pod its name and its resolver, as the kubelet and containerd write them.

use davit_sdk::{Dns, Workload};
use serde_json::{Value, json};

use super::layout;

const LOCAL_HOSTS: &str = "# Kubernetes-managed hosts file.
127.0.0.1\tlocalhost
::1\tlocalhost ip6-localhost ip6-loopback
fe00::0\tip6-localnet
fe00::0\tip6-mcastprefix
fe00::1\tip6-allnodes
fe00::2\tip6-allrouters
";

pub fn hosts(workload: &Workload, ips: &[String]) -> String {
    let Workload { hostname, domain, .. } = workload;
    let short = hostname.strip_suffix(&format!(".{domain}")).unwrap_or(hostname);
    let names = if domain.is_empty() { short.to_owned() } else { format!("{short}.{domain}\t{short}") };
    let mut text = LOCAL_HOSTS.to_owned();
    text.extend(ips.iter().map(|ip| format!("{ip}\t{names}\n")));
    text + &aliases(workload)
}

pub fn hosts_on_host_network(workload: &Workload, machine_hosts: &str) -> String {
    format!("# Kubernetes-managed hosts file (host network).\n{machine_hosts}{}", aliases(workload))
}

/// The infra container's mount through which the machine's hosts file is read.
pub fn machine_hosts_bind() -> Value {
    json!({ "type": "bind", "source": "/etc/hosts", "destination": layout::MACHINE_HOSTS, "options": ["bind", "ro"] })
}

fn aliases(Workload { host_aliases, .. }: &Workload) -> String {
    let heading = (!host_aliases.is_empty()).then(|| "\n# Entries added by HostAliases.\n".to_owned());
    heading.into_iter().chain(host_aliases.iter().map(|(ip, names)| format!("{ip}\t{}\n", names.join("\t")))).collect()
}

/// The pod's settings, if they make a whole `resolv.conf`. Otherwise Podman writes one from its machine's.
pub fn own_resolver(workload: &Workload) -> Option<&Dns> {
    workload.dns.as_ref().filter(|dns| !dns.servers.is_empty())
}

/// The fields for a container whose `resolv.conf` Podman may have to write.
pub fn resolver_fields(workload: &Workload) -> Value {
    match &workload.dns {
        Some(_) if own_resolver(workload).is_some() => json!({ "use_image_resolve_conf": true }),
        Some(dns) => json!({ "dns_search": dns.searches, "dns_option": dns.options }),
        None => json!({}),
    }
}

pub fn resolv_conf(dns: &Dns) -> String {
    let line = |keyword, words: &[String]| (!words.is_empty()).then(|| format!("{keyword} {}\n", words.join(" ")));
    let servers = dns.servers.iter().map(|server| format!("nameserver {server}\n"));
    line("search", &dns.searches).into_iter().chain(servers).chain(line("options", &dns.options)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use davit_sdk::{strings, testing};

    #[test]
    fn the_pods_line_is_the_same_whether_or_not_its_hostname_is_qualified() {
        for hostname in ["web", "web.sub.ns.svc"] {
            let workload = Workload {
                hostname: hostname.into(),
                domain: "sub.ns.svc".into(),
                host_aliases: vec![("10.0.0.9".into(), strings(["a", "b"]))],
                ..testing::workload()
            };
            let expected = "10.88.0.2\tweb.sub.ns.svc\tweb\n\n# Entries added by HostAliases.\n10.0.0.9\ta\tb\n";
            assert_eq!(hosts(&workload, &strings(["10.88.0.2"])).strip_prefix(LOCAL_HOSTS), Some(expected));
        }
    }

    #[test]
    fn empty_parts_of_resolv_conf_are_left_out() {
        let dns = Dns { servers: strings(["10.0.0.1", "::1"]), searches: vec![], options: strings(["ndots:2", "x"]) };
        assert_eq!(resolv_conf(&dns), "nameserver 10.0.0.1\nnameserver ::1\noptions ndots:2 x\n");
    }
}
