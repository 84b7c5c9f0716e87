use super::*;

const LIMITS: Limits = Limits { max_jobs: 3, slots: 4, gpus: 1, cuda: true, idle_seconds: 60 };
const BUSY: Option<Activity> = Some(Activity { busy: true, achieved: 1 });
const IDLE: Option<Activity> = Some(Activity { busy: false, achieved: 1 });

fn decide(
    allocator: &mut Allocator,
    second: u64,
    [cpu, gpu]: [usize; 2],
    jobs: &[(u64, &str, Option<Activity>)],
) -> Decision {
    let job = |id: u64, state: &str| SlurmJob { id: id.to_string(), state: state.into(), ..SlurmJob::default() };
    let jobs: Vec<_> = jobs.iter().map(|(id, state, activity)| (job(*id, state), *activity)).collect();
    allocator.decide(Duration::from_secs(second), LIMITS, Backlog { cpu, gpu, llm: 0 }, &jobs, |id| format!("{id}.log"))
}

#[test]
fn jobs_follow_the_backlog_up_to_the_limit() {
    let submit = |backlog, jobs: &[_]| decide(&mut Allocator::default(), 0, backlog, jobs).submit;
    assert_eq!([[0, 0], [4, 0], [5, 0], [0, 2], [900, 0]].map(|backlog| submit(backlog, &[])), [0, 1, 2, 2, 3]);
    assert_eq!(submit([5, 0], &[(1, "PENDING", None), (2, "RUNNING", None)]), 0);
    assert_eq!(submit([900, 0], &[(1, "RUNNING", BUSY), (2, "RUNNING", BUSY), (3, "TIMEOUT", None)]), 1);
}

#[test]
fn idle_and_unneeded_jobs_go_back_and_that_is_no_setback() {
    let (allocator, jobs) =
        (&mut Allocator::default(), [(1, "RUNNING", BUSY), (2, "RUNNING", IDLE), (3, "PENDING", None)]);
    decide(allocator, 0, [0, 0], &jobs);
    assert!(decide(allocator, 60, [0, 0], &jobs).cancel.is_empty());
    assert_eq!(decide(allocator, 61, [0, 0], &jobs).cancel, ["2", "3"]);
    decide(allocator, 62, [0, 0], &jobs[..2]);
    assert_eq!(decide(allocator, 63, [0, 2], &jobs[..2]).submit, 1);
}

#[test]
fn rejections_are_retried_ever_more_slowly_and_then_no_more() {
    let (allocator, mut tries) = (&mut Allocator::default(), Vec::new());
    for second in 0..10_000 {
        if decide(allocator, second, [9, 0], &[]).submit > 0 {
            tries.push(second);
            allocator.set_back("invalid account".into(), Duration::from_secs(second));
        }
    }
    assert_eq!(tries, [0, 5, 20, 65, 200, 605]);
    let last = decide(allocator, 10_000, [9, 0], &[]);
    assert!(last.give_up && last.reason.contains("invalid account"), "{last:?}");
}

#[test]
fn jobs_that_fail_at_once_end_the_submitting_but_preempted_ones_never_do() {
    for (state, gives_up) in [("FAILED", true), ("OUT_OF_MEMORY", true), ("PREEMPTED", false), ("NODE_FAIL", false)] {
        let (allocator, mut last) = (&mut Allocator::default(), Decision::default());
        for id in 0..SETBACK_LIMIT.into() {
            decide(allocator, id * 1000, [1, 0], &[(id, "RUNNING", None)]);
            last = decide(allocator, id * 1000 + 1, [1, 0], &[(id, state, None)]);
        }
        assert_eq!(
            (last.give_up, last.reason.contains("5.log"), last.submit),
            (gives_up, gives_up, usize::from(!gives_up))
        );
    }
}

#[test]
fn a_limit_of_the_cluster_does_not_stop_the_jobs_under_it() {
    let allocator = &mut Allocator::default();
    decide(allocator, 0, [9, 0], &[(1, "RUNNING", BUSY)]);
    (0..SETBACK_LIMIT).for_each(|_| allocator.set_back("QOSMaxSubmitJobPerUserLimit".into(), Duration::ZERO));
    let held = decide(allocator, 9000, [9, 0], &[(1, "RUNNING", BUSY)]);
    assert_eq!((held.submit, held.give_up), (0, false));
    assert_eq!(decide(allocator, 9001, [9, 0], &[(1, "TIMEOUT", None)]).submit, 3);
}
