//! Paraphrase mining: which sentences of a pool say the same? See `docs/paraphrase.md`.

mod decide;
mod evaluate;
mod neighbours;
mod sentences;
mod settings;
mod shortlist;
mod tune;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Artifact, Blocked, Failure, Known, Manifest, Task, TaskContext};

use crate::{
    embedding::{self, Column, Embedding, MODEL_FILES, Model, Row, gather_task},
    frame::{Design, Intake, Plan, name_of, saved},
};
pub use evaluate::evaluate_pairs;
use settings::{Method, Settings};

const TRAIN: &str = "train";
const VAL: &str = "val";
const TEST: &str = "test";

pub struct Paraphrase;

#[derive(Serialize, Deserialize)]
struct Part {
    sentences: Artifact,
    count: usize,
    rows: Artifact,
    embedding: Embedding,
}

#[derive(Serialize, Deserialize)]
pub struct Inputs {
    parts: BTreeMap<String, Part>,
    cross_encoder: Option<Model>,
}

impl Design for Paraphrase {
    const NAME: &str = "paraphrase";
    const TITLE: &str = "Paraphrase mining";
    const QUESTION: &str =
        "Which pairs of sentences in a pool say the same thing? Each sentence is in at most one pair.";
    const METRICS: &[&str] = &["f1", "precision", "recall"];
    const TUNING: &[&str] = &["mining", "bi_encoder", "cross_encoder"];
    type Settings = Settings;
    type Method = Method;
    type Inputs = Inputs;

    fn recognises(folder: &Path, _: &str) -> bool {
        twinset_toolkit::Table::all_in(folder, |name| name.ends_with("sentences"))
            .is_ok_and(|tables| !tables.is_empty())
    }

    fn models(settings: &Settings) -> Vec<&str> {
        let second = settings.methods.contains(&Method::TwoStage).then_some(&*settings.cross_encoder_model);
        [&*settings.text_model].into_iter().chain(second).collect()
    }

    fn take_in(settings: &Settings, intake: &mut Intake<Method>) -> Result<Inputs, Failure> {
        let mut read = sentences::read_parts(settings, intake)?;
        intake
            .allow(|method| method != Method::BiEncoder || read.contains_key(TRAIN), "there are no training pairs")?;
        if intake.taken.methods == [Method::Untuned] || !read.contains_key(TRAIN) {
            // Nothing is left to chance.
            intake.taken.seeds = 1;
            read.remove(TRAIN);
        }
        if !read.contains_key(VAL) {
            intake
                .taken
                .notes
                .push("There are no validation pairs, so the thresholds are those in the settings.".into());
        }
        let (model, mut parts) = (intake.text_model(&settings.text_model)?, BTreeMap::new());
        let needs_second = intake.taken.methods.contains(&Method::TwoStage);
        let cross_encoder = needs_second.then(|| intake.text_model(&settings.cross_encoder_model)).transpose()?;
        for (name, sentences) in read {
            let (store, count) = (intake.store, sentences.texts.len());
            let rows = Vec::from_iter(sentences.texts.iter().map(|text| (!text.is_empty()).then_some(Row::Text(text))));
            let (embedding, _) =
                Embedding::take_in(store, model.clone(), intake.taken.device, rows.iter().flatten().copied())?;
            let rows = store.put_value(&Vec::from_iter(rows.iter().map(|row| row.as_ref().map(Row::digest))))?;
            intake
                .taken
                .notes
                .push(format!("The part {name} has {count} sentences and {} known pairs.", sentences.pairs.len()));
            parts.insert(name, Part { sentences: store.put_value(&sentences)?, count, rows, embedding });
        }
        Ok(Inputs { parts, cross_encoder })
    }

