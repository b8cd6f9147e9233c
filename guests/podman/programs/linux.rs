//! The little that the programs need of a C library: an entry point, and some system calls.

use core::arch::{asm, global_asm};
use core::ffi::CStr;
use core::net::SocketAddr;
use core::sync::atomic::AtomicU64;

pub type Errno = u8;

pub const ENOENT: Errno = 2;
pub const EACCES: Errno = 13;
pub const ENOTDIR: Errno = 20;
pub const EINVAL: Errno = 22;
const EPIPE: Errno = 32;
const ETIMEDOUT: Errno = 110;
const EINPROGRESS: Errno = 115;

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const SOCK_STREAM: usize = 1;
const SOL_SOCKET: usize = 1;
const SO_SNDTIMEO: usize = 21;
const IPPROTO_TCP: usize = 6;
const TCP_NODELAY: usize = 1;
const SHUT_WR: usize = 1;
const SIGKILL: usize = 9;
const SIGPIPE: usize = 13;
const SIGCHLD: usize = 17;
const SIG_BLOCK: usize = 0;
const SIG_SETMASK: usize = 2;
const O_CLOEXEC: usize = 0o2000000;
const POLLIN: i16 = 1;
const WNOHANG: usize = 1;
const PROT_READ_WRITE: usize = 0x03;
const MAP_SHARED_ANONYMOUS: usize = 0x21;
const MOST_ARGUMENTS: usize = 255;

/// A system call's numbers on x86-64 and on AArch64.
struct Call(usize, usize);

const READ: Call = Call(0, 63);
const WRITE: Call = Call(1, 64);
const CLOSE: Call = Call(3, 57);
const MMAP: Call = Call(9, 222);
const SIGPROCMASK: Call = Call(14, 135);
const GETPID: Call = Call(39, 172);
const SOCKET: Call = Call(41, 198);
const CONNECT: Call = Call(42, 203);
const SHUTDOWN: Call = Call(48, 210);
const SETSOCKOPT: Call = Call(54, 208);
const CLONE: Call = Call(56, 220);
const EXECVE: Call = Call(59, 221);
const EXIT: Call = Call(60, 93);
const WAIT4: Call = Call(61, 260);
const KILL: Call = Call(62, 129);
const SETSID: Call = Call(112, 157);
const OPENAT: Call = Call(257, 56);
const PPOLL: Call = Call(271, 73);
const SIGNALFD4: Call = Call(289, 74);
const DUP3: Call = Call(292, 24);
const PIPE2: Call = Call(293, 59);

#[cfg(target_arch = "x86_64")]
global_asm!(".globl _start", "_start: mov rdi, rsp", "call {}", sym start);
#[cfg(target_arch = "aarch64")]
global_asm!(".globl _start", "_start: mov x0, sp", "bl {}", sym start);

/// # Safety
/// `stack` is as the kernel left it: the number of arguments, the arguments, a null, and the variables.
unsafe extern "C" fn start(stack: *const usize) -> ! {
    let environment = Environment(unsafe { stack.add(*stack + 2) }.cast());
    exit(crate::main(environment).err().unwrap_or(0))
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(EINVAL)
}

/// The program's variables, as a list that ends with a null.
#[derive(Clone, Copy)]
pub struct Environment(*const *const u8);

impl Environment {
    pub fn path(self) -> &'static [u8] {
        // SAFETY: the list is read up to its null, and its texts last as long as the program.
        let entries = (0..).map(|index| unsafe { *self.0.add(index) }).take_while(|entry| !entry.is_null());
        let mut texts = entries.map(|entry| unsafe { CStr::from_ptr(entry.cast()) }.to_bytes());
        texts.find_map(|text| text.strip_prefix(b"PATH=")).unwrap_or_default()
    }
}

/// The sixth argument is always zero.
///
/// # Safety
/// Each argument that the call takes for a pointer must be valid for what the call does with it.
unsafe fn call(Call(x86_64, aarch64): Call, [a, b, c, d, e]: [usize; 5]) -> Result<usize, Errno> {
    let number = if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 };
    let result: isize;
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") 0_usize, lateout("rcx") _, lateout("r11") _);
    }
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e,
            in("x5") 0_usize);
    }
    usize::try_from(result).map_err(|_| result.unsigned_abs() as Errno)
}

#[derive(Clone, Copy)]
pub struct File(usize);

pub const STDIN: File = File(0);
pub const STDOUT: File = File(1);
pub const STDERR: File = File(2);

impl File {
    pub fn read(self, buffer: &mut [u8]) -> Result<usize, Errno> {
        // SAFETY: the pointer and the length are a slice's.
        unsafe { call(READ, [self.0, buffer.as_mut_ptr() as usize, buffer.len(), 0, 0]) }
    }

    pub fn read_exact(self, mut buffer: &mut [u8]) -> Result<(), Errno> {
        while !buffer.is_empty() {
            match self.read(buffer)? {
                0 => return Err(EPIPE),
                count => buffer = &mut buffer[count..],
            }
        }
        Ok(())
    }

