//! One method and seed on every split: each group's score, and each split's threshold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::metrics::best_threshold;

use super::{
    data::Group,
    names::{GroupSet, Split},
    scorer::{Scorer, Setup},
};

pub const KIND: &str = "score-groups";
pub const VERSION: u32 = 4;

#[derive(Serialize, Deserialize)]
pub struct Params {
    pub setup: Setup,
    /// Each split, with the groups that set its threshold.
    pub splits: Vec<(Split, GroupSet)>,
    pub grid: Option<usize>,
}

/// The output `scores`.
#[derive(Serialize, Deserialize)]
pub struct Scores {
    pub splits: Vec<SplitScores>,
    /// `[test listings, modalities]`; empty unless the method is `attention`.
    pub attention: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
pub struct SplitScores {
    pub threshold: f32,
    pub tuning_f1: f64,
    pub scores: Vec<f32>,
    /// The test rows of each group's best pair.
    pub pairs: Vec<[u32; 2]>,
}

impl SplitScores {
    /// A language model's. No answer has no score.
    pub fn of_answers(answers: impl Iterator<Item = Option<bool>>) -> Self {
        let scores = answers.map(|answer| answer.map_or(f32::NAN, f32::from)).collect();
        Self { threshold: 0.5, tuning_f1: f64::NAN, scores, pairs: Vec::new() }
    }

    pub fn answer(&self, group: usize) -> Option<bool> {
        Some(self.scores[group]).filter(|score| !score.is_nan()).map(|score| score >= self.threshold)
    }

    /// No answer counts as a wrong one.
    pub fn predicts(&self, group: usize, label: bool) -> bool {
        self.answer(group).unwrap_or(!label)
    }
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let params: Params = context.task().params()?;
    let (scorer, attention) = Scorer::new(context, &params.setup)?;
    let (mut splits, mut thresholds) = (Vec::new(), BTreeMap::new());
    for (split, tuning) in &params.splits {
        context.progress(splits.len() as f32 / params.splits.len() as f32)?;
        let score = |set: GroupSet| {
            let verdicts =
                scorer.judge(context, &context.read_value::<Vec<Group>>(&format!("members/{set}"))?, None)?;
            Ok::<(Vec<f32>, _), Failure>(verdicts.iter().map(|verdict| (verdict.score, verdict.pair)).unzip())
        };
        if !thresholds.contains_key(tuning) {
            let (labels, (scores, _)): (Vec<bool>, _) =
                (context.read_value(&format!("labels/{tuning}"))?, score(*tuning)?);
            let best = best_threshold(&scores, &labels, params.grid)
                .ok_or_else(|| Failure::permanent(format!("{tuning} has no groups")))?;
            thresholds.insert(*tuning, best);
        }
        let ((threshold, tuning_f1), (scores, pairs)) = (thresholds[tuning], score(GroupSet::test(*split))?);
        splits.push(SplitScores { threshold, tuning_f1, scores, pairs });
    }
    let tuning_f1 = Vec::from_iter(splits.iter().map(|split| split.tuning_f1));
    context.write_value("scores", &Scores { splits, attention })?;
    Ok(json!({ "tuning_f1": tuning_f1 }))
}
