//! CPU time. A guest is made to yield every tick; between two turns it is charged, paced and, if need be, ended.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::task::{Poll, ready};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::time::{Instant, Sleep};
use wasmtime::Engine;

use super::pacer::Pacer;
use crate::config::Limits;
use crate::fault::Fault;

/// Each tick costs a waking, and most calls are over well within one.
const TICK: Duration = Duration::from_millis(5);
/// While some guest computes at length, its turns are kept short for the others' sake.
const QUICK_TICK: Duration = Duration::from_micros(500);
const QUICK_TICKS: u32 = 500;
/// A call that has used less than this is never made to wait.
const UNPACED: Duration = Duration::from_millis(10);
/// A longer turn means that the whole process was stopped.
const LONGEST_TURN: Duration = Duration::from_millis(250);
/// What a guest earns by moving data, so that a stream is not ended for being long.
const CREDIT_PER_MESSAGE: Duration = Duration::from_micros(500);
const CREDIT_PER_BYTE: Duration = Duration::from_nanos(200);
/// What a request counts for in pacing, since most of its work is done outside the call.
const REQUEST_WEIGHT: Duration = Duration::from_millis(1);
const MAX_SAVINGS: Duration = Duration::from_millis(200);
/// A guest also earns one part in this many of the time that it spends blocked.
const IDLE_SHARE: u32 = 20;

#[derive(Default)]
struct Activity {
    calls_begun: AtomicU64,
    running: AtomicUsize,
    ran: AtomicBool,
    hurried: AtomicBool,
    ended: AtomicBool,
}

/// Advances the engines' epochs, but only while guests run.
pub(crate) struct Ticker {
    activity: Arc<Activity>,
    thread: Thread,
}

impl Ticker {
    pub fn start(engines: Vec<Engine>) -> std::io::Result<Self> {
        let activity = Arc::new(Activity::default());
        let seen = activity.clone();
        let ticking = thread::Builder::new().name("epochs".into()).spawn(move || {
            let mut quick_ticks = 0_u32;
            while !seen.ended.load(SeqCst) {
                if seen.ran.swap(false, SeqCst) || seen.running.load(SeqCst) > 0 {
                    let is_hurried = seen.hurried.swap(false, SeqCst);
                    quick_ticks = if is_hurried { QUICK_TICKS } else { quick_ticks.saturating_sub(1) };
                    thread::sleep(if quick_ticks > 0 { QUICK_TICK } else { TICK });
                    for engine in &engines {
                        engine.increment_epoch();
                    }
                } else {
                    thread::park();
                }
            }
        })?;
        Ok(Self { activity, thread: ticking.thread().clone() })
    }

    fn during<T>(&self, turn: impl FnOnce() -> T) -> T {
        self.activity.running.fetch_add(1, SeqCst);
        if !self.activity.ran.swap(true, SeqCst) {
            self.thread.unpark();
        }
        let result = turn();
        self.activity.running.fetch_sub(1, SeqCst);
        result
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.activity.ended.store(true, SeqCst);
        self.thread.unpark();
    }
}

#[derive(Default)]
struct Account {
    total: Duration,
    debt: Duration,
    credit: Duration,
    requests: u32,
}

/// What one call's CPU time is held to.
pub(crate) struct CpuLimits<'a> {
    pub limits: &'a Limits,
    pub ticker: &'a Ticker,
    /// The node's.
    pub pacer: &'a Pacer,
    pub is_stream: bool,
}

/// One call's CPU time, that of the imports it calls included.
#[derive(Default)]
pub(crate) struct CpuMeter(Mutex<Account>);

impl CpuMeter {
    pub fn total(&self) -> Duration {
        self.0.lock().total
    }

    pub fn moved(&self, bytes: usize) {
        self.0.lock().credit += CREDIT_PER_MESSAGE + CREDIT_PER_BYTE * u32::try_from(bytes).unwrap_or(u32::MAX);
    }

    pub fn requested(&self) {
        self.0.lock().requests += 1;
    }

    pub fn idled(&self, time: Duration) {
        self.0.lock().credit += time / IDLE_SHARE;
    }

    /// Returns the debt, and the weight of the turn's requests.
    fn charge(&self, turn: Duration) -> (Duration, Duration) {
        let mut account = self.0.lock();
        account.total += turn;
        let owed = account.debt + turn;
        account.debt = owed.saturating_sub(account.credit);
        account.credit = account.credit.saturating_sub(owed).min(MAX_SAVINGS);
        (account.debt, REQUEST_WEIGHT * std::mem::take(&mut account.requests))
    }

    pub async fn run<F: Future + Unpin>(&self, cpu_limits: CpuLimits<'_>, mut work: F) -> Result<F::Output, Fault> {
        let CpuLimits { limits, ticker, pacer, is_stream } = cpu_limits;
        let (allowed_ms, percent) = (limits.cpu_ms.get(), limits.cpu_percent.get());
        let mut pause: Option<Pin<Box<Sleep>>> = None;
        let mut load = Duration::ZERO;
        let all_calls = &ticker.activity.calls_begun;
        pacer.begin_call(all_calls);
        std::future::poll_fn(|context| {
            if let Some(sleep) = &mut pause {
                ready!(sleep.as_mut().poll(context));
                pause = None;
            }
            let (began, before) = (Instant::now(), thread_time());
            let progress = ticker.during(|| Pin::new(&mut work).poll(context));
            let turn = thread_time().saturating_sub(before);
            let (debt, requests) = self.charge(turn);
            if progress.is_pending() && debt > Duration::from_millis(allowed_ms.into()) {
                return Poll::Ready(Err(Fault::Cpu(allowed_ms)));
            }
            load += turn + requests;
            // Moving data excuses a stream, whose reader sets its pace, but not a call that floods its backend.
            let is_heavy = (if is_stream { debt } else { load }) > UNPACED;
            // `work` has arranged its own waking, and the pause is looked at then.
            if progress.is_pending() && is_heavy {
                let is_computing = turn > QUICK_TICK / 2;
                ticker.activity.hurried.fetch_or(is_computing, SeqCst);
                // On a busy machine a turn holds its thread for longer than it computes, and that is what others feel.
                let held = began.elapsed().min(LONGEST_TURN);
                let weight = if is_computing && self.total() > UNPACED { pacer.weight(all_calls) } else { 1 };
                let until = pacer.book(began, held + held.min(TICK) * (weight - 1) + requests, percent);
                pause = (until > Instant::now()).then(|| Box::pin(tokio::time::sleep_until(until)));
            }
            progress.map(Ok)
        })
        .await
    }
}

/// Unlike the wall clock, this charges a guest nothing for a busy machine or a stopped process.
fn thread_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
