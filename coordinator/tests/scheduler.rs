//! The scheduler, event by event. Each step states every effect that it expects, so a stray one fails.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use twinset_common::{
    Digest, Failure, Job, Resource, StudyId, Task,
    llm::{LlmHints, Server, Service, Vllm},
};
use twinset_coordinator::scheduler::{Event::*, *};

fn task(name: &str) -> Task {
    Task::new(name, 1, json!(null))
}

fn job(name: &str) -> Job {
    Job { key: task(name).key(), generation: 0 }
}

#[derive(Default)]
struct Rig {
    scheduler: Scheduler,
    now: Duration,
}

impl Rig {
    /// Effects are written as `lease a 1`: what, which task, and the worker or the count.
    #[track_caller]
    fn step(&mut self, event: Event, expected: &[&str]) {
        let name = |wanted: Job| ["a", "b", "c", "d"].into_iter().find(|name| job(name) == wanted).unwrap();
        let shown = self.scheduler.handle(event, self.now).into_iter().map(|effect| match effect {
            Effect::Lease { worker, job, .. } => format!("lease {} {}", name(job), worker.0),
            Effect::Revoke { worker, job } => format!("revoke {} {}", name(job), worker.0),
            Effect::Disconnect { worker } => format!("disconnect {}", worker.0),
            Effect::Count { job, number, .. } => format!("count {} {number}", name(job)),
            Effect::GiveUp { job, .. } => format!("give up {}", name(job)),
            Effect::Repair { job, .. } => format!("repair {}", name(job)),
        });
        assert_eq!(shown.collect::<Vec<_>>(), expected);
    }

    /// Lets time pass while these workers keep up their heartbeats.
    #[track_caller]
    fn wait(&mut self, time: Duration, alive: &[u64], expected: &[&str]) {
        for worker in alive {
            let heartbeat = Heartbeat { worker: WorkerId(*worker), leases: Vec::new() };
            assert_eq!(self.scheduler.handle(heartbeat, self.now + time).len(), 0);
        }
        self.now += time;
        self.step(Tick, expected);
    }
}

fn want_tasks(study: u128, tasks: impl IntoIterator<Item = Task>) -> Event {
    let runnable = |task: Task| Runnable { job: job(&task.kind), task: Arc::new(task), failures: 0 };
    Wanted { study: StudyId(uuid::Uuid::from_u128(study)), tasks: tasks.into_iter().map(runnable).collect() }
}

fn want(study: u128, names: &[&str]) -> Event {
    want_tasks(study, names.iter().map(|name| task(name)))
}

fn join(worker: u64, slots: usize, running: &[&str]) -> Event {
    Joined {
        worker: WorkerId(worker),
        means: Means { slots, has_gpu: false, serves_llm: false },
        running: running.iter().map(|name| job(name)).collect(),
    }
}

fn commit(worker: u64, name: &str) -> Event {
    Committed { worker: WorkerId(worker), job: job(name) }
}

fn fail(worker: u64, name: &str, failure: Failure) -> Event {
    Failed { worker: WorkerId(worker), job: job(name), failure }
}

fn lose(worker: u64) -> Event {
    Lost { worker: WorkerId(worker) }
}

fn transient() -> Failure {
    Failure::Transient("flaky".into())
}

const SECOND: Duration = Duration::from_secs(1);

/// Worker 1, with one slot, holds the lease on `a`.
fn leased() -> Rig {
    let mut rig = Rig::default();
    rig.step(join(1, 1, &[]), &[]);
    rig.step(want(1, &["a"]), &["lease a 1"]);
    rig
}

#[test]
fn the_longest_path_goes_first_and_a_warm_model_before_that() {
    let (mut rig, model) = (Rig::default(), Digest::of("model"));
    rig.step(
        want_tasks(
            1,
            [task("a"), task("b").near(model), task("c").followed_by(1), task("d").followed_by(2).near(model)],
        ),
        &[],
    );
    rig.step(join(1, 4, &[]), &["lease d 1", "lease b 1", "lease c 1", "lease a 1"]);
}

