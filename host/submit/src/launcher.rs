//! The shell script with which a task starts. It picks the task's command, unpacks the files and runs the script.

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::job_files::Kind;
use crate::parcel::Parcel;
use crate::work::Work;

pub const WORKING_FOLDER: &str = "/job";
/// A shorter list of commands is sent as it is, so that the image needs no gzip.
const COMPRESS_FROM: usize = 64 << 10;

const PREFER_BASH: &str = r#"if [ -z "${BASH_VERSION-}" ] && command -v bash >/dev/null; then exec bash "$0" "$@"; fi
davit_needs() {
    for davit_tool; do
        command -v "$davit_tool" >/dev/null || { echo "davit: the image needs $davit_tool" >&2; exit 125; }
    done
}
"#;
const STRICT: &str = "set -eu\nif (set -o pipefail) 2>/dev/null; then set -o pipefail; fi\n";

pub struct Launcher<'a> {
    pub work: &'a Work,
    /// The task for each of the Job's indexes.
    pub tasks: &'a [u32],
    pub outputs: &'a [String],
    pub boundary: String,
}

impl Launcher<'_> {
    pub fn has_working_folder(&self) -> bool {
        !self.work.files.files.is_empty() || !self.outputs.is_empty()
    }

    fn has_list(&self) -> bool {
        !self.work.commands.is_empty() || self.tasks.len() != self.work.count as usize
    }

    /// Returns what goes before the command. That is nothing if there is nothing to do, and then no shell is needed.
    pub fn pack(&self, parcel: &mut Parcel) -> Result<Vec<String>> {
        if !self.has_working_folder() && !self.has_list() && self.work.files.script.is_none() {
            return Ok(Vec::new());
        }
        let mut text = PREFER_BASH.to_owned();
        if !self.outputs.is_empty() {
            // With two streams, a late line of one could land among the files in the other.
            text += "exec 2>&1\ndavit_needs tar gzip base64\n";
        }
        if self.has_list() {
            text += &self.pick_task(parcel)?;
        }
        text += STRICT;
        if self.has_working_folder() {
            // Where the provider has made a home for its operator's files, these join them.
            text += &format!("export HOME=\"${{DAVIT_SHARED_DIR:-{WORKING_FOLDER}}}\"\ncd \"$HOME\"\n");
        }
        text += &self.unpack_files(parcel)?;
        if let Some(script) = &self.work.files.script {
            let mount = Parcel::mount(parcel.add_whole("script", script.as_bytes())?);
            // In a function, so that the script cannot disturb the command's arguments.
            text += &format!("davit_script() {{ . {mount}/script; }}\ndavit_script\n");
        }
        if self.outputs.is_empty() {
            text += "exec \"$@\"\n";
        } else {
            let patterns: Vec<_> = self.outputs.iter().map(|pattern| quote(pattern)).collect();
            text += &format!("davit_boundary={}\n", quote(&self.boundary));
            text += &format!("davit_patterns() {{ \"$1\" {}; }}\n", patterns.join(" "));
            text += include_str!("with_outputs.sh");
        }
        let mount = Parcel::mount(parcel.add_whole("launch", text.as_bytes())?);
        Ok(vec!["sh".into(), format!("{mount}/launch")])
    }

    /// The list has a line for each index, with the task's number and its command.
    fn pick_task(&self, parcel: &mut Parcel) -> Result<String> {
        let mut list = Vec::new();
        for task in self.tasks {
            writeln!(list, "{task} {}", self.work.command(*task).map_or("", |command| &command.text))?;
        }
        let (mut tools, mut filter) = ("sed", "");
        if list.len() >= COMPRESS_FROM {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(&list)?;
            (list, tools, filter) = (encoder.finish()?, "sed gzip", "| gzip -dc");
        }
        let pieces = parcel.add("tasks", &list)?;
        let mut text = format!(
            r#"davit_needs {tools}
davit_task=$(cat {pieces} {filter} | sed -n "$((${{JOB_COMPLETION_INDEX:?}} + 1))p")
[ -n "$davit_task" ] || {{ echo "davit: cannot read the list of tasks" >&2; exit 125; }}
export JOB_COMPLETION_INDEX="${{davit_task%% *}}"
"#
        );
        if !self.work.commands.is_empty() {
            text += "set -- \"${BASH:-sh}\" -c \"${davit_task#* }\"\n";
        }
        Ok(text)
    }

    fn unpack_files(&self, parcel: &mut Parcel) -> Result<String> {
        let mut text = String::new();
        for (index, file) in self.work.files.files.iter().enumerate() {
            let (pieces, path) = (parcel.add(&format!("file-{index}"), &file.bytes)?, quote(&file.destination));
            if file.kind == Kind::Folder {
                text += &format!("davit_needs tar gzip\nmkdir -p {path}\ncat {pieces} | tar -xzof - -C {path}\n");
                continue;
            }
            let (folder, _) = file.destination.rsplit_once('/').unwrap_or_default();
            text += &format!("mkdir -p {}\ncat {pieces} >{path}\n", quote(&format!("{folder}/")));
            if file.kind == Kind::Executable {
                text += &format!("chmod +x {path}\n");
            }
        }
        Ok(text)
    }
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
