//! Graph classification under label noise. See `docs/graphs.md`.

mod file;
mod intake;
mod settings;
mod stage;
mod vote;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Artifact, Blocked, Failure, Known, Manifest, Task, TaskContext};
use twinset_models::graphs::GraphShape;

use crate::frame::{Design, Intake, Plan, saved};
use file::Shards;
pub use intake::set_of;
use settings::{Method, Settings};
use stage::Stage;

pub struct Graphs;

#[derive(Serialize, Deserialize)]
pub struct Set {
    train: Option<Shards>,
    /// Without one, the set only serves for pretraining.
    test: Option<Shards>,
}

#[derive(Serialize, Deserialize)]
pub struct Inputs {
    sets: BTreeMap<String, Set>,
    /// Its `layers`, `hidden` and `subtrees` hold only if there is a `start`.
    shape: GraphShape,
    /// The model that was given in place of pretraining.
    start: Option<Artifact>,
    /// In place of any training: for each run's folder and each set, the networks that vote.
    saved: BTreeMap<String, BTreeMap<String, Vec<Artifact>>>,
}

impl Design for Graphs {
    const NAME: &str = "graphs";
    const TITLE: &str = "Graphs under label noise";
    const QUESTION: &str = "Which class is a graph of, if some of the training labels are wrong?";
    const METRICS: &[&str] = &["f1", "precision", "recall", "accuracy"];
    const TUNING: &[&str] = &["network", "training", "pretraining", "fine_tuning", "gcod", "ablate"];
    type Settings = Settings;
    type Method = Method;
    type Inputs = Inputs;

    fn recognises(folder: &Path, _: &str) -> bool {
        intake::find(&Settings { data_dir: folder.into(), ..Settings::default() }).is_ok()
    }

    fn take_in(settings: &Settings, intake: &mut Intake<Method>) -> Result<Inputs, Failure> {
        intake::take_in(settings, intake)
    }

    fn plan(inputs: &Inputs, settings: &Settings, method: Method, plan: &mut Plan) -> Result<Arc<Manifest>, Blocked> {
        let (folder, mut ballots) = (saved::folder(method, plan.seed), Vec::new());
        let mut task = Task::new(vote::KIND, vote::VERSION, json!(null)).on(plan.device);
        let targets = || inputs.sets.iter().filter_map(|(name, set)| Some((name, set.test.as_ref()?)));
        let mut pipeline = Pipeline { inputs, settings, plan };
        // All sets' tasks are added before any is waited for.
        let trained =
            Vec::from_iter(targets().map(|(set, _)| inputs.saved.is_empty().then(|| pipeline.train(set, method))));
        for ((set, test), trained) in targets().zip(trained) {
            let roles = match trained {
                Some(trained) => trained?,
                None => {
                    [(vote::VOTERS, inputs.saved[&folder][set].iter().map(|model| (*model, None)).collect())].into()
                }
            };
            for (role, members) in &roles {
                for (cycle, (model, suspicions)) in members.iter().enumerate() {
                    task = task.input(format!("{set}/{role}/{cycle}"), *model);
                    if *role == vote::VOTERS {
                        task.inputs.extend(suspicions.map(|found| (format!("{set}/suspicions/{cycle}"), found)));
                        plan.keep(format!("models/{folder}/{set}/cycle_{cycle}.model"), *model);
                    }
                }
            }
            task = test.attach(task, &format!("{set}/test"));
            ballots.push((set, test));
        }
        task.params = json!(ballots);
        let voted = plan.need("score", format!("score {folder}"), task)?;
        if plan.seed == 0 {
            plan.keep_all(&voted, "files/", "");
        }
        Ok(voted)
    }

    fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
        if context.task().kind == stage::KIND { stage::run(context) } else { vote::run(context) }
    }
}

/// For each role in the vote, each cycle's model and what GCOD suspects.
type Roles = BTreeMap<&'static str, Vec<(Artifact, Option<Artifact>)>>;

struct Pipeline<'a, 'b, 'c> {
    inputs: &'a Inputs,
    settings: &'a Settings,
    plan: &'a mut Plan<'b, 'c>,
}

impl Pipeline<'_, '_, '_> {
    fn train(&mut self, set: &str, method: Method) -> Result<Roles, Blocked> {
        let cycles = if method == Method::Ensemble { self.settings.cycles.0 } else { 1 };
        let plain = Vec::from_iter((0..cycles).map(|cycle| self.fine_tuned(set, cycle)));
        let mut roles = vec![(vote::VOTERS, plain.clone())];
        if method != Method::Plain {
            let refine = |(cycle, plain): (usize, &Known)| {
                self.stage(Stage::Gcod, Some(set), cycle, Some(plain.clone()?.output("model")?))
            };
            roles[0].1 = plain.iter().enumerate().map(refine).collect();
        }
        if method == Method::Ensemble && self.settings.ablate && !self.plan.is_trial {
            let alone = self.stage(Stage::Alone, Some(set), 0, None);
            // A comparison that fails must not take the result with it.
            if !matches!(alone, Err(Blocked::Failed(_))) {
                roles.extend([(vote::PLAIN, plain), (vote::ALONE, vec![alone])]);
            }
        }
        let member =
            |known: Known| known.and_then(|done| Ok((done.output("model")?, done.outputs.get("suspicions").copied())));
        roles
            .into_iter()
            .map(|(role, cycles)| Ok((role, cycles.into_iter().map(member).collect::<Result<_, _>>()?)))
            .collect()
    }

    fn fine_tuned(&mut self, set: &str, cycle: usize) -> Known {
        let start = match self.inputs.start {
            Some(start) => start,
            None => {
                let pretrained = self.stage(Stage::Pretraining, None, cycle, None)?.output("model")?;
                self.plan.keep(format!("models/pretrained/seed_{}/cycle_{cycle}.model", self.plan.seed), pretrained);
                pretrained
            }
        };
        self.stage(Stage::FineTuning, Some(set), cycle, Some(start))
    }

    /// On one set, or on all.
    fn stage(&mut self, stage: Stage, set: Option<&str>, cycle: usize, start: Option<Artifact>) -> Known {
        let trained_on = self.inputs.sets.iter().filter(|(name, _)| set.is_none_or(|set| set == *name));
        let sets = trained_on.filter_map(|(name, set)| Some((name.clone(), set.train.clone()?))).collect();
        let mut task =
            stage::task(stage, self.settings, self.inputs, sets, (self.plan.seed, cycle)).on(self.plan.device);
        task.inputs.extend(start.map(|start| ("start".into(), start)));
        let title = set.map_or(stage.title().into(), |set| format!("{} on {set}", stage.title()));
        let done = self.plan.need("train", format!("{title}, seed {}, cycle {cycle}", self.plan.seed), task)?;
        if cycle == 0 {
            self.plan.plot(&title, &done);
        }
        Ok(done)
    }
}
