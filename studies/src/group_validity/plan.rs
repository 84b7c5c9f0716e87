//! The study's tasks: embed, sample what is missing, train, score, report.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;
use twinset_common::{Artifact, Blocked, Merged, Planner, Resource, Task};

use super::{
    brief::Brief,
    encoder,
    names::{Feature, GroupSet, Method, Part, Split},
    pairs, report, sampling, saved, scoring, vectors,
};
use crate::embedding;

const SAMPLE: &str = "sample";
const TRAIN: &str = "train";
const SCORE: &str = "score";
const REPORT: &str = "report";

/// One pass of planning. Each task's outputs join `inputs`, under the names that later tasks read.
struct Pass<'a, 'b> {
    brief: &'a Brief,
    planner: &'a mut Planner<'b>,
    inputs: BTreeMap<String, Artifact>,
}

pub fn plan(brief: &Brief, planner: &mut Planner) -> Result<Merged, Blocked> {
    let trainings = |(method, seeds): &(Method, Vec<u32>)| {
        seeds.len() * (usize::from(method.is_trained()) + usize::from(*method == Method::Attention))
    };
    let shards: usize = brief.embeddings.iter().map(|embedding| embedding.packs.len()).sum();
    planner.announce(embedding::STAGE, if shards > 0 { shards + Part::ALL.len() } else { 0 });
    planner.announce(SAMPLE, brief.sampled.len());
    planner.announce(TRAIN, brief.methods.iter().filter(|_| brief.settings.model_dir.is_none()).map(trainings).sum());
    planner.announce(SCORE, brief.methods.iter().map(|(_, seeds)| seeds.len()).sum());
    planner.announce(REPORT, 1);

    let mut pass = Pass { brief, planner, inputs: brief.inputs.clone() };
    let embedded = vectors::plan(brief, pass.planner, 4)?;
    pass.inputs.extend(embedded);
    let sampled: Vec<_> = brief.sampled.iter().map(|set| pass.sample(*set)).collect();
    let sampled: Result<(), Blocked> = sampled.into_iter().collect();

    let (mut scored, mut missing, mut waiting) = (Vec::new(), Vec::new(), false);
    for (method, seeds) in &brief.methods {
        for seed in seeds {
            match pass.train(*method, *seed).and(sampled.clone()).and_then(|()| pass.score(*method, *seed)) {
                Ok(()) => scored.push((*method, *seed)),
                Err(Blocked::Failed(cause)) => missing.push(format!("{method}, seed {seed}: {cause}")),
                Err(Blocked::Waiting) => waiting = true,
            }
        }
    }
    if waiting {
        return Err(Blocked::Waiting);
    }
    if scored.is_empty() {
        return Err(Blocked::Failed(missing.join("; ")));
    }
    pass.report(scored, missing)
}

impl Pass<'_, '_> {
    fn task(
        &self,
        (kind, version): (&str, u32),
        params: impl Serialize,
        inputs: impl IntoIterator<Item = String>,
    ) -> Result<Task, Blocked> {
        inputs.into_iter().try_fold(Task::new(kind, version, json!(params)), |task, name| {
            match self.inputs.get(&name) {
                Some(artifact) => Ok(task.input(name, *artifact)),
                None => Err(Blocked::Failed(format!("the plan lacks `{name}`"))),
            }
        })
    }

    /// Gives a task the files of its model that exist so far.
    fn with_model(&self, task: Task, method: Method, seed: u32, files: &[&str]) -> Task {
        let stored = files
            .iter()
            .filter_map(|name| Some((*name, self.inputs.get(&format!("{}/{name}", saved::folder(method, seed)))?)));
        stored.fold(task, |task, (name, artifact)| task.input(name, *artifact))
    }

    fn need(&mut self, task: Task, name: impl Fn(&str) -> String) -> Result<(), Blocked> {
        let manifest = self.planner.need(task)?;
        self.inputs.extend(manifest.outputs.iter().map(|(output, artifact)| (name(output), *artifact)));
        Ok(())
    }

    fn sample(&mut self, set: GroupSet) -> Result<(), Blocked> {
        let (settings, modalities) = (self.brief.settings.sampling, &self.brief.modalities);
        let by_title =
            modalities.iter().find(|modality| modality.name == Feature::Title.to_string()).or(modalities.first());
        let params = sampling::Params {
            set,
            count: if set.part == Part::Test { settings.test_groups } else { settings.tuning_groups },
            positive_share: settings.positive_share,
            nearness: by_title.filter(|_| set.split == Split::Hard).cloned(),
        };
        let names: &[&str] = match set.split {
            Split::Size(_) => &["products"],
            Split::Hard => &["products", "vectors"],
            Split::Category => &["products", "departments"],
        };
        let task = self.task((sampling::KIND, sampling::VERSION), params, each(names, set.part.pool()))?;
        self.need(task.shown_as(SAMPLE, format!("sample {set}")).followed_by(4), |output| format!("{output}/{set}"))
    }

