//! How far a study is. A pass is counted once; only its few running tasks are looked at again.

use std::collections::{HashMap, HashSet};

use twinset_common::{Blocked, Scoreboard, TaskKey};
use twinset_proto::Stage;

use super::merge::Pass;
use crate::overview::{Matrix, Run, RunningTask, StudyView};

/// A large sweep has more runs than anyone would look at.
const MOST_ROWS: usize = 400;
const MOST_FAILURES: usize = 100;

#[derive(Default)]
pub struct Progress {
    pub stages: Vec<Stage>,
    /// The mean time of each stage's committed tasks.
    seconds: Vec<Option<f64>>,
    /// Each waiting task's label, and its stage's place among `stages`.
    pub waiting: HashMap<TaskKey, (String, Option<usize>)>,
    failures: Vec<String>,
    scoreboard: Scoreboard,
}

impl Progress {
    /// `computed` holds the tasks that this submission had to wait for.
    pub fn of(pass: &mut Pass, computed: &HashSet<TaskKey>) -> Self {
        let mut stages: Vec<_> =
            pass.stages.iter().map(|(name, _)| Stage { name: name.clone(), ..Stage::default() }).collect();
        let (mut seconds, mut waiting) = (vec![0.0; stages.len()], HashMap::new());
        for planned in &pass.tasks {
            let at = stages.iter().position(|stage| stage.name == planned.task.hints.stage);
            if planned.known == Err(Blocked::Waiting) {
                waiting.insert(planned.key, (planned.task.hints.label.clone(), at));
            }
            let Some(at) = at else { continue };
            stages[at].total += 1;
            stages[at].failed += u32::from(matches!(planned.known, Err(Blocked::Failed(_))));
            if let Ok(manifest) = &planned.known {
                stages[at].done += 1;
                stages[at].cached += u32::from(!computed.contains(&planned.key));
                seconds[at] += manifest.seconds;
            }
        }
        // Equal tasks are planned once, so a stage can end with fewer than were announced.
        for (stage, (_, announced)) in stages.iter_mut().zip(&pass.stages).filter(|_| pass.merged.is_err()) {
            stage.total = stage.total.max(*announced as u32);
        }
        let mean = |(stage, sum): (&Stage, f64)| (stage.done > 0).then(|| sum / f64::from(stage.done));
        let (seconds, mut scoreboard) =
            (stages.iter().zip(seconds).map(mean).collect(), std::mem::take(&mut pass.scoreboard));
        if scoreboard.rows.len() > MOST_ROWS {
            let first_open = scoreboard.rows.iter().position(|row| row.figures == Err(Blocked::Waiting)).unwrap_or(0);
            let start = first_open.saturating_sub(MOST_ROWS / 2).min(scoreboard.rows.len() - MOST_ROWS);
            scoreboard.caption +=
                &format!(" (runs {} to {} of {})", start + 1, start + MOST_ROWS, scoreboard.rows.len());
            scoreboard.rows = scoreboard.rows.drain(start..start + MOST_ROWS).collect();
        }
        let failures = pass.failures().into_iter().take(MOST_FAILURES).collect();
        Self { stages, seconds, waiting, failures, scoreboard }
    }

    /// `slots` is how many the study may expect.
    pub fn view(&self, running: &HashMap<TaskKey, RunningTask>, slots: f64) -> StudyView {
        let mut stages = self.stages.clone();
        for task in running.values() {
            if let Some((_, Some(at))) = self.waiting.get(&task.key) {
                stages[*at].running += task.fraction;
            }
        }
        let Scoreboard { caption, columns, rows } = &self.scoreboard;
        let rows = rows.iter().map(|row| {
            let run = match (&row.figures, row.awaits.and_then(|key| running.get(&key))) {
                (Ok(figures), _) => Run::Done(figures.clone()),
                (Err(Blocked::Failed(cause)), _) => Run::Failed(cause.clone()),
                (Err(Blocked::Waiting), Some(task)) => {
                    Run::Running { task: task.label.clone(), fraction: task.fraction }
                }
                (Err(Blocked::Waiting), None) => Run::Waiting,
            };
            (row.label.clone(), run)
        });
        StudyView {
            seconds_left: self.seconds_left(&stages, slots),
            stages,
            failures: self.failures.clone(),
            matrix: Matrix { caption: caption.clone(), columns: columns.clone(), rows: rows.collect() },
            ..StudyView::default()
        }
    }

    /// A stage with no committed task yet is taken to be like the mean of the others.
    fn seconds_left(&self, stages: &[Stage], slots: f64) -> Option<u64> {
        let known: Vec<f64> = self.seconds.iter().flatten().copied().collect();
        let usual = (!known.is_empty() && slots > 0.0).then(|| known.iter().sum::<f64>() / known.len() as f64)?;
        let left = stages.iter().zip(&self.seconds).map(|(stage, seconds)| {
            let open = f64::from(stage.total - stage.done - stage.failed);
            (open - f64::from(stage.running)).max(0.0) * seconds.unwrap_or(usual) / slots.min(open.max(1.0))
        });
        Some(left.sum::<f64>().ceil() as u64)
    }
}
