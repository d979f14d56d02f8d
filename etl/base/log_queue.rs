//! Hands log lines to a thread that writes them, so that a console or file that is stuck holds up only that thread.
//!
//! A destination that is slow loses nothing, as whoever logs in bulk waits for it. One that has taken
//! nothing for a while loses lines, and a later line counts them. The descriptor is never made
//! non-blocking, because other programs share a console.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};

/// Beyond this, a step's output waits for a slow destination, and a stuck one loses lines.
const BACKED_UP_BYTES: usize = 128 << 10;
/// Beyond this, any caller waits for a slow destination.
const FULL_BYTES: usize = 4 << 20;
/// A destination is stuck once a write has lasted this long.
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// The same for a flush, which has to fit between `stop_grace` and Docker's SIGKILL.
const FLUSH_STUCK_AFTER: Duration = Duration::from_secs(2);
/// A pipe never mixes a write of this size with another process's.
const WRITE_BYTES: usize = nix::libc::PIPE_BUF;

/// Once it is dropped, its thread writes what is left and ends.
pub struct LogQueue(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    /// Makes the line that says how many were dropped.
    gap_line: fn(u64) -> String,
}

#[derive(Default)]
struct State {
    /// Whole lines, joined into pieces that are each one write.
    pieces: VecDeque<String>,
    bytes: usize,
    /// Lines dropped since the last that was queued.
    dropped: u64,
    writing_since: Option<Instant>,
    is_closed: bool,
}

impl LogQueue {
    /// Starts the thread, which calls `write` with one or more whole lines at a time.
    pub fn start(write: impl FnMut(&str) + Send + 'static, gap_line: fn(u64) -> String) -> std::io::Result<Self> {
        let shared = Arc::new(Shared { state: Mutex::default(), changed: Condvar::new(), gap_line });
        let writer = shared.clone();
        // The thread inherits this mask. Without it, it could take a signal that the supervisor waits for.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let spawned = std::thread::Builder::new().name("log".into()).spawn(move || writer.write_until_closed(write));
        mask.thread_set_mask()?;
        spawned.map(|_| Self(shared))
    }

    pub fn push(&self, line: &str) {
        let mut state = self.0.wait_while(STUCK_AFTER, |state| state.bytes > FULL_BYTES);
        if state.bytes > BACKED_UP_BYTES && state.is_stuck_for(STUCK_AFTER) {
            state.dropped += 1;
            return;
        }
        if state.pieces.is_empty() {
            self.0.changed.notify_all();
        }

        state.append(line);
    }

    /// Whether the destination is behind, and still taking lines.
    pub fn is_backed_up(&self) -> bool {
        let state = self.0.lock();
        state.bytes > BACKED_UP_BYTES && !state.is_stuck_for(STUCK_AFTER)
    }

    /// Waits until every line is written, or the destination is stuck.
    pub fn flush(&self) {
        drop(self.0.wait_while(FLUSH_STUCK_AFTER, |state| state.bytes > 0));
    }
}

impl Drop for LogQueue {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits while `condition` holds, unless one write lasts longer than `patience`.
    fn wait_while(&self, patience: Duration, condition: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        while condition(&state) && !state.is_stuck_for(patience) {
            state = self.changed.wait_timeout(state, patience / 20).unwrap_or_else(PoisonError::into_inner).0;
        }
        state
    }

    fn write_until_closed(&self, mut write: impl FnMut(&str)) {
        let mut state = self.lock();
        loop {
            if let Some(piece) = state.pieces.pop_front() {
                state.writing_since = Some(Instant::now());
                drop(state);
                write(&piece);
                state = self.lock();
                state.writing_since = None;
                state.bytes -= piece.len();
                state.count_gap(self.gap_line);
                self.changed.notify_all();
            } else if state.is_closed {
                return;
            } else {
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}

impl State {
    fn is_stuck_for(&self, length: Duration) -> bool {
        self.writing_since.is_some_and(|since| since.elapsed() > length)
    }

    fn append(&mut self, line: &str) {
        self.bytes += line.len();
        match self.pieces.back_mut() {
            Some(piece) if piece.len() + line.len() <= WRITE_BYTES => piece.push_str(line),
            _ => self.pieces.push_back(line.to_owned()),
        }
    }

    /// If lines were dropped, queues the line that says so in their place.
    fn count_gap(&mut self, gap_line: fn(u64) -> String) {
        if self.dropped > 0 {
            let line = gap_line(std::mem::take(&mut self.dropped));
            self.append(&line);
        }
    }
}