#[test]
fn studies_take_turns() {
    let mut rig = Rig::default();
    rig.step(want(1, &["a", "b", "c"]), &[]);
    rig.step(want(2, &["d"]), &[]);
    rig.step(join(1, 3, &[]), &["lease a 1", "lease d 1", "lease b 1"]);
}

#[test]
fn a_gpu_task_waits_for_a_gpu() {
    let mut rig = Rig::default();
    rig.step(want_tasks(1, [task("a").on(Resource::Gpu)]), &[]);
    rig.step(join(1, 1, &[]), &[]);
    rig.step(
        Joined {
            worker: WorkerId(2),
            means: Means { slots: 1, has_gpu: true, serves_llm: false },
            running: Vec::new(),
        },
        &["lease a 2"],
    );
}

#[test]
fn a_shared_task_runs_once_and_until_its_last_study_leaves() {
    let mut rig = leased();
    rig.step(join(2, 1, &[]), &[]);
    rig.step(want(2, &["a"]), &[]);
    rig.step(want(1, &[]), &[]);
    rig.step(want(2, &[]), &["revoke a 1"]);
}

#[test]
fn a_plan_made_before_a_commit_does_not_restart_the_task() {
    let mut rig = leased();
    rig.step(commit(1, "a"), &[]);
    rig.step(want(1, &["a", "b"]), &["lease b 1"]);
}

#[test]
fn a_silent_worker_loses_its_lease_and_its_late_commit_still_wins() {
    let mut rig = leased();
    rig.step(join(2, 1, &[]), &[]);
    rig.wait(SILENCE_LIMIT, &[2], &[]);
    rig.wait(SECOND, &[2], &["disconnect 1", "lease a 2"]);
    rig.step(fail(1, "a", Failure::permanent("late")), &[]);
    rig.step(commit(1, "a"), &["revoke a 2"]);
    rig.step(fail(2, "a", Failure::Released), &[]);
}

#[test]
fn heartbeats_without_progress_do_not_keep_a_lease() {
    let mut rig = leased();
    rig.step(join(2, 1, &[]), &[]);
    rig.wait(STALL_LIMIT, &[1, 2], &[]);
    rig.step(Heartbeat { worker: WorkerId(1), leases: vec![(job("a"), Progress { ticks: 1, checkpoints: 0 })] }, &[]);
    rig.wait(STALL_LIMIT, &[1, 2], &[]);
    rig.wait(SECOND, &[1, 2], &["revoke a 1", "count a 1"]);
    rig.wait(SECOND, &[1, 2], &["lease a 2"]);
}

#[test]
fn a_new_coordinator_adopts_running_work_whichever_it_hears_first() {
    let mut rig = Rig::default();
    rig.step(join(1, 2, &["a"]), &[]);
    rig.step(want(1, &["a", "b", "c", "d"]), &["lease b 1"]);
    rig.step(join(2, 2, &["c"]), &["lease d 2"]);
    rig.step(commit(2, "d"), &[]);
    rig.step(lose(1), &["lease a 2"]);
}

#[test]
fn transient_failures_back_off_and_end() {
    let mut rig = leased();
    for number in 1..FAILURE_LIMIT {
        rig.step(fail(1, "a", transient()), &[&format!("count a {number}")]);
        rig.wait(SECOND * 2u32.pow(number - 1) - SECOND / 2, &[1], &[]);
        rig.wait(SECOND / 2, &[1], &["lease a 1"]);
    }
    rig.step(fail(1, "a", transient()), &[&format!("count a {FAILURE_LIMIT}"), "give up a"]);
}

#[test]
fn free_failures_are_never_counted() {
    let mut rig = leased();
    for _ in 0..3 * FAILURE_LIMIT {
        rig.step(fail(1, "a", Failure::Released), &["lease a 1"]);
        rig.step(fail(1, "a", Failure::StoreAway("away".into())), &[]);
        rig.wait(SECOND, &[1], &["lease a 1"]);
        rig.step(fail(1, "a", Failure::Damaged(Digest::of("input"))), &["repair a"]);
        rig.wait(SECOND, &[1], &["lease a 1"]);
    }
}

