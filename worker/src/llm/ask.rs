//! A task's calls: replayed from its shelf where they have a reply, else made, and shelved within a second.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use tokio::{runtime::Handle, task::JoinSet};
use twinset_common::{
    Failure, OnReply, Store,
    llm::{Call, LlmHints},
};

use super::client::Client;

const SHELVE_AFTER: Duration = Duration::from_millis(800);
const LOOK_UP_EVERY: Duration = Duration::from_millis(100);

pub struct Asker<'a> {
    pub hints: &'a LlmHints,
    pub store: &'a Store,
    pub runtime: &'a Handle,
    /// Is called only if a reply is missing, so that replaying starts no server.
    pub connect: &'a mut dyn FnMut() -> Result<Arc<Client>, Failure>,
    pub progress: &'a dyn Fn(f32) -> Result<(), Failure>,
    pub shelved: &'a dyn Fn(),
}

impl Asker<'_> {
    pub fn ask(self, calls: Vec<Call>, on_reply: OnReply) -> Result<(), Failure> {
        let (mut shelf, total, mut due) = (self.store.shelf(self.hints.shelf)?, calls.len(), VecDeque::from(calls));
        let (mut under_way, (sender, replies), mut open) = (JoinSet::new(), mpsc::channel(), 0);
        let (mut fresh, mut oldest, mut client) = (BTreeMap::new(), None, None);
        let mut converse = || loop {
            while let Some(call) = due.pop_front() {
                let key = call.key();
                if let Some(reply) = shelf.replies.get(&key) {
                    due.extend(on_reply(call.tag, reply));
                    continue;
                }
                let client: Arc<Client> =
                    client.take().map_or_else(&mut *self.connect, Ok).map(|found| client.insert(found).clone())?;
                let (mode, sender) = (self.hints.mode.clone(), sender.clone());
                under_way.spawn_on(
                    async move { sender.send((call.tag, key, client.call(&mode, call.request).await)).ok() },
                    self.runtime,
                );
                open += 1;
            }
            if open == 0 {
                return Ok(());
            }
            if let Ok((tag, key, reply)) = replies.recv_timeout(LOOK_UP_EVERY) {
                let reply = reply?;
                due.extend(on_reply(tag, &reply));
                // A refusal costs nothing, and a server with more room would not repeat it.
                fresh.extend((reply.status == 200).then_some((key, reply)));
                oldest.get_or_insert_with(Instant::now);
                open -= 1;
            }
            if oldest.take_if(|oldest| oldest.elapsed() > SHELVE_AFTER).is_some() {
                self.store.add_replies(&mut shelf, std::mem::take(&mut fresh))?;
                (self.shelved)();
            }
            (self.progress)(1.0 - (open + due.len()) as f32 / total as f32)?;
        };
        let result: Result<(), Failure> = converse();
        // Whatever ends the task, what has been paid for is kept.
        drop(under_way);
        fresh.extend(
            replies
                .try_iter()
                .filter_map(|(_, key, reply)| Some((key, reply.ok().filter(|reply| reply.status == 200)?))),
        );
        if !fresh.is_empty() {
            self.store.add_replies(&mut shelf, fresh)?;
        }
        result?;
        Ok(self.store.bind_shelf(shelf)?)
    }
}
