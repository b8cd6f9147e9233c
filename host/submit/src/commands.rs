//! The list of commands that `--commands` names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use davit_config::files;

pub const MOST_TASKS: u32 = 100_000;
const MOST_MIB: u64 = 64;
/// Linux passes no argument of more than 128 KiB.
const LONGEST_COMMAND: usize = 100_000;

pub struct Command {
    /// In the file, from 1.
    pub line: usize,
    pub text: String,
}

pub fn read(path: &Path) -> Result<Vec<Command>> {
    let all = || {
        let source: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(File::open(files::locate(Path::new(""), path))?),
        };
        let mut bytes = Vec::new();
        source.take((MOST_MIB << 20) + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MOST_MIB << 20, "it is larger than {MOST_MIB} MiB; split it into several runs");
        parse(&bytes)
    };
    all().with_context(|| format!("cannot read the commands in {}", path.display()))
}

fn parse(bytes: &[u8]) -> Result<Vec<Command>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
    let mut commands = Vec::new();
    for (line, text) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        // Files that were joined with `cat` have byte-order marks in the middle.
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        let backslashes = text.len() - text.trim_end_matches('\\').len();
        ensure!(backslashes % 2 == 0, "line {line} ends with a backslash, but each line is a task; join the lines");
        ensure!(text.len() <= LONGEST_COMMAND, "line {line} has over {LONGEST_COMMAND} bytes; send it with --file");
        ensure!(commands.len() < MOST_TASKS as usize, "it has over {MOST_TASKS} commands; split it into several runs");
        commands.push(Command { line, text: text.into() });
    }
    ensure!(!commands.is_empty(), "it has none; put one command on each line");
    Ok(commands)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn how_a_file_was_saved_makes_no_difference() {
        let utf16: Vec<_> = "\u{feff}a é\r\nb '#'\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved = ["a é\nb '#'", "\u{feff}a é\r\nb '#'\r\n", "a é\rb '#'\r", "# one\n\n  a é \n\t# two\nb '#'\n\n"];
        for bytes in saved.map(str::as_bytes).into_iter().chain([utf16.as_slice()]) {
            let texts: Vec<_> = parse(bytes).unwrap().into_iter().map(|command| command.text).collect();
            assert_eq!(texts, ["a é", "b '#'"]);
        }
    }

    #[test]
    fn what_cannot_run_is_refused_with_its_cause() {
        assert_eq!(parse("a\n".repeat(100_000).as_bytes()).unwrap().len(), 100_000);
        for (bytes, cause) in [
            (b"# nothing\n".to_vec(), "has none"),
            (b"a\r\n\r\nb \\\r\nc".to_vec(), "line 3 ends with a backslash"),
            (b"caf\xe9".to_vec(), "not UTF-8"),
            (b"a\n".repeat(100_001), "over 100000 commands"),
        ] {
            assert!(parse(&bytes).err().unwrap().to_string().contains(cause), "{cause}");
        }
    }
}
