//! Being told to stop.

use std::task::Poll;

use anyhow::Result;
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
};

#[derive(Debug)]
pub struct Interrupted;

impl std::error::Error for Interrupted {}

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Stopped. The work so far is kept, and the same command goes on from here.")
    }
}

/// Resolves on Ctrl-C, on TERM, or on the USR1 or USR2 that a batch system sends ahead of a time
/// limit. From this call on, they no longer end the process by themselves.
pub fn stop_signal(runtime: &Runtime) -> Result<impl Future<Output = ()> + use<>> {
    let _inside = runtime.enter();
    let kinds =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::user_defined1(), SignalKind::user_defined2()];
    let mut signals = kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>()?;
    Ok(std::future::poll_fn(move |context| {
        if signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready()) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }))
}