    fn train(&mut self, method: Method, seed: u32) -> Result<(), Blocked> {
        let (settings, modalities) = (&self.brief.settings, self.brief.modalities_in_use());
        if !method.is_trained() || settings.model_dir.is_some() {
            return Ok(());
        }
        let (attends, parts) = (method == Method::Attention, [Part::Train, Part::Val]);
        let in_folder = |output: &str| format!("{}/{output}", saved::folder(method, seed));
        let recipe = encoder::Recipe::new(
            method,
            seed,
            modalities.clone(),
            if attends { settings.attention } else { settings.projection },
        );
        let task = self
            .task((encoder::KIND, encoder::VERSION), recipe, each(&["vectors", "products"], &parts))?
            .on(self.brief.device);
        self.need(
            task.shown_as(TRAIN, format!("train {method}, seed {seed}")).followed_by(2 + u32::from(attends)),
            in_folder,
        )?;
        if !attends {
            return Ok(());
        }
        let params =
            pairs::Params { seed, modalities, with_market: settings.uses(Feature::Market), settings: settings.pairs };
        let task = self
            .task((pairs::KIND, pairs::VERSION), params, each(&["vectors", "products", "side"], &parts))?
            .on(self.brief.device);
        let task = self.with_model(task, method, seed, saved::files(Method::Projection));
        self.need(task.shown_as(TRAIN, format!("train the pair classifier, seed {seed}")).followed_by(2), in_folder)
    }

    fn score(&mut self, method: Method, seed: u32) -> Result<(), Blocked> {
        let settings = &self.brief.settings;
        let splits: Vec<_> =
            self.brief.splits.iter().map(|split| (*split, settings.protocol.tuning(method, *split))).collect();
        let parts: BTreeSet<Part> =
            splits.iter().flat_map(|(_, tuning)| tuning.part.pool()).copied().chain([Part::Test]).collect();
        let names: &[&str] = match method {
            Method::Random => &["ids"],
            Method::Cosine | Method::Projection => &["vectors"],
            Method::Attention => &["vectors", "side"],
        };
        let mut inputs = each(names, &Vec::from_iter(parts));
        for (split, tuning) in &splits {
            inputs.extend([
                format!("members/{}", GroupSet::test(*split)),
                format!("members/{tuning}"),
                format!("labels/{tuning}"),
            ]);
        }
        let modalities = if method == Method::Random { Vec::new() } else { self.brief.modalities_in_use() };
        let params = scoring::Params {
            method,
            seed,
            modalities,
            splits,
            grid: settings.n_thresholds.or(settings.protocol.grid(method)),
        };
        let task = self.with_model(
            self.task((scoring::KIND, scoring::VERSION), params, inputs)?,
            method,
            seed,
            saved::files(method),
        );
        let task = task.on(if method.is_trained() { self.brief.device } else { Resource::Cpu }).followed_by(1);
        self.need(task.shown_as(SCORE, format!("score {method}, seed {seed}")), |output| {
            format!("{output}/{method}/{seed}")
        })
    }

    fn report(self, scored: Vec<(Method, u32)>, missing: Vec<String>) -> Result<Merged, Blocked> {
        let brief = self.brief;
        let whole: Vec<String> = scored.iter().map(|(method, seed)| saved::folder(*method, *seed) + "/").collect();
        let inputs = self.inputs.keys().filter(|name| report::reads(name)).cloned();
        let task = self.task((report::KIND, report::VERSION), report::Params::new(brief, scored, missing), inputs)?;
        let report = self.planner.need(task.shown_as(REPORT, "write the report"))?;

        let mut files = report.outputs.clone();
        files.extend(brief.exports.clone());
        for (name, artifact) in self.inputs {
            match name.split_once('/') {
                // Half a model, from a run that failed, would be refused when it is read back.
                Some(("models", file))
                    if !file.ends_with(".curve") && whole.iter().any(|folder| name.starts_with(folder)) =>
                {
                    files.insert(name, artifact)
                }
                Some(("vectors", part)) if brief.exports_embeddings() => {
                    files.insert(format!("embeddings/embeddings_{part}.npy"), artifact)
                }
                _ => None,
            };
        }
        let models = brief
            .embeddings
            .iter()
            .map(|embedding| json!({ "name": embedding.model.name, "revision": embedding.model.revision }));
        let record = json!({
            "settings": brief.settings, "device": brief.device, "models": models.collect::<Vec<_>>(),
            "inputs": brief.sources, "prepared": brief.inputs,
            "modalities": brief.modalities_in_use(), "notes": brief.notes,
            "sampled": brief.sampled.iter().map(GroupSet::to_string).collect::<Vec<_>>(),
        });
        Ok(Merged { files, table: report.summary["table"].as_str().unwrap_or_default().into(), record })
    }
}

/// `<name>/<part>` for every name and part.
fn each(names: &[&str], parts: &[Part]) -> Vec<String> {
    names.iter().flat_map(|name| parts.iter().map(move |part| format!("{name}/{part}"))).collect()
}
