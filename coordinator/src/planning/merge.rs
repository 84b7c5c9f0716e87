//! A pass of planning, and the outcome that it amounts to in the end.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use serde_json::{Value, json};
use twinset_common::{Blocked, Merged, Outcome, Planned, Scoreboard, TaskKey};

/// The result of asking a study for its plan.
pub struct Pass {
    pub tasks: Vec<Planned>,
    pub stages: Vec<(String, usize)>,
    pub scoreboard: Scoreboard,
    pub merged: Result<Merged, Blocked>,
    /// How long the study took to answer.
    pub cost: Duration,
}

impl Pass {
    pub fn waiting(&self) -> impl Iterator<Item = &Planned> {
        self.tasks.iter().filter(|planned| matches!(planned.known, Err(Blocked::Waiting)))
    }

    /// A line for each cause, since hundreds of tasks may fail of one.
    pub fn failures(&self) -> Vec<String> {
        let mut causes = BTreeMap::new();
        for (at, planned) in self.tasks.iter().enumerate() {
            if let Err(Blocked::Failed(cause)) = &planned.known {
                causes.entry(cause).or_insert((at, 0)).1 += 1;
            }
        }
        let mut causes = Vec::from_iter(causes);
        causes.sort_by_key(|(_, (first, _))| *first);
        let line = |(cause, (first, count)): (&String, (usize, usize))| {
            let others = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
            format!("{}{others}: {cause}", self.tasks[first].task.hints.label)
        };
        causes.into_iter().map(line).collect()
    }

    /// For a pass with no task left to wait for. `computed` holds those that this submission did wait for.
    pub fn into_outcome(self, computed: &HashSet<TaskKey>) -> Outcome {
        let mut failures = self.failures();
        let merged = match self.merged {
            Ok(mut merged) => {
                merged.record["failures"] = json!(failures);
                merged.record["tasks"] =
                    self.tasks.into_iter().filter_map(|planned| task_record(&planned, computed)).collect();
                Some(merged)
            }
            Err(blocked) => {
                if failures.is_empty() {
                    failures.push(match blocked {
                        Blocked::Failed(cause) => cause,
                        Blocked::Waiting => "the study waits for a task that it did not plan".into(),
                    });
                }
                None
            }
        };
        Outcome { merged, failures }
    }
}

fn task_record(Planned { key, task, known }: &Planned, computed: &HashSet<TaskKey>) -> Option<Value> {
    let manifest = known.as_ref().ok()?;
    Some(json!({
        "label": task.hints.label, "kind": task.kind, "version": task.version, "key": key,
        "cached": !computed.contains(key), "device": manifest.device, "seconds": manifest.seconds,
    }))
}
