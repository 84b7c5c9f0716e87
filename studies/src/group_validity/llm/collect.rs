//! From one mode's buckets back to the order of the group files: scores, the files `run_N/*.jsonl`, and what it all cost.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Digest, Failure, TaskContext};

use super::{
    ask::{Verdict, Verdicts},
    verdict::Lack,
};
use crate::group_validity::{
    names::{GroupSet, Split},
    scoring::{Scores, SplitScores},
};

pub const KIND: &str = "collect-llm-answers";
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Params {
    pub splits: Vec<Split>,
    pub runs: u32,
}

/// The output `usage`. It covers every reply that the answers rest on, whenever it was paid for.
#[derive(Default, Serialize, Deserialize)]
pub struct Usage {
    /// These four count each group in each run.
    pub questions: u64,
    pub lacking: BTreeMap<Lack, u64>,
    pub shortened: u64,
    pub with_thoughts: u64,
    pub calls: u64,
    pub tokens: [u64; 2],
    /// The median and the 95th percentile.
    pub latency: [f32; 2],
    pub server_seconds: f64,
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (Params { splits, runs }, order): (_, Vec<Vec<Digest>>) =
        (context.task().params()?, context.read_value("order")?);
    let mut verdicts = HashMap::new();
    for name in context.task().inputs.keys().filter(|name| name.starts_with("verdicts/")) {
        verdicts.extend(context.read_value::<Verdicts>(name)?);
    }
    let mut usage = costs(
        order
            .iter()
            .flatten()
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .flat_map(|group| &verdicts[group]),
    );
    for run in 0..runs as usize {
        let mut scores = Scores { splits: Vec::new(), attention: Vec::new() };
        for (split, groups) in splits.iter().zip(&order) {
            let (verdicts, mut lines) =
                (Vec::from_iter(groups.iter().map(|group| &verdicts[group][run])), String::new());
            for (row, verdict) in verdicts.iter().enumerate() {
                let mut line = json!({ "i": row, "pred": verdict.answer.ok().map(u8::from), "reply": verdict.text });
                if let Err(lack) = verdict.answer {
                    line["no_answer"] = json!(lack);
                    *usage.lacking.entry(lack).or_default() += 1;
                }
                lines += &format!("{line}\n");
                usage.questions += 1;
                usage.shortened += u64::from(verdict.shortened);
                usage.with_thoughts += u64::from(verdict.has_thoughts);
            }
            context.write(&format!("run_{run}/{}.jsonl", GroupSet::test(*split)), lines.into_bytes())?;
            scores.splits.push(SplitScores::of_answers(verdicts.iter().map(|verdict| verdict.answer.ok())));
        }
        context.write_value(&format!("scores/{run}"), &scores)?;
        context.progress(run as f32 / runs as f32)?;
    }
    context.write_value("usage", &usage)?;
    Ok(Value::Null)
}

fn costs<'a>(verdicts: impl Iterator<Item = &'a Verdict>) -> Usage {
    let (mut usage, mut seconds) = (Usage::default(), Vec::<f32>::new());
    for verdict in verdicts {
        usage.tokens = [0, 1].map(|kind| usage.tokens[kind].saturating_add(verdict.tokens[kind]));
        usage.server_seconds += verdict.server_seconds;
        seconds.extend(&verdict.seconds);
    }
    seconds.sort_by(f32::total_cmp);
    let latency = [50, 95].map(|percent| seconds.get(seconds.len() * percent / 100).copied().unwrap_or_default());
    Usage { calls: seconds.len() as u64, latency, ..usage }
}
