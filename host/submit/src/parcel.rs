//! Everything that is sent to the tasks, spread over Secrets, which any provider can mount.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use k8s_openapi::ByteString;

/// Every task is sent all of it, and a pod must pass into a provider's sandbox as one value.
pub const MOST_MIB: usize = 16;
const SECRET_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Parcel {
    pub secrets: Vec<BTreeMap<String, ByteString>>,
    /// What the last Secret can still take.
    room: usize,
    size: usize,
}

impl Parcel {
    /// Where a task finds the Secret with this number.
    pub fn mount(secret: usize) -> String {
        format!("/davit-job-{secret}")
    }

    /// Returns the paths of the pieces, as words for `cat`.
    pub fn add(&mut self, key: &str, bytes: &[u8]) -> Result<String> {
        let (first, rest) = bytes.split_at(self.room.min(bytes.len()));
        let mut paths = String::from("/dev/null");
        for piece in [first].into_iter().chain(rest.chunks(SECRET_BYTES)).filter(|piece| !piece.is_empty()) {
            paths += &format!(" {}/{key}", Self::mount(self.add_whole(key, piece)?));
        }
        Ok(paths)
    }

    /// Returns the number of the one Secret that holds it.
    pub fn add_whole(&mut self, key: &str, bytes: &[u8]) -> Result<usize> {
        ensure!(bytes.len() <= SECRET_BYTES, "{key} is larger than 1 MiB; send its data with --file");
        self.size += bytes.len();
        // The launcher may go a little over, so that the limit holds for the user's own bytes.
        ensure!(
            self.size <= (MOST_MIB << 20) + (64 << 10),
            "the commands, script and files come to more than {MOST_MIB} MiB; put large files in the image"
        );
        let mut last = match self.secrets.pop_if(|_| bytes.len() <= self.room) {
            Some(last) => last,
            None => {
                self.room = SECRET_BYTES;
                BTreeMap::new()
            }
        };
        last.insert(key.into(), ByteString(bytes.into()));
        self.room -= bytes.len();
        self.secrets.push(last);
        Ok(self.secrets.len() - 1)
    }
}
