//! The meter's answers, which are the words that `meter.sh` prints.

use std::collections::BTreeMap;

use davit_sdk::*;

const KIB: u64 = 1024;
/// The WIT gives this reason a meaning.
const TOO_MANY_FILES: &str = "TooManyFiles";

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Memory {
    pub used: u64,
    pub working_set: u64,
    pub rss: u64,
}

/// By path.
#[derive(Debug, Default)]
pub struct Walked<'a> {
    pub trees: BTreeMap<&'a str, FilesUsage>,
    pub file_systems: BTreeMap<&'a str, FileSystem>,
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

fn number_after(words: &[&str], key: &str) -> Option<u64> {
    words.get(words.iter().position(|word| *word == key)? + 1)?.parse().ok()
}

/// From a path and the six numbers of `stat -f`.
fn file_system<'a>(words: &[&'a str]) -> Option<(&'a str, FileSystem)> {
    let (path, numbers) = words.split_first()?;
    let numbers: Vec<u64> = numbers.iter().map_while(|word| word.parse().ok()).collect();
    let [block, blocks, free, available, inodes, inodes_free] = numbers.try_into().ok()?;
    let found = FileSystem {
        capacity_bytes: blocks.saturating_mul(block),
        used_bytes: blocks.saturating_sub(free).saturating_mul(block),
        available_bytes: available.saturating_mul(block),
        inodes: Some(inodes),
        inodes_free: Some(inodes_free),
    };
    Some((path, found))
}

pub fn machine(answer: &str, time: Timestamp) -> MachineUsage {
    let words = words(answer);
    let bytes = |key| Some(number_after(&words, key)?.saturating_mul(KIB));
    let memory = || {
        Some(MachineMemory {
            capacity_bytes: bytes("MemTotal:")?,
            available_bytes: bytes("MemAvailable:")?,
            used_bytes: bytes("MemTotal:")?.saturating_sub(bytes("MemFree:")?),
            rss_bytes: bytes("AnonPages:")?,
        })
    };
    MachineUsage { time, disk: file_system(&words).map(|(_, disk)| disk), memory: memory() }
}

/// One for each cgroup that was asked about. As for a kubelet, the working set leaves out inactive files.
pub fn memories(answer: &str) -> impl Iterator<Item = Option<Memory>> {
    answer.split('/').skip(1).map(|group| {
        let words = words(group);
        let either = |v1, v2| number_after(&words, v1).or_else(|| number_after(&words, v2));
        let used: u64 = words.first()?.parse().ok()?;
        let working_set = used.saturating_sub(either("total_inactive_file", "inactive_file")?);
        Some(Memory { used, working_set, rss: either("total_rss", "anon")? })
    })
}

pub fn files(answer: &str) -> Result<Walked<'_>> {
    if answer.split(' ').any(|word| word == "unfinished") {
        return Err(Error::unavailable("its files could not be counted within 10 s").with_reason(TOO_MANY_FILES));
    }
    let sections: Vec<_> = answer.split(',').map(words).collect();
    let [sizes, inodes, file_systems] = &sections[..] else {
        return Err(Error::unavailable("the meter cannot reach the pod's infra container"));
    };
    let inodes: BTreeMap<_, _> = counts(inodes).collect();
    let tree = |(path, size): (_, u64)| {
        (path, FilesUsage { bytes: size.saturating_mul(KIB), inodes: inodes.get(path).copied().unwrap_or(0) })
    };
    Ok(Walked {
        trees: counts(sizes).map(tree).collect(),
        file_systems: file_systems.chunks(7).filter_map(file_system).collect(),
    })
}

/// From the output of `du`.
fn counts<'a>(words: &[&'a str]) -> impl Iterator<Item = (&'a str, u64)> {
    words.chunks(2).filter_map(|pair| Some((*pair.get(1)?, pair.first()?.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_from_either_version_of_cgroups() {
        let answer = "/ 900 inactive_file 1 total_rss 50 total_inactive_file 300 / / 900 anon 50 inactive_file 300";
        let read = Some(Memory { used: 900, working_set: 600, rss: 50 });
        assert_eq!(memories(answer).collect::<Vec<_>>(), [read, None, read]);
    }

    #[test]
    fn what_the_machine_does_not_tell_is_missing_and_not_zero() {
        let read = machine("/storage 512 10 4 3 100 60 MemTotal: 8 kB MemFree: 1 kB", 0);
        let disk = read.disk.unwrap();
        assert_eq!((disk.capacity_bytes, disk.used_bytes, disk.available_bytes), (5120, 3072, 1536));
        assert!(read.memory.is_none() && machine("MemTotal: 8 kB", 0).disk.is_none());
    }

    #[test]
    fn only_a_walk_that_was_cut_off_is_the_pods_fault() {
        let walked = files("4 pod/volumes/unfinished , 2 pod/volumes/unfinished , files 1 2 1 1 9 8").unwrap();
        let used = walked.trees["pod/volumes/unfinished"];
        assert_eq!((used.bytes, used.inodes, walked.file_systems["files"].capacity_bytes), (4096, 2, 2));
        assert_eq!(files("4 pod/network unfinished").unwrap_err().reason, TOO_MANY_FILES);
        assert_eq!(files("").unwrap_err().reason, "");
    }
}
