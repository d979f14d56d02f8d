//! Runs a reader that borrows its archive on a thread of its own, and takes what it finds.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

pub struct ReaderThread<T, E> {
    items: Receiver<T>,
    thread: Option<JoinHandle<Result<(), E>>>,
}

impl<T: Send + 'static, E: Send + 'static> ReaderThread<T, E> {
    /// `produce` gets a function that hands over an item, and says whether more are wanted.
    pub fn start(produce: impl FnOnce(&dyn Fn(T) -> bool) -> Result<(), E> + Send + 'static) -> Self {
        let (sender, items) = sync_channel(1);
        Self { items, thread: Some(std::thread::spawn(move || produce(&|item| sender.send(item).is_ok()))) }
    }

    /// `None` only once the producer has ended well.
    pub fn next(&mut self) -> Result<Option<T>, E> {
        if let Ok(item) = self.items.recv() {
            return Ok(Some(item));
        }
        let ended = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| None)
    }
}