#[test]
fn a_permanent_failure_is_final_for_its_study_alone() {
    let mut rig = leased();
    rig.step(fail(1, "a", Failure::permanent("bad input")), &["give up a"]);
    rig.step(want(1, &["a"]), &[]);
    rig.step(want(2, &["a"]), &["lease a 1"]);
}

#[test]
fn a_task_that_kills_workers_is_isolated_and_fails_alone() {
    let mut rig = Rig::default();
    rig.step(want(1, &["a", "b"]), &[]);
    for worker in 0..u64::from(DEATH_LIMIT) {
        let both = [format!("lease a {worker}"), format!("lease b {worker}")];
        let leases = if worker < DEATHS_BEFORE_ALONE.into() { &both[..] } else { &both[..1] };
        rig.step(join(worker, 2, &[]), &leases.iter().map(String::as_str).collect::<Vec<_>>());
        rig.step(lose(worker), if worker + 1 == u64::from(DEATH_LIMIT) { &["give up a"] } else { &[] });
    }
    rig.step(join(9, 2, &[]), &["lease b 9"]);
}

#[test]
fn preemptions_and_deaths_between_checkpoints_do_not_condemn_a_task() {
    let mut rig = Rig::default();
    rig.step(want(1, &["a"]), &[]);
    for id in 0..4 * u64::from(DEATH_LIMIT) {
        let (worker, saved) = (WorkerId(id), Progress { ticks: 1, checkpoints: 1 });
        rig.step(join(id, 1, &[]), &[&format!("lease a {id}")]);
        rig.step(
            if id < 10 { Draining { worker } } else { Heartbeat { worker, leases: vec![(job("a"), saved)] } },
            &[],
        );
        rig.step(lose(id), &[]);
    }
}

#[test]
fn a_draining_worker_gets_nothing_new() {
    let mut rig = leased();
    rig.step(Draining { worker: WorkerId(1) }, &[]);
    rig.step(fail(1, "a", Failure::Released), &[]);
    rig.step(join(2, 1, &[]), &["lease a 2"]);
}

#[test]
fn a_worker_that_fails_unrelated_tasks_is_set_aside() {
    let mut rig = leased();
    rig.step(want(1, &["a", "b", "c", "d"]), &[]);
    rig.step(fail(1, "a", transient()), &["count a 1", "lease b 1"]);
    rig.step(fail(1, "b", transient()), &["count b 1", "lease c 1"]);
    rig.step(fail(1, "c", transient()), &["count c 1"]);
    rig.wait(SET_ASIDE - SECOND, &[1], &[]);
    rig.now += SECOND;
    rig.step(Heartbeat { worker: WorkerId(1), leases: Vec::new() }, &["lease a 1"]);
}

fn asking(name: &str, mode: &str, pinned: bool, server: Server) -> Task {
    let service = Service { server, model: String::new(), most_in_flight: 1, timeout_seconds: 1 };
    task(name).asking(LlmHints { service, mode: mode.into(), pinned, shelf: Digest::of(name), calls: 1 })
}

fn on_own_server(name: &str, mode: &str, pinned: bool) -> Task {
    asking(
        name,
        mode,
        pinned,
        Server::Own(Vllm { weights: "w".into(), image: None, options: Vec::new(), start_seconds: 1 }),
    )
}

fn join_with_gpu(worker: u64) -> Event {
    Joined { worker: WorkerId(worker), means: Means { slots: 2, has_gpu: true, serves_llm: true }, running: Vec::new() }
}

#[test]
fn each_server_takes_a_mode_and_helps_the_other_unless_it_is_pinned() {
    for pinned in [false, true] {
        let mut rig = Rig::default();
        rig.step(join(0, 4, &[]), &[]);
        rig.step(join_with_gpu(1), &[]);
        rig.step(join_with_gpu(2), &[]);
        let tasks = [("a", "low"), ("b", "low"), ("c", "none")].map(|(name, mode)| on_own_server(name, mode, pinned));
        rig.step(want_tasks(1, tasks), &["lease a 1", "lease c 2"]);
        rig.step(commit(2, "c"), if pinned { &[] } else { &["lease b 2"] });
        rig.step(Lost { worker: WorkerId(1) }, if pinned { &["lease a 2"] } else { &[] });
    }
}

