//! Exec with arguments. ACI starts one program and passes it none, so the command is typed into a shell.
//!
//! The terminal echoes what is typed, and the shell may prompt and edit lines. So the command is typed as plain
//! characters that `printf` decodes, and it prints a marker before its output and another with its exit code.

use davit_sdk::relay::Output;

pub const PROGRAM: &str = "/bin/sh";
/// Bytes for one typed line. Even at four characters each, they fit the 1,024 of BusyBox's line editor.
const LINE: usize = 200;

/// What to type so that the shell runs `command`, with `marker` and a newline before its output, and `marker`, the
/// exit code and a newline after it.
pub fn keystrokes(command: &[String], marker: &str, tty: bool, stdin: bool) -> Vec<u8> {
    let words: Vec<_> = command.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
    let plain = if tty { "" } else { "stty -echo -opost 2>/dev/null; " };
    let input = if stdin { "" } else { " </dev/null" };
    // The trap keeps Ctrl-C from ending the shell before a command that handles it.
    let script =
        format!("trap : INT QUIT; {plain}echo '{marker}'; (exec {}){input}; echo '{marker}'$?", words.join(" "));

    let typed = |byte: &u8| match byte.is_ascii_alphanumeric() || b" /.=_".contains(byte) {
        true => char::from(*byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    let line = |bytes: &[u8]| format!("davit=\"$davit\"'{}'\n", bytes.iter().map(typed).collect::<String>());
    let pieces: String = script.as_bytes().chunks(LINE).map(line).collect();
    format!("unset HISTFILE davit\n{pieces}exec {PROGRAM} -c \"$(printf \"$davit\")\"\n").into_bytes()
}

/// Picks the command's output and exit code out of what the terminal shows.
pub struct Transcript {
    marker: Vec<u8>,
    /// What may be part of a marker's line.
    held: Vec<u8>,
    pub has_begun: bool,
    pub exit_code: Option<i32>,
}

impl Transcript {
    pub fn new(marker: &str) -> Self {
        Self { marker: marker.into(), held: Vec::new(), has_begun: false, exit_code: None }
    }

    pub fn read(&mut self, data: &[u8]) -> Vec<Output> {
        self.held.extend(data);
        let mut outputs = Vec::new();
        loop {
            let rest = |at: usize| &self.held[at..self.held.len().min(at + self.marker.len())];
            let start = (0..self.held.len()).find(|at| self.marker.starts_with(rest(*at)));
            let before: Vec<u8> = self.held.drain(..start.unwrap_or(self.held.len())).collect();
            if self.has_begun && !before.is_empty() {
                outputs.push(Output::Stdout(before));
            }
            let Some(end) = self.held.iter().position(|byte| *byte == b'\n') else { return outputs };
            let line: Vec<u8> = self.held.drain(..=end).skip(self.marker.len()).collect();
            if std::mem::replace(&mut self.has_begun, true) {
                self.exit_code = String::from_utf8_lossy(&line).trim().parse().ok();
                outputs.push(Output::End);
                return outputs;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_and_exit_code_are_found_wherever_the_messages_are_cut() {
        let shown = b"$ echoed\r\n\x1eid:\r\nout\x1eid\nno newline\x1eid:7\r\n";
        for size in 1..shown.len() {
            let mut transcript = Transcript::new("\x1eid:");
            let outputs: Vec<_> = shown.chunks(size).flat_map(|piece| transcript.read(piece)).collect();
            let text = outputs.iter().flat_map(|it| if let Output::Stdout(data) = it { &data[..] } else { &[] });
            assert_eq!(text.copied().collect::<Vec<_>>(), b"out\x1eid\nno newline");
            assert_eq!((outputs.last(), transcript.exit_code), (Some(&Output::End), Some(7)));
        }
    }
}
