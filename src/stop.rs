//! Being told to stop.

use anyhow::Result;
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
    sync::watch,
};

#[derive(Debug)]
pub struct Interrupted;

impl std::error::Error for Interrupted {}

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Stopped. The work so far is kept, and the same command goes on from here.")
    }
}

/// A flag that is set once, and that any thread can look at or wait for.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    /// Set by Ctrl-C, by TERM, or by the USR1 or USR2 that a batch system sends ahead of a time limit. From this
    /// call on, they no longer end the process by themselves.
    pub fn on_signals(runtime: &Handle) -> Result<Self> {
        let (stop, _inside) = (Self::default(), runtime.enter());
        for kind in [SignalKind::interrupt, SignalKind::terminate, SignalKind::user_defined1, SignalKind::user_defined2]
        {
            let mut signal = signal(kind())?;
            stop.set_after(async move { signal.recv().await }, runtime);
        }
        Ok(stop)
    }

    pub fn set_after(&self, event: impl Future + Send + 'static, runtime: &Handle) {
        let stop = self.clone();
        runtime.spawn(async move {
            event.await;
            stop.set();
        });
    }

    pub fn set(&self) {
        self.0.send_replace(true);
    }

    pub fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(&self) {
        self.0.subscribe().wait_for(|set| *set).await.ok();
    }
}
