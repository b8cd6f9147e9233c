//! What there is to run, read from this machine before anything is made in the cluster.

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::commands::{self, Command};
use crate::job_files::JobFiles;
use crate::request::Request;

pub struct Work {
    pub count: u32,
    /// One for each task, or none if all run the command after `--`.
    pub commands: Vec<Command>,
    /// Tells whether a name is used again for the same commands.
    pub digest: String,
    pub files: JobFiles,
}

impl Work {
    /// None if the request only names a run.
    pub fn read(request: &Request) -> Result<Option<Self>> {
        let (count, commands) = match &request.commands {
            Some(path) => {
                let commands = commands::read(path)?;
                (commands.len().try_into()?, commands)
            }
            None if request.command.is_empty() => return Ok(None),
            None => (request.count.unwrap_or(1), Vec::new()),
        };
        let mut digest = Sha256::new();
        for text in commands.iter().map(|command| &command.text).chain(&request.command) {
            digest.update(text);
            digest.update([0]);
        }
        let files = JobFiles::read(request.script.as_deref(), &request.files)?;
        Ok(Some(Self { count, commands, digest: hex::encode(digest.finalize()), files }))
    }

    pub fn command(&self, task: u32) -> Option<&Command> {
        self.commands.get(task as usize)
    }
}
