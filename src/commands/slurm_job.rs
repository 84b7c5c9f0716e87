//! The coordinator as a Slurm job: it queues its successor, sees each order through, and leaves no job behind.

use std::{collections::HashMap, thread::JoinHandle, time::Duration};

use anyhow::{Result, bail};
use twinset_common::{Outcome, Store, StudyId, Submission};
use twinset_coordinator::slurm::{Chain, Error, Foreman, Order, START_LIMIT, Slurm};

use super::{
    coordinator::{LOOK_AGAIN, Post},
    slurm::check_means,
    start::finish,
};
use crate::{
    output::Destination,
    session::{self, Role, Session},
    site::Site,
    stop::Interrupted,
};

pub fn serve(chain: Chain, mut post: Post, site: &Site) -> Result<()> {
    let (slurm, own_job) = (Slurm(site.runtime.clone()), std::env::var("SLURM_JOB_ID").ok());
    let fruitless = chain.fruitless_starts();
    if fruitless >= START_LIMIT {
        let (store, logs) = (site.existing_store()?, chain.folder.display());
        let cause = format!("{START_LIMIT} coordinator jobs in a row made no progress; their logs are in {logs}");
        for (id, _) in Order::open(&store)? {
            store.cancel(id, Some(&cause))?;
            Order::close(&store, id)?;
        }
        chain.wind_up(&store, &slurm, own_job.as_deref(), vec![cause.clone()])?;
        bail!(cause);
    }
    // From here on this job may die at any moment. The foreman tries again if this fails.
    let extended = slurm.jobs(&chain.name).and_then(|jobs| chain.extend(&slurm, &jobs));
    warn(chain.set_fruitless_starts(fruitless + 1).and(extended));

    let store = site.awaited_store(Site::existing_store, Duration::MAX)?;
    let (mut foreman, patient) = (Foreman::new(store.clone(), slurm.clone(), chain.clone()), site.patient(&store));
    let (mut clerks, mut endings) = (HashMap::<StudyId, JoinHandle<Option<String>>>::new(), Vec::new());
    loop {
        for (id, clerk) in clerks.extract_if(|_, clerk| clerk.is_finished()) {
            // A clerk that panicked would do so again.
            if let Some(ending) = clerk.join().unwrap_or(Some("a bug in Twinset; see the log".into())) {
                tracing::info!(study = %id, "{ending}");
                endings.push(format!("{id}: {ending}"));
                Order::close(&patient, id)?;
                warn(foreman.note_progress());
            }
        }
        let orders = patient.slurm_orders::<Order>().map_err(|_| Interrupted)?;
        for (id, order) in orders.iter().filter(|(_, order)| !order.closed).cloned() {
            let (store, site) = (store.clone(), site.clone());
            clerks.entry(id).or_insert_with(|| std::thread::spawn(move || see_through(id, order, store, &site)));
        }
        let coordinator = post.hold(&store, site)?;
        let is_needed = orders.iter().any(|(_, order)| !order.closed)
            || coordinator.is_some_and(|coordinator| Foreman::has_lodgers(coordinator, &orders));
        if is_needed {
            warn(foreman.step(coordinator, &orders));
        } else if warn(chain.wind_up(&store, &slurm, own_job.as_deref(), endings.clone())) == Some(true) {
            return Ok(());
        } else {
            site.pause(LOOK_AGAIN * 10)?;
        }
        site.pause(LOOK_AGAIN)?;
    }
}

fn warn<T>(result: Result<T, Error>) -> Option<T> {
    result.inspect_err(|error| tracing::warn!("{error}")).ok()
}

/// Says how the order ended, or nothing if this job is stopping and leaves it to the next.
fn see_through(id: StudyId, order: Order, store: Store, site: &Site) -> Option<String> {
    let session = Session::on(store, site, Role::Guest);
    let (store, destination) = (session.store.clone(), Destination::of(&order.request));
    let deliver = || {
        let Submission { study, brief, time } = store.submission(id)?;
        if store.outcome(id)?.is_none() {
            let request = order.request.clone();
            let take_in = move |store: &Store| session::submit(store, id, &study, &request, time);
            if brief.is_null()
                && let Err(error) = session.work(take_in).and_then(|submission| check_means(&order, &submission))
            {
                if !site.stop.is_set() {
                    store.end(id, &Outcome::failed(&error))?;
                }
                return Err(error);
            }
            store.enqueue(id)?;
        }
        finish(session, id, &destination).map(|()| format!("its results are in {destination}"))
    };
    match deliver() {
        Err(_) if site.stop.is_set() => None,
        ending => Some(ending.unwrap_or_else(|error| format!("{error:#}"))),
    }
}
