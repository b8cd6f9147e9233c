//! Logs, read from the shared file system a page at a time. A follower asks again and again, and so holds none of the
//! few sessions that the SSH server allows.

use davit_sdk::*;
use davit_slurm_protocol::log;
use davit_slurm_protocol::login::{Call, LogPage, LogQuery};

use crate::Slurm;
use crate::site::{Site, key};

const SHORTEST_PAUSE_MS: u32 = 500;
const LONGEST_PAUSE_MS: u32 = 4_000;
/// How many reads in a row may fail before a follower is told.
const MOST_FAILURES: u32 = 10;

impl Logs for Slurm {
    fn read(id: WorkloadId, request: LogRequest) -> Result<Option<String>> {
        let (site, LogRequest { container, instance, tail, follow, timestamps, .. }) = (Site::load()?, request);
        let mut query = LogQuery { pod: key(&id), container, instance, tail, cursor: None };
        let (mut pause, mut failures) = (SHORTEST_PAUSE_MS, 0);
        loop {
            let page: LogPage = match site.call(Call::Logs(query.clone())) {
                Err(_) if query.cursor.is_some() && failures < MOST_FAILURES => {
                    failures += 1;
                    host::sleep(LONGEST_PAUSE_MS);
                    continue;
                }
                page => page?,
            };
            (query.cursor, failures) = (Some(page.cursor), 0);
            if !logs::send(&chunks(&page.records, timestamps)) || !(page.more || follow && page.running) {
                return Ok(None);
            }
            if !page.more {
                pause = if page.records.is_empty() { LONGEST_PAUSE_MS.min(pause * 2) } else { SHORTEST_PAUSE_MS };
                host::sleep(pause);
            }
        }
    }
}

fn chunks(records: &[u8], with_times: bool) -> Vec<LogChunk> {
    let lines = records.split_inclusive(|byte| *byte == b'\n').filter_map(log::read);
    if !with_times {
        return logs::untimed(&lines.map(|(_, text)| text).collect::<Vec<_>>().concat());
    }
    lines.map(|(time, text)| LogChunk { time: Some(time), data: text.into() }).collect()
}
