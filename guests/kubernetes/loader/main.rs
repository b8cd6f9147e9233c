//! Joins the files `0`, `1` and so on of the working folder in memory, and runs the result with its own arguments.
//!
//! The agent is too large for one ConfigMap, and a pod's image may have no tool to join its parts, or none to be trusted
//! with the agent's capabilities. `build.rs` compiles this into about a kilobyte that needs no library.
#![no_std]
#![no_main]

use core::arch::{asm, global_asm};

/// A system call's numbers on x86-64 and on AArch64.
struct Call(usize, usize);

const WRITE: Call = Call(1, 64);
const SENDFILE: Call = Call(40, 71);
const EXIT: Call = Call(60, 93);
const OPENAT: Call = Call(257, 56);
const MEMFD_CREATE: Call = Call(319, 279);
const EXECVEAT: Call = Call(322, 281);

const AT_FDCWD: usize = -100_isize as usize;
const AT_EMPTY_PATH: usize = 0x1000;
const MFD_CLOEXEC: usize = 1;
const O_CLOEXEC: usize = 0x80000;

#[cfg(target_arch = "x86_64")]
global_asm!(".globl _start", "_start: mov rdi, rsp", "call {}", sym main);
#[cfg(target_arch = "aarch64")]
global_asm!(".globl _start", "_start: mov x0, sp", "bl {}", sym main);

/// The stack starts with the number of arguments. The arguments and the environment follow, each ended by a null.
unsafe extern "C" fn main(stack: *const usize) -> ! {
    // SAFETY: each pointer is to a C string that outlives its call, or to one of those two lists.
    unsafe {
        let program = call(MEMFD_CREATE, [c"davit-agent".as_ptr() as usize, MFD_CLOEXEC, 0, 0, 0]) as usize;
        for digit in b'0'..=b'9' {
            let name = [digit, 0];
            let part = call(OPENAT, [AT_FDCWD, name.as_ptr() as usize, O_CLOEXEC, 0, 0]);
            while part >= 0 && call(SENDFILE, [program, part as usize, 0, 1 << 20, 0]) > 0 {}
        }
        let (arguments, environment) = (stack.add(1) as usize, stack.add(*stack + 2) as usize);
        call(EXECVEAT, [program, c"".as_ptr() as usize, arguments, environment, AT_EMPTY_PATH]);
    }
    fail()
}

fn fail() -> ! {
    let message = "this node cannot run davit-agent from memory; set the provider's `agent-image`\n";
    loop {
        // SAFETY: the pointer and the length are a string's.
        unsafe {
            call(WRITE, [2, message.as_ptr() as usize, message.len(), 0, 0]);
            call(EXIT, [1, 0, 0, 0, 0]);
        }
    }
}

/// # Safety
/// Each argument that the call takes for a pointer must be valid for what the call does with it.
unsafe fn call(Call(x86_64, aarch64): Call, [a, b, c, d, e]: [usize; 5]) -> isize {
    let number = if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 };
    let result;
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, lateout("rcx") _, lateout("r11") _);
    }
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e);
    }
    result
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    fail()
}
