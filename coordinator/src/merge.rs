//! From a pass of planning to what watchers see: progress by stage, and in the end the outcome.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use twinset_common::{Blocked, Merged, Outcome, Planned, TaskKey};
use twinset_proto::Stage;

/// The result of asking a study for its plan.
pub struct Pass {
    pub tasks: Vec<Planned>,
    pub stages: Vec<(String, usize)>,
    pub merged: Result<Merged, Blocked>,
}

impl Pass {
    pub fn waiting(&self) -> impl Iterator<Item = &Planned> {
        self.tasks.iter().filter(|planned| matches!(planned.known, Err(Blocked::Waiting)))
    }

    /// `computed` holds the tasks that this submission had to wait for.
    pub fn progress(&self, computed: &HashSet<TaskKey>, fractions: &HashMap<TaskKey, f32>) -> Vec<Stage> {
        let stage = |(name, announced): &(String, usize)| {
            let (mut stage, mut planned_so_far) = (Stage { name: name.clone(), ..Stage::default() }, 0);
            for planned in self.tasks.iter().filter(|planned| planned.task.hints.stage == *name) {
                planned_so_far += 1;
                match planned.known {
                    Ok(_) => {
                        stage.done += 1;
                        stage.cached += u32::from(!computed.contains(&planned.key));
                    }
                    Err(Blocked::Failed(_)) => stage.failed += 1,
                    Err(Blocked::Waiting) => stage.running += fractions.get(&planned.key).unwrap_or(&0.0),
                }
            }
            // Equal tasks are planned once, so a stage can end with fewer than were announced.
            stage.total = if self.merged.is_ok() { planned_so_far } else { planned_so_far.max(*announced as u32) };
            stage
        };
        self.stages.iter().map(stage).collect()
    }

    /// `None` while anything can still run: one failure does not stop the rest of a study.
    pub fn outcome(&self, computed: &HashSet<TaskKey>) -> Option<Outcome> {
        if self.waiting().next().is_some() {
            return None;
        }
        let failed = |planned: &Planned| match &planned.known {
            Err(Blocked::Failed(cause)) => Some(format!("{}: {cause}", planned.task.hints.label)),
            _ => None,
        };
        let mut failures: Vec<String> = self.tasks.iter().filter_map(failed).collect();
        let merged = match &self.merged {
            Ok(merged) => {
                let mut merged = merged.clone();
                merged.record["failures"] = json!(failures);
                merged.record["tasks"] =
                    self.tasks.iter().filter_map(|planned| task_record(planned, computed)).collect();
                Some(merged)
            }
            Err(blocked) => {
                if failures.is_empty() {
                    failures.push(match blocked {
                        Blocked::Failed(cause) => cause.clone(),
                        Blocked::Waiting => "the study waits for a task that it did not plan".into(),
                    });
                }
                None
            }
        };
        Some(Outcome { merged, failures })
    }
}

fn task_record(Planned { key, task, known }: &Planned, computed: &HashSet<TaskKey>) -> Option<Value> {
    let manifest = known.as_ref().ok()?;
    Some(json!({
        "label": task.hints.label, "kind": task.kind, "version": task.version, "key": key,
        "cached": !computed.contains(key), "device": manifest.device, "seconds": manifest.seconds,
    }))
}
