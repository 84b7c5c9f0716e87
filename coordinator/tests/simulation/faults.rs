//! What goes wrong.

use rand::{RngExt, seq::IteratorRandom};
use twinset_common::{Digest, Failure};
use twinset_coordinator::scheduler::{Event, Scheduler, WorkerId};

use crate::world::World;

impl World {
    /// False if the chosen fault had nothing to strike.
    pub fn inject_fault(&mut self) -> bool {
        let at = self.rng.random_range(0..self.workers.len());
        let worker = &mut self.workers[at];
        let job = worker.running.keys().copied().choose(&mut self.rng);
        match (self.rng.random_range(0..40), job, &mut worker.link) {
            (0, ..) => self.restart_coordinator(),
            (1..=6, ..) => self.kill(at),
            (7..=11, _, Some(_)) => self.hang_up(at),
            (12..=17, _, Some(link)) => link.cut_until = self.now + self.rng.random_range(1..70),
            (18..=21, _, Some(link)) => {
                link.up.push_back(Event::Draining { worker: link.id });
                worker.draining = true;
            }
            // An attempt that was given up for lost reports its commit after all.
            (22..=25, ..) => match self.committed.iter().copied().choose(&mut self.rng) {
                Some(job) => self.handle(Event::Committed { worker: WorkerId(0), job }),
                None => return false,
            },
            (26, Some(job), _) => worker.running.entry(job).or_default().hung = true,
            (27..=31, Some(job), _) => self.end(at, job, Err(Failure::Transient("flaky".into()))),
            (32..=36, Some(job), _) => self.end(at, job, Err(Failure::StoreAway("away".into()))),
            (37.., Some(job), _) => self.end(at, job, Err(Failure::Damaged(Digest::of("input")))),
            _ => return false,
        }
        true
    }

    /// Only the store survives: its manifests and its counted failures.
    fn restart_coordinator(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.link = None);
        self.studies.iter_mut().for_each(|study| study.failed.clear());
        (self.scheduler, self.ledger) = (Scheduler::default(), self.committed.clone());
        self.news.clear();
        self.audit.restart();
    }
}
