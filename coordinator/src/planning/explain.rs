//! Why a plan's tasks would run: each is compared with its namesake in the study submitted last.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;
use twinset_common::{Artifact, Failure, Planned, Store, Study, StudyId, Task};
use twinset_proto::Stage;

use super::{ledger::Ledger, progress::Progress};

const MOST_CHANGES: usize = 4;

pub struct Explanation {
    pub stages: Vec<Stage>,
    /// What the study says that its tasks will cost.
    pub estimates: Vec<String>,
    pub compared_with: Option<StudyId>,
    /// Each reason, with the labels of the tasks that could start now and have it.
    pub reasons: Vec<(String, Vec<String>)>,
}

pub fn explain(store: &Store, study: &dyn Study, brief: &Value) -> Result<Explanation, Failure> {
    let mut ledger = Ledger::new(store.clone());
    let mut pass = ledger.plan(study, brief, &HashMap::new())?;
    let submissions = store.submissions()?.into_iter().rev();
    let compared_with = submissions.filter(|(_, earlier)| earlier.study == study.name()).map(|(id, _)| id).next();
    let (mut earlier, mut versions) = (HashMap::new(), HashMap::new());
    if let Some(id) = compared_with {
        let tasks = ledger.plan(study, &store.submission(id)?.brief, &HashMap::new())?.tasks;
        earlier.extend(tasks.into_iter().map(|planned| (planned.task.hints.label.clone(), planned)));
        // Planning again uses today's code, so only the record knows which versions ran then.
        let record = store.outcome(id)?.and_then(|outcome| outcome.merged).unwrap_or_default().record;
        let ran = record["tasks"].as_array().into_iter().flatten();
        versions.extend(ran.filter_map(|task| Some((task["kind"].as_str()?.to_string(), task["version"].as_u64()?))));
    }
    let (checkpointed, mut reasons) = (store.checkpointed()?, Vec::<(String, Vec<String>)>::new());
    for Planned { key, task, .. } in pass.waiting() {
        let reason = match earlier.get(&task.hints.label) {
            _ if checkpointed.contains(key) => "it goes on from a checkpoint".into(),
            _ if ledger.live_job(*key).generation > 0 => "its output was damaged".into(),
            _ if versions.get(&task.kind).is_some_and(|version| *version != u64::from(task.version)) => {
                "this version of Twinset computes it differently".into()
            }
            None => "it is new".into(),
            Some(before) if before.key == *key => "it did not finish, or `gc` has removed it".into(),
            Some(before) => differences(&before.task, task),
        };
        match reasons.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, labels)) => labels.push(task.hints.label.clone()),
            None => reasons.push((reason, vec![task.hints.label.clone()])),
        }
    }
    let estimates = study.estimate(brief, &pass.tasks, store)?;
    Ok(Explanation { stages: Progress::of(&mut pass, &HashSet::new()).stages, estimates, compared_with, reasons })
}

fn differences(before: &Task, now: &Task) -> String {
    let mut changes = Vec::new();
    compare("the device", &serde_json::json!(before.needs), &serde_json::json!(now.needs), &mut changes);
    compare("", &before.params, &now.params, &mut changes);
    let names: BTreeSet<&String> = before.inputs.keys().chain(now.inputs.keys()).collect();
    let changed = names.into_iter().filter(|name| before.inputs.get(*name) != now.inputs.get(*name));
    changes.extend(changed.map(|name| format!("the input {name} changed")));
    if changes.len() > MOST_CHANGES {
        let more = changes.drain(MOST_CHANGES..).count();
        changes.push(format!("and {more} more changes"));
    }
    changes.join("; ")
}

fn compare(path: &str, before: &Value, now: &Value, changes: &mut Vec<String>) {
    let name = if path.is_empty() { "a parameter" } else { path };
    match (before, now) {
        _ if before == now => {}
        (Value::Object(old), Value::Object(new)) if Artifact::deserialize(now).is_err() => {
            for field in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                compare(format!("{path}.{field}").trim_start_matches('.'), &before[field], &now[field], changes);
            }
        }
        (Value::Object(_) | Value::Array(_), _) | (_, Value::Object(_) | Value::Array(_)) => {
            changes.push(format!("{name} changed"));
        }
        _ => changes.push(format!("{name} was {before} and is {now}")),
    }
}