#[test]
fn a_gpu_runs_candle_or_a_server_and_changes_after_a_long_turn() {
    let mut rig = Rig::default();
    rig.step(join_with_gpu(1), &[]);
    let calls = || ["a", "b", "c"].map(|name| on_own_server(name, "low", false));
    rig.step(want_tasks(1, calls()), &["lease a 1"]);
    rig.step(want_tasks(2, [task("d").on(Resource::Gpu)]), &[]);
    rig.step(commit(1, "a"), &["lease b 1"]);
    rig.now += GPU_TURN * 2;
    rig.step(Appetite { worker: WorkerId(1), tasks: 5 }, &[]);
    rig.step(commit(1, "b"), &["lease d 1"]);
    rig.step(commit(1, "d"), &["lease c 1"]);
}

#[test]
fn one_worker_at_a_time_calls_an_endpoint_and_that_fills_no_slot() {
    let mut rig = Rig::default();
    rig.step(join(1, 1, &[]), &[]);
    let calls = ["a", "b"].map(|name| asking(name, name, false, Server::Endpoint { base_url: String::new() }));
    rig.step(want_tasks(1, calls.into_iter().chain([task("c")])), &["lease a 1", "lease c 1"]);
    rig.step(join(2, 1, &[]), &[]);
    rig.step(Appetite { worker: WorkerId(1), tasks: 2 }, &["lease b 1"]);
}

#[test]
fn one_task_of_a_shelf_runs_at_a_time() {
    let mut rig = Rig::default();
    let on_shelf = |name, shelf| {
        let mut task = on_own_server(name, "low", false);
        task.hints.llm.as_mut().unwrap().shelf = Digest::of(shelf);
        task
    };
    rig.step(want_tasks(1, [on_shelf("a", "x")]), &[]);
    rig.step(want_tasks(2, [on_shelf("b", "x"), on_shelf("c", "y")]), &[]);
    rig.step(join_with_gpu(1), &["lease a 1"]);
    rig.step(join_with_gpu(2), &["lease c 2"]);
    rig.step(join_with_gpu(3), &[]);
    rig.step(commit(1, "a"), &["lease b 1"]);
}

fn training(name: &str, followed_by: u32) -> Task {
    task(name).on(Resource::Gpu).followed_by(followed_by)
}

fn checkpoint(worker: u64, names: &[&str]) -> Event {
    let leases = names.iter().map(|name| (job(name), Progress { ticks: 1, checkpoints: 1 })).collect();
    Heartbeat { worker: WorkerId(worker), leases }
}

/// Worker 1's GPU runs both `a` and `b`.
fn crowded() -> Rig {
    let mut rig = Rig::default();
    rig.step(join_with_gpu(1), &[]);
    rig.step(want_tasks(1, [training("a", 2), training("b", 1)]), &["lease a 1", "lease b 1"]);
    rig
}

#[test]
fn a_training_moves_from_a_crowded_gpu_to_an_empty_one_before_that_starts_a_server() {
    let mut rig = crowded();
    rig.step(checkpoint(1, &["a", "b"]), &[]);
    rig.step(want_tasks(2, [on_own_server("c", "low", false)]), &[]);
    rig.step(join_with_gpu(2), &["revoke a 1", "lease a 2"]);
    rig.step(join_with_gpu(3), &["lease c 3"]);
    rig.step(fail(1, "a", Failure::Released), &[]);
    rig.step(commit(3, "c"), &[]);
}

#[test]
fn a_training_stays_if_it_has_no_checkpoint_or_took_long_to_reach_one() {
    let mut rig = crowded();
    rig.step(join_with_gpu(2), &[]);
    rig.now += QUICK_START + SECOND;
    rig.step(checkpoint(1, &["a", "b"]), &[]);
}
