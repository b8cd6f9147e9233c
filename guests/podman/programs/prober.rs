//! Runs a container's exec probes from inside it, so that they take one of Podman's execs between them.
//!
//! `src/probes.rs` starts it. Each command inherits all that Podman gave this program: the user, the variables, the
//! folder and the confinement. Numbers are big-endian.
//!
//! 1. A request is a length (2 bytes) and the command's words, each ended by a zero.
//! 2. Its answer is the `errno` that kept the command from starting (1 byte), its exit code (1), a length (2) and the
//!    beginning of its output.
//!
//! The end of the input kills the command, as a kubelet does to one that is out of time, and ends this program.
#![no_std]
#![no_main]

#[allow(dead_code, reason = "each program uses a part")]
mod linux;

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use linux::{EACCES, EINVAL, ENOENT, ENOTDIR, Environment, Errno, File, STDERR, STDIN, STDOUT};

const LARGEST_REQUEST: usize = 16 << 10;
const HEADER_BYTES: usize = 4;
/// As much as a kubelet keeps.
const OUTPUT_BYTES: usize = 10 << 10;
/// What a pipe holds by default, in reads.
const LAST_READS: usize = 16;
const LONGEST_PATH: usize = 4096;

struct Prober {
    environment: Environment,
    /// Readable when a child has ended.
    endings: File,
    /// Where a child leaves the reason why it could not become the command.
    failure: &'static AtomicU64,
}

struct Answer {
    bytes: [u8; HEADER_BYTES + OUTPUT_BYTES],
    length: usize,
}

fn main(environment: Environment) -> Result<(), Errno> {
    let prober = Prober { environment, endings: linux::child_endings()?, failure: linux::shared_number()? };
    loop {
        let (mut length, mut request) = ([0; 2], [0; LARGEST_REQUEST]);
        if STDIN.read_exact(&mut length).is_err() {
            return Ok(());
        }
        let words = request.get_mut(..u16::from_be_bytes(length).into()).ok_or(EINVAL)?;
        STDIN.read_exact(words)?;
        let mut answer = Answer { bytes: [0; HEADER_BYTES + OUTPUT_BYTES], length: 0 };
        let (errno, code) = match prober.run(words, &mut answer) {
            Ok(Some(code)) => (0, code),
            Ok(None) => return Ok(()),
            Err(errno) => (errno, 0),
        };
        let [high, low] = (answer.length as u16).to_be_bytes();
        answer.bytes[..HEADER_BYTES].copy_from_slice(&[errno, code, high, low]);
        STDOUT.write_all(&answer.bytes[..HEADER_BYTES + answer.length])?;
    }
}

impl Prober {
    /// The exit code, or none if the input ended first.
    fn run(&self, words: &[u8], answer: &mut Answer) -> Result<Option<u8>, Errno> {
        let (output, childs_output) = linux::pipe()?;
        self.failure.store(0, Relaxed);
        let child = linux::fork().map(|child| child.unwrap_or_else(|| self.become_command(words, childs_output)));
        let code = child.and_then(|child| self.wait(child, output, answer));
        // The writing end has stayed open, so that only data makes the other readable.
        childs_output.close();
        output.close();
        match self.failure.load(Relaxed) {
            0 => code,
            errno => Err(errno as Errno),
        }
    }

    fn become_command(&self, words: &[u8], output: File) -> ! {
        let prepare = || {
            linux::start_afresh()?;
            linux::open(c"/dev/null")?.copy_to(STDIN)?;
            output.copy_to(STDOUT).and(output.copy_to(STDERR))
        };
        let errno = prepare().err().unwrap_or_else(|| self.execute(words));
        self.failure.store(errno.into(), Relaxed);
        linux::exit(errno)
    }

    /// Looks for the program as a shell does.
    fn execute(&self, words: &[u8]) -> Errno {
        let name = words.split(|byte| *byte == 0).next().unwrap_or_default();
        if name.contains(&b'/') {
            return linux::execute(words, words, self.environment);
        }
        for folder in self.environment.path().split(|byte| *byte == b':').filter(|folder| !folder.is_empty()) {
            let mut path = [0; LONGEST_PATH];
            path.iter_mut().zip(folder.iter().chain(b"/").chain(name)).for_each(|(to, from)| *to = *from);
            match linux::execute(&path, words, self.environment) {
                ENOENT | ENOTDIR | EACCES => {}
                errno => return errno,
            }
        }
        ENOENT
    }

    fn wait(&self, child: usize, output: File, answer: &mut Answer) -> Result<Option<u8>, Errno> {
        loop {
            let [has_left, has_output, has_news] = linux::readable([STDIN, output, self.endings], true)?;
            if has_left {
                linux::kill_and_wait(child);
                return Ok(None);
            }
            if has_output {
                answer.read(output)?;
            }
            if has_news && let Some(code) = linux::exit_code(self.endings, child)? {
                // A process that the command left behind could go on writing for ever.
                for _ in 0..LAST_READS {
                    if linux::readable([output], false)? == [true] {
                        answer.read(output)?;
                    }
                }
                return Ok(Some(code));
            }
        }
    }
}

impl Answer {
    /// What does not fit is dropped.
    fn read(&mut self, output: File) -> Result<(), Errno> {
        match &mut self.bytes[HEADER_BYTES + self.length..] {
            [] => output.read(&mut [0; 4096]).map(drop),
            room => output.read(room).map(|count| self.length += count),
        }
    }
}
