//! A few pretend commands, enough to test a session from end to end.

use davit_sdk::*;

use crate::Sim;
use crate::pod::Pod;

const END_OF_TRANSMISSION: u8 = 4;

impl Exec for Sim {
    fn run(
        id: WorkloadId,
        container: String,
        instance: u32,
        command: Vec<String>,
        terminal: Terminal,
    ) -> Result<Option<i32>> {
        let pod = Pod::require(&id)?;
        if !pod.run(&container).is_some_and(|run| run.instance == instance && run.is_running(pod.now())) {
            return Err(Error::invalid(format!("container {container} is not running")));
        }
        let stdout = terminal.stdout.as_ref();
        let code = match command.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
            ["true"] => 0,
            ["false"] => 1,
            ["cat"] => echo_input(&terminal).map(|()| 0)?,
            ["echo", words @ ..] => say(stdout, &terminal, words).map(|()| 0)?,
            ["exit", code, words @ ..] => {
                let refuse = |_| Error::invalid(format!("`{code}` is not an exit code from 0 to 255"));
                let code = code.parse::<u8>().map_err(refuse)?;
                if !words.is_empty() {
                    say(if terminal.tty { stdout } else { terminal.stderr.as_ref() }, &terminal, words)?;
                }
                code.into()
            }
            words => say(stdout, &terminal, words).and_then(|()| echo_input(&terminal)).map(|()| 0)?,
        };
        Ok(Some(code))
    }
}

fn say(stream: Option<&Pipe>, terminal: &Terminal, words: &[&str]) -> Result<()> {
    let line = words.join(" ") + if terminal.tty { "\r\n" } else { "\n" };
    stream.map_or(Ok(()), |stream| stream.write_all(line.as_bytes()))
}

/// A raw terminal never closes its input, so there Ctrl-D ends it.
fn echo_input(terminal: &Terminal) -> Result<()> {
    let Some(stdin) = &terminal.stdin else { return Ok(()) };
    while let Some(data) = stdin.read()? {
        let end = data.iter().position(|byte| terminal.tty && *byte == END_OF_TRANSMISSION);
        if let Some(stdout) = &terminal.stdout {
            stdout.write_all(&data[..end.unwrap_or(data.len())])?;
        }
        if end.is_some() {
            break;
        }
    }
    Ok(())
}
