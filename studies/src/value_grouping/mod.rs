//! Attribute value grouping: which phrases of product titles are values of one attribute? See `docs/value-grouping.md`.

mod classify;
mod corpus;
mod cut;
mod encode;
mod files;
mod place;
mod score;
mod settings;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Artifact, Blocked, Failure, Known, Manifest, Task, TaskContext};
use twinset_models::encoders::Objectives;

use crate::{
    embedding::{MODEL_FILES, Model},
    frame::{Design, Intake, Plan, name_of, tuning::fine_tuning},
};
use settings::{Method, Settings};

pub struct ValueGrouping;

#[derive(Serialize, Deserialize)]
pub struct Inputs {
    model: Model,
    /// For each product type its titles, and whether they are still to be cut.
    titles: BTreeMap<String, (Artifact, bool)>,
    /// Each of these is a [`files::ByType`].
    seeds: Artifact,
    dev: Artifact,
    test: Artifact,
}

impl Design for ValueGrouping {
    const NAME: &str = "value-grouping";
    const TITLE: &str = "Attribute value grouping";
    const QUESTION: &str = "Which phrases in product titles are values of the same attribute, given a few seed values?";
    const METRICS: &[&str] = &["ari_strict", "ari", "jaccard", "nmi", "recall"];
    const TUNING: &[&str] = &["rounds", "ablate", "training", "grouping"];
    type Settings = Settings;
    type Method = Method;
    type Inputs = Inputs;

    fn recognises(folder: &Path, _: &str) -> bool {
        folder.join("seed").is_dir()
    }

    fn models(settings: &Settings) -> Vec<&str> {
        vec![&settings.text_model]
    }

    fn take_in(settings: &Settings, intake: &mut Intake<Method>) -> Result<Inputs, Failure> {
        files::take_in(settings, intake)
    }

    fn plan(inputs: &Inputs, settings: &Settings, method: Method, plan: &mut Plan) -> Result<Arc<Manifest>, Blocked> {
        let mut rounds = Rounds { inputs, settings, corpus: corpus_inputs(inputs, plan)?, plan };
        let [pair, triplet, classifier] =
            [settings.training.pair, settings.training.triplet, settings.training.classifier].map(|weight| weight.0);
        let all = Objectives { pair, triplet, classifier };
        let mut variants = vec![("all", all)];
        let is_shown = rounds.plan.seed == 0 && !rounds.plan.is_trial;
        if settings.ablate && is_shown && method == Method::Combined && settings.rounds > 0 {
            variants.extend([
                ("without pair", Objectives { pair: 0.0, ..all }),
                ("without triplet", Objectives { triplet: 0.0, ..all }),
                ("without classifier", Objectives { classifier: 0.0, ..all }),
            ]);
        }
        let chains = Vec::from_iter(variants.iter().map(|(name, objectives)| rounds.all(name, *objectives)));
        let mut task = rounds.with_corpus(Task::new(score::KIND, score::VERSION, json!((method, settings.rounds))));
        for ((variant, _), chain) in variants.iter().zip(chains) {
            // A comparison that fails must not take the result with it.
            if *variant != "all" && matches!(chain, Err(Blocked::Failed(_))) {
                continue;
            }
            task.inputs.extend(
                chain?.into_iter().enumerate().map(|(round, placed)| (format!("placed/{variant}/{round}"), placed)),
            );
        }
        let label = format!("score {}, seed {}", name_of(method), plan.seed);
        let scored = plan.need("score", label, task.input("dev", inputs.dev).input("test", inputs.test))?;
        if plan.seed == 0 {
            plan.keep_all(&scored, "files/", "");
        }
        Ok(scored)
    }

    fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
        match context.task().kind.as_str() {
            cut::KIND => cut::run(context),
            encode::EMBED => encode::embed(context),
            encode::TUNE => encode::tune(context),
            place::KIND => place::run(context),
            _ => score::run(context),
        }
    }
}

/// The inputs that [`corpus::Corpus::read`] reads.
fn corpus_inputs(inputs: &Inputs, plan: &mut Plan) -> Result<BTreeMap<String, Artifact>, Blocked> {
    let cut = |(name, &(mut titles, is_raw)): (&String, &(Artifact, bool))| {
        if is_raw {
            let task =
                inputs.model.task((cut::KIND, cut::VERSION), name).input("titles", titles).input("seeds", inputs.seeds);
            let cut = plan.need("cut", format!("cut the titles of {name}"), task.on(plan.device))?;
            plan.keep_all(&cut, "files/", "");
            titles = cut.output("titles")?;
        }
        Ok((format!("{}{name}", corpus::TITLES), titles))
    };
    Vec::from_iter(inputs.titles.iter().map(cut)).into_iter().chain([Ok(("seeds".into(), inputs.seeds))]).collect()
}

struct Rounds<'a, 'b, 'c> {
    inputs: &'a Inputs,
    settings: &'a Settings,
    corpus: BTreeMap<String, Artifact>,
    plan: &'a mut Plan<'b, 'c>,
}

impl Rounds<'_, '_, '_> {
    fn with_corpus(&self, mut task: Task) -> Task {
        task.inputs.extend(self.corpus.clone());
        task
    }

    fn embedded(&mut self, model: &Model, alone: bool) -> Known {
        let task = self.with_corpus(model.task((encode::EMBED, encode::VERSION), alone)).on(self.plan.device);
        self.plan.need("embed", format!("embed {} with {}", if alone { "phrases" } else { "titles" }, model.name), task)
    }

    /// Each round's placing. Round 0 has the encoder as it came.
    fn all(&mut self, variant: &str, objectives: Objectives) -> Result<Vec<Artifact>, Blocked> {
        let (Settings { rounds, training, grouping, .. }, seed) = (self.settings, self.plan.seed);
        let (alone, mut model, mut placed) =
            (self.embedded(&self.inputs.model, true), self.inputs.model.clone(), Vec::new());
        for round in 0..=*rounds {
            let (name, folder) = (format!("round {round}, seed {seed}, {variant}"), format!("rounds/round_{round}/"));
            let is_kept = seed == 0 && variant == "all";
            if let Some(before) = placed.last() {
                let counts = [training.epochs, training.batch_size, training.max_tokens];
                let tuning =
                    fine_tuning(counts, training.learning_rate, training.dropout, seed << 8 | u32::from(round));
                let task = self
                    .with_corpus(model.task((encode::TUNE, encode::VERSION), (tuning, objectives)))
                    .input("placed", *before);
                let tuned = self.plan.need(
                    "train",
                    format!("tune {name}"),
                    task.on(self.plan.device).followed_by(3 * u32::from(rounds - round) + 3),
                )?;
                if is_kept {
                    self.plan.keep_all(&tuned, MODEL_FILES, &format!("{folder}model/"));
                }
                if variant == "all" && training.epochs.0 > 1 {
                    self.plan.plot(&format!("round {round}"), &tuned);
                }
                model = Model::tuned(format!("the encoder of {name}"), &tuned)?;
            }
            let mut task = self.with_corpus(Task::new(place::KIND, place::VERSION, json!((grouping, round))));
            task.inputs.extend(placed.last().map(|before| ("placed".into(), *before)));
            task = task
                .input("in_titles", self.embedded(&model, false)?.output("vectors")?)
                .input("alone", alone.clone()?.output("vectors")?);
            let done = self.plan.need("group", format!("group {name}"), task.input("dev", self.inputs.dev))?;
            if is_kept {
                self.plan.keep_all(&done, "files/", &folder);
            }
            placed.push(done.output("placed")?);
        }
        Ok(placed)
    }
}
