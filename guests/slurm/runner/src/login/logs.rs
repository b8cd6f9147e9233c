//! Reading a container's log, a page at a time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use anyhow::{Result, ensure};
use davit_slurm_protocol::log;
use davit_slurm_protocol::login::{LogCursor, LogPage, LogQuery};

use super::node::is_name;
use crate::files;
use crate::folder::PodFolder;

const PAGE: u64 = 2 << 20;

pub fn read(pod: &PodFolder, query: &LogQuery) -> Result<LogPage> {
    let LogQuery { container, instance, .. } = query;
    ensure!(is_name(container), "{container:?} cannot name a container");
    // Asked first, so that the last page has all that the instance wrote.
    let containers = pod.status()?.unwrap_or_default().containers;
    let running = !pod.end_file().exists()
        && containers.iter().any(|it| it.name == *container && it.instance == *instance && it.running.is_some());

    let number_of = |name: String| name.strip_prefix(&format!("{instance}."))?.strip_suffix(".log")?.parse().ok();
    let mut numbers: Vec<u32> = files::names(&pod.logs(container))?.into_iter().filter_map(number_of).collect();
    numbers.sort_unstable();
    let open = |number| File::open(pod.log_file(container, *instance, number));
    let cursor = match (query.cursor, query.tail) {
        (None, Some(lines)) => last_lines(&numbers, open, lines)?,
        (cursor, _) => cursor.unwrap_or_default(),
    };
    let Some(&number) = numbers.iter().find(|number| **number >= cursor.file) else {
        return Ok(LogPage { cursor, running, ..LogPage::default() });
    };
    // A reader that fell behind the rotation goes on with the oldest file that is left.
    let offset = if number == cursor.file { cursor.offset } else { 0 };
    let mut records = read_at(&mut open(number)?, offset, PAGE)?;
    let is_full = records.len() as u64 == PAGE;
    records.truncate(records.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1));
    let has_successor = numbers.last() != Some(&number);
    let cursor = match !is_full && has_successor {
        true => LogCursor { file: number + 1, offset: 0 },
        false => LogCursor { file: number, offset: offset + records.len() as u64 },
    };
    Ok(LogPage { more: is_full && !records.is_empty() || !is_full && has_successor, records, cursor, running })
}

fn read_at(file: &mut File, offset: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Where the last lines begin: just after the full line that comes before them.
fn last_lines(numbers: &[u32], open: impl Fn(u32) -> io::Result<File>, lines: u32) -> io::Result<LogCursor> {
    let mut passed = 0;
    for &number in numbers.iter().rev() {
        let mut file = open(number)?;
        let mut end = file.metadata()?.len();
        while end > 0 {
            let start = end.saturating_sub(PAGE / 16);
            let block = read_at(&mut file, start, end - start)?;
            let before = end;
            // A block begins within a record, which the next block has whole.
            let records: Vec<_> = block.split_inclusive(|byte| *byte == b'\n').skip((start > 0).into()).collect();
            for record in records.into_iter().rev() {
                if log::read(record).is_some_and(|(_, text)| text.ends_with(b"\n")) {
                    if passed == lines {
                        return Ok(LogCursor { file: number, offset: end });
                    }
                    passed += 1;
                }
                end -= record.len() as u64;
            }
            if end == before {
                break;
            }
        }
    }
    Ok(LogCursor::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_and_tails_cross_rotations() {
        let dir = tempfile::tempdir().unwrap();
        let pod = PodFolder::new(dir.path());
        files::make_private_dir(&pod.logs("c")).unwrap();
        let lines: Vec<_> = (0..6000).map(|number| format!("{number:>999}\n")).collect();
        for (number, half) in (3..).zip(lines.chunks(3000)) {
            let mut records = Vec::new();
            half.iter().flat_map(|line| line.as_bytes().chunks(600)).for_each(|part| log::write(&mut records, 1, part));
            std::fs::write(pod.log_file("c", 1, number), records).unwrap();
        }
        for tail in [None, Some(0), Some(1), Some(3000), Some(3001), Some(9999)] {
            let mut query = LogQuery { container: "c".into(), instance: 1, tail, ..LogQuery::default() };
            let (mut text, mut more) = (Vec::<u8>::new(), true);
            while more {
                let page = read(&pod, &query).unwrap();
                text.extend(
                    page.records.split_inclusive(|byte| *byte == b'\n').flat_map(|it| log::read(it).unwrap().1),
                );
                (query.cursor, more) = (Some(page.cursor), page.more);
            }
            let skipped = tail.map_or(0, |tail| lines.len().saturating_sub(tail as usize));
            assert!(text == lines[skipped..].concat().as_bytes(), "{tail:?}");
        }
    }
}