    pub fn write_all(self, mut data: &[u8]) -> Result<(), Errno> {
        while !data.is_empty() {
            // SAFETY: the pointer and the length are a slice's.
            data = &data[unsafe { call(WRITE, [self.0, data.as_ptr() as usize, data.len(), 0, 0]) }?..];
        }
        Ok(())
    }

    pub fn close(self) {
        // SAFETY: it takes no pointer.
        let _ = unsafe { call(CLOSE, [self.0, 0, 0, 0, 0]) };
    }

    /// Unlike the files that are opened here, the copy stays open in a program that is executed.
    pub fn copy_to(self, other: Self) -> Result<(), Errno> {
        // SAFETY: it takes no pointer.
        unsafe { call(DUP3, [self.0, other.0, 0, 0, 0]) }.map(drop)
    }

    pub fn close_write(self) -> Result<(), Errno> {
        // SAFETY: it takes no pointer.
        unsafe { call(SHUTDOWN, [self.0, SHUT_WR, 0, 0, 0]) }.map(drop)
    }

    fn set<T>(self, level: usize, option: usize, value: T) -> Result<(), Errno> {
        // SAFETY: the pointer and the length are those of `value`.
        unsafe { call(SETSOCKOPT, [self.0, level, option, &raw const value as usize, size_of::<T>()]) }.map(drop)
    }

    fn limit_waits(self, ms: u32) -> Result<(), Errno> {
        self.set(SOL_SOCKET, SO_SNDTIMEO, [u64::from(ms / 1000), u64::from(ms % 1000) * 1000])
    }
}

/// Writing to the socket after the server has left is an error, and no signal.
pub fn connect(address: SocketAddr, limit_ms: u32) -> Result<File, Errno> {
    let family = if address.is_ipv4() { AF_INET } else { AF_INET6 };
    // A `sockaddr_in6`, which also has room for a `sockaddr_in`.
    let mut name = [0; 28];
    name[..2].copy_from_slice(&family.to_ne_bytes());
    name[2..4].copy_from_slice(&address.port().to_be_bytes());
    match address {
        SocketAddr::V4(address) => name[4..8].copy_from_slice(&address.ip().octets()),
        SocketAddr::V6(address) => name[8..24].copy_from_slice(&address.ip().octets()),
    }
    mask_signals(SIG_BLOCK, 1 << (SIGPIPE - 1))?;
    // SAFETY: it takes no pointer.
    let socket = File(unsafe { call(SOCKET, [family.into(), SOCK_STREAM, 0, 0, 0]) }?);
    socket.set(IPPROTO_TCP, TCP_NODELAY, 1_i32)?;
    socket.limit_waits(limit_ms)?;
    // SAFETY: the pointer and the length are those of `name`.
    let connected = unsafe { call(CONNECT, [socket.0, name.as_ptr() as usize, name.len(), 0, 0]) };
    connected.map_err(|error| if error == EINPROGRESS { ETIMEDOUT } else { error })?;
    socket.limit_waits(0).map(|()| socket)
}

/// Opens a file, given by its whole path, for reading.
pub fn open(path: &CStr) -> Result<File, Errno> {
    // SAFETY: the text ends with a zero.
    unsafe { call(OPENAT, [0, path.as_ptr() as usize, O_CLOEXEC, 0, 0]) }.map(File)
}

/// The reading end, and the writing end.
pub fn pipe() -> Result<(File, File), Errno> {
    let mut ends = [0_u32; 2];
    // SAFETY: `ends` has room for the two numbers.
    unsafe { call(PIPE2, [ends.as_mut_ptr() as usize, O_CLOEXEC, 0, 0, 0]) }?;
    Ok((File(ends[0] as usize), File(ends[1] as usize)))
}

/// Which of the files have data or have ended. With `wait`, at least one.
pub fn readable<const N: usize>(files: [File; N], wait: bool) -> Result<[bool; N], Errno> {
    #[repr(C)]
    struct Poll {
        file: i32,
        wanted: i16,
        found: i16,
    }
    let mut polls = files.map(|file| Poll { file: file.0 as i32, wanted: POLLIN, found: 0 });
    let mut no_time = [0_u64; 2];
    let limit = if wait { 0 } else { no_time.as_mut_ptr() as usize };
    // SAFETY: the pointer and the length are those of `polls`, and the limit is null or a `timespec`.
    unsafe { call(PPOLL, [polls.as_mut_ptr() as usize, N, limit, 0, 0]) }?;
    Ok(polls.map(|poll| poll.found != 0))
}

fn mask_signals(how: usize, signals: u64) -> Result<(), Errno> {
    // SAFETY: the pointer and the length are those of `signals`.
    unsafe { call(SIGPROCMASK, [how, &raw const signals as usize, 0, size_of::<u64>(), 0]) }.map(drop)
}

