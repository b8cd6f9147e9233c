//! The threads that do the work.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

/// A thread that has loaded a component holds on to several MiB of freed memory until it ends.
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(100);

pub fn start() -> std::io::Result<Runtime> {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_lookups();
    let mut builder = Builder::new_multi_thread();
    #[cfg(target_os = "linux")]
    builder.on_thread_start(wait_for_turns);
    builder.thread_keep_alive(IDLE_THREAD_LIFE).enable_all().build()
}

/// On a busy machine, a thread that does not interrupt others for each packet handles several at once, for less CPU
/// time. Its share of the CPU stays the same, and on an idle core it runs at once. An operator's own policy is kept.
#[cfg(target_os = "linux")]
fn wait_for_turns() {
    // SAFETY: both calls concern this thread alone, `sched_param` is plain integers, and it outlives the call.
    #[expect(unsafe_code)]
    unsafe {
        if libc::sched_getscheduler(0) == libc::SCHED_OTHER {
            // A refusal only loses the saving.
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
        }
    }
}

/// A static glibc would load the name service modules in `nsswitch.conf`, which belong to another glibc and can crash it.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[expect(unsafe_code)]
fn use_built_in_lookups() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both texts end with a zero, and no other thread runs yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