    fn plan(inputs: &Inputs, settings: &Settings, method: Method, plan: &mut Plan) -> Result<Arc<Manifest>, Blocked> {
        let (name, mut run) = (format!("{}, seed {}", name_of(method), plan.seed), Run { inputs, settings, plan });
        let tunes = method != Method::Untuned && inputs.parts.contains_key(TRAIN);
        // The two models train side by side.
        let judge = inputs.cross_encoder.as_ref().filter(|_| method == Method::TwoStage);
        let judge = judge.map(|model| if tunes { run.tuned(model, true) } else { Ok(model.clone()) });
        let encoder = tunes.then(|| run.tuned(&inputs.parts[TRAIN].embedding.model, false)).transpose()?;
        let parts = Vec::from_iter([VAL, TEST].into_iter().filter(|part| inputs.parts.contains_key(*part)));
        let found = Vec::from_iter(parts.iter().map(|part| run.neighbours(part, encoder.as_ref())));
        let mut task = Task::new(shortlist::KIND, shortlist::VERSION, json!(settings.mining));
        for found in found {
            task.inputs.extend(found?);
        }
        let sentences = Vec::from_iter(parts.iter().map(|part| (part.to_string(), inputs.parts[*part].sentences)));
        let listed = run.plan.need("score", format!("shortlist for {name}"), task)?;
        if run.plan.seed == 0 {
            run.plan.keep(format!("neighbours/{}.csv", name_of(method)), listed.output("neighbours.csv")?);
        }
        let mut task =
            Task::new(decide::KIND, decide::VERSION, json!(settings.mining)).input("listed", listed.output("listed")?);
        task.inputs.extend(sentences);
        if let Some(judge) = judge.transpose()? {
            let blocks = listed.outputs.iter().filter(|(block, _)| block.starts_with(shortlist::TEXTS));
            let judged = Vec::from_iter(blocks.map(|(block, texts)| {
                let task =
                    judge.task((shortlist::JUDGE, shortlist::VERSION), ()).input("texts", *texts).on(run.plan.device);
                (block, run.plan.need("judge", format!("judge {block} for {name}"), task))
            }));
            for (block, judged) in judged {
                task.inputs.insert(block.clone(), judged?.output("logits")?);
            }
        }
        let decided = run.plan.need("score", format!("choose the pairs for {name}"), task)?;
        if run.plan.seed == 0 {
            run.plan.keep("pairs.csv".into(), decided.output("pairs.csv")?);
        }
        Ok(decided)
    }

    fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
        match context.task().kind.as_str() {
            neighbours::KIND => neighbours::run(context),
            tune::KIND => tune::run(context),
            shortlist::KIND => shortlist::run(context),
            shortlist::JUDGE => shortlist::judge(context),
            decide::KIND => decide::run(context),
            _ => embedding::run(context),
        }
    }
}

struct Run<'a, 'b, 'c> {
    inputs: &'a Inputs,
    settings: &'a Settings,
    plan: &'a mut Plan<'b, 'c>,
}

impl Run<'_, '_, '_> {
    /// The inputs that [`neighbours::read`] reads, by the given encoder or else the pretrained one.
    fn neighbours(&mut self, name: &str, encoder: Option<&Model>) -> Result<Vec<(String, Artifact)>, Blocked> {
        let (part, k) = (&self.inputs.parts[name], self.settings.mining.neighbours.0);
        let mut embedding = part.embedding.clone();
        embedding.model = encoder.unwrap_or(&embedding.model).clone();
        embedding.announce(self.plan.planner);
        let (shards, model) = (embedding.plan(self.plan.planner, 4)?, &embedding.model);
        let gather = gather_task(&[Column { rows: part.rows, width: model.width, shards: &shards }])?;
        let vectors =
            self.plan.need(embedding::STAGE, format!("gather {name} by {}", model.name), gather)?.output("vectors")?;
        let tasks = neighbours::tasks(vectors, part.count, k).enumerate();
        let blocks = tasks
            .map(|(at, task)| self.plan.need("search", format!("search block {at} of {name} by {}", model.name), task));
        let named = |(at, block): (usize, Known)| Ok((format!("{name}/{at}"), block?.output("neighbours")?));
        Vec::from_iter(blocks).into_iter().enumerate().map(named).chain([Ok((name.into(), part.sentences))]).collect()
    }

    fn tuned(&mut self, model: &Model, is_cross_encoder: bool) -> Result<Model, Blocked> {
        let (seed, mut task) = (self.plan.seed, tune::task(model, self.settings, is_cross_encoder, self.plan.seed));
        task.inputs.extend(self.neighbours(TRAIN, None)?);
        let (title, method) =
            if is_cross_encoder { ("cross-encoder", Method::TwoStage) } else { ("bi-encoder", Method::BiEncoder) };
        let tuned = self.plan.need(
            "train",
            format!("tune the {title}, seed {seed}"),
            task.on(self.plan.device).followed_by(5),
        )?;
        self.plan.plot(title, &tuned);
        self.plan.keep_all(&tuned, MODEL_FILES, &format!("models/{}/", saved::folder(method, seed)));
        Ok(Model::tuned(format!("the {title} of seed {seed}"), &tuned)?)
    }
}