/// A file that is readable when a child has ended or stopped.
pub fn child_endings() -> Result<File, Errno> {
    let signals: u64 = 1 << (SIGCHLD - 1);
    mask_signals(SIG_BLOCK, signals)?;
    // SAFETY: the pointer and the length are those of `signals`.
    unsafe { call(SIGNALFD4, [usize::MAX, &raw const signals as usize, size_of::<u64>(), O_CLOEXEC, 0]) }.map(File)
}

/// Takes the news from `endings`. None if the child lives. A signal counts as 128 and its number, as in a shell.
pub fn exit_code(endings: File, child: usize) -> Result<Option<u8>, Errno> {
    endings.read(&mut [0; 128])?;
    let mut status = 0_u32;
    // SAFETY: the pointer is that of `status`.
    let ended = unsafe { call(WAIT4, [child, &raw mut status as usize, WNOHANG, 0, 0]) }?;
    let (signal, code) = (status as u8 & 0x7f, (status >> 8) as u8);
    Ok((ended == child).then_some(if signal == 0 { code } else { 128 + signal }))
}

/// Gives a child a session of its own, and lets every signal through again.
pub fn start_afresh() -> Result<(), Errno> {
    // SAFETY: it takes no pointer.
    unsafe { call(SETSID, [0; 5]) }?;
    mask_signals(SIG_SETMASK, 0)
}

/// Returns only if it fails. The path, and each of the words, ends with a zero.
pub fn execute(path: &[u8], words: &[u8], environment: Environment) -> Errno {
    if path.last() != Some(&0) || words.last() != Some(&0) {
        return EINVAL;
    }
    let mut arguments = [0; MOST_ARGUMENTS + 1];
    for (argument, word) in arguments[..MOST_ARGUMENTS].iter_mut().zip(words.split_inclusive(|byte| *byte == 0)) {
        *argument = word.as_ptr() as usize;
    }
    // SAFETY: every text ends with a zero, and both lists with a null.
    let failed =
        unsafe { call(EXECVE, [path.as_ptr() as usize, arguments.as_ptr() as usize, environment.0 as usize, 0, 0]) };
    failed.err().unwrap_or(EINVAL)
}

/// The child's ID, or none in the child.
pub fn fork() -> Result<Option<usize>, Errno> {
    // SAFETY: every pointer is null, and the child gets a copy of the memory.
    unsafe { call(CLONE, [SIGCHLD, 0, 0, 0, 0]) }.map(|child| (child != 0).then_some(child))
}

/// A number that stays shared after a fork.
pub fn shared_number() -> Result<&'static AtomicU64, Errno> {
    // SAFETY: the kernel chooses the address, and its new page is aligned, zeroed and never unmapped.
    unsafe {
        let page = call(MMAP, [0, size_of::<u64>(), PROT_READ_WRITE, MAP_SHARED_ANONYMOUS, usize::MAX])?;
        Ok(AtomicU64::from_ptr(page as *mut u64))
    }
}

pub fn own_id() -> Result<usize, Errno> {
    // SAFETY: it takes no pointer.
    unsafe { call(GETPID, [0; 5]) }
}

pub fn kill(process: usize) -> Result<(), Errno> {
    // SAFETY: it takes no pointer.
    unsafe { call(KILL, [process, SIGKILL, 0, 0, 0]) }.map(drop)
}

pub fn kill_and_wait(child: usize) {
    // SAFETY: every pointer is null.
    let _ = kill(child).and(unsafe { call(WAIT4, [child, 0, 0, 0, 0]) });
}

pub fn exit(code: u8) -> ! {
    loop {
        // SAFETY: it takes no pointer.
        let _ = unsafe { call(EXIT, [code.into(), 0, 0, 0, 0]) };
    }
}

/// The compiler calls this to clear a buffer. The writes are volatile, or it would turn the loop into such a call.
#[unsafe(no_mangle)]
unsafe extern "C" fn memset(start: *mut u8, value: i32, length: usize) -> *mut u8 {
    // SAFETY: the caller vouches for the range.
    (0..length).for_each(|offset| unsafe { start.add(offset).write_volatile(value as u8) });
    start
}

/// As for [`memset`].
#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    // SAFETY: the caller vouches for the ranges.
    (0..length).for_each(|offset| unsafe { to.add(offset).write_volatile(from.add(offset).read()) });
    to
}

/// As for [`memset`].
#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(one: *const u8, other: *const u8, length: usize) -> i32 {
    // SAFETY: the caller vouches for the ranges.
    (0..length).any(|offset| unsafe { one.add(offset).read_volatile() != other.add(offset).read() }).into()
}

/// As for [`memset`].
#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: *const u8) -> usize {
    // SAFETY: the caller vouches that the text ends with a zero.
    (0..).take_while(|offset| unsafe { text.add(*offset).read_volatile() } != 0).count()
}
