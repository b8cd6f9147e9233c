//! What SIGTERM does.
#![allow(unsafe_code, reason = "the standard library has no signal handlers")]

/// A container's first process ignores each signal that it does not handle.
pub fn exit_when_terminated() {
    extern "C" fn exit(_: libc::c_int) {
        // SAFETY: a signal handler may call this.
        unsafe { libc::_exit(0) }
    }
    // SAFETY: the handler has the type that `signal` expects.
    unsafe { libc::signal(libc::SIGTERM, exit as extern "C" fn(libc::c_int) as libc::sighandler_t) };
}

pub fn ignore_termination() {
    // SAFETY: this installs no handler.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
}
