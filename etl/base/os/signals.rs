//! Turns signals into requests to stop or to reload, for a process under the supervisor.

use std::rc::Rc;

use futures_util::StreamExt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::base::os;

pub struct Signals {
    pub stop: CancellationToken,
    pub reload: Rc<Notify>,
}

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        let mut signals = signal_hook_tokio::Signals::new([SIGTERM, SIGINT, SIGQUIT, SIGHUP])?;
        // The supervisor starts this process with signals blocked, so one that came early is delivered now.
        os::unblock_signals();
        let stop = CancellationToken::new();
        let reload = Rc::new(Notify::new());
        let requests = Self { stop: stop.clone(), reload: reload.clone() };
        tokio::task::spawn_local(async move {
            while let Some(signal) = signals.next().await {
                if signal == SIGHUP {
                    reload.notify_one();
                } else if !stop.is_cancelled() {
                    tracing::info!(
                        "stopping, on {}",
                        signal_hook::low_level::signal_name(signal).unwrap_or("a signal")
                    );
                    stop.cancel();
                }
            }
        });
        Ok(requests)
    }
}
