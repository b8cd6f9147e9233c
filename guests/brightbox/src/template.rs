use davit_sdk::*;

use crate::server_spec::ServerSpec;

const MIB: u64 = 1 << 20;
/// A type with network storage has no disk of its own. This is the boot volume that Brightbox then makes.
const BOOT_VOLUME: u64 = 40_960 * MIB;
const RESERVED_DISK: u64 = 5_120 * MIB;
const LEAST_RESERVED_MEMORY: u64 = 160 * MIB;

pub fn of(spec: ServerSpec) -> NodeTemplate {
    let kind = spec.server_type;
    let memory = u64::from(kind.ram) * MIB;
    let disk = if kind.disk_size == 0 { BOOT_VOLUME } else { u64::from(kind.disk_size) * MIB };
    let amounts = |memory, disk| {
        let all =
            [("cpu", u64::from(kind.cores) * 1000), ("memory", memory), ("ephemeral-storage", disk), ("pods", 110)];
        all.map(|(name, amount)| (name.to_owned(), amount)).to_vec()
    };
    let arch = match spec.image.arch.as_deref() {
        Some("i686") => "386",
        Some("aarch64" | "arm64") => "arm64",
        _ => "amd64",
    };
    let mut labels = pairs([
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", arch),
        ("node.kubernetes.io/instance-type", kind.handle.as_ref().unwrap_or(&kind.id)),
    ]);
    labels.extend(spec.zone.and_then(|zone| zone.handle).map(|zone| ("topology.kubernetes.io/zone".into(), zone)));
    labels.retain(|(key, _)| lookup(&spec.labels, key).is_none());
    labels.extend(spec.labels);
    let reserved_memory = (memory * 4 / 100).max(LEAST_RESERVED_MEMORY);
    NodeTemplate {
        labels,
        taints: spec.taints.into_iter().map(|[key, value, effect]| Taint { key, value, effect }).collect(),
        capacity: amounts(memory, disk),
        allocatable: amounts(memory.saturating_sub(reserved_memory), disk.saturating_sub(RESERVED_DISK)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ServerType;

    #[test]
    fn reserves_are_taken_off_but_never_below_zero() {
        for (ram, disk_size, free) in
            [(2048, 30_720, [1888, 25_600]), (25_000, 0, [24_000, 35_840]), (128, 1024, [0, 0])]
        {
            let server_type = ServerType { ram, disk_size, ..ServerType::default() };
            let allocatable = of(ServerSpec { server_type, ..ServerSpec::default() }).allocatable;
            assert_eq!(["memory", "ephemeral-storage"].map(|name| amount(&allocatable, name).unwrap() / MIB), free);
        }
    }
}
