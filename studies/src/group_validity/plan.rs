//! The study's tasks: embed, sample what is missing, train, score, report.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::{Value, json};
use twinset_common::{Blocked, Manifest, Merged, Planner, Task};

use super::{
    brief::Brief,
    cross_encoder, encoder,
    inputs::{Inputs, each},
    matcher,
    names::{Feature, GroupSet, Method, Part, Protocol, Split},
    pairs, report,
    run::Run,
    sampling, saved,
    scorer::Setup,
    scoring,
    settings::Settings,
    vectors,
};
use crate::sweep::{Comparison, Point, Validation};

const SAMPLE: &str = "sample";
const TRAIN: &str = "train";
const SCORE: &str = "score";
const REPORT: &str = "report";

/// One pass of planning. Each task's outputs join `inputs`, under the names that later tasks read.
struct Pass<'a, 'b> {
    brief: &'a Brief,
    planner: &'a mut Planner<'b>,
    inputs: Inputs,
    embedded: Result<(), Blocked>,
    sampled: Result<(), Blocked>,
    asked: BTreeMap<Method, Result<(), Blocked>>,
}

pub fn plan(brief: &Brief, comparison: Option<Comparison>, planner: &mut Planner) -> Result<Merged, Blocked> {
    let point = comparison.as_ref().map(|comparison| comparison.winner().clone()).unwrap_or_default();
    let runs = Run::all(brief, &brief.settings, brief.settings.protocol, &point);
    let mut pass = Pass::begin(brief, &runs, planner);
    pass.announce_scoring(&runs);
    let (mut scored, mut missing, mut waiting) = (Vec::new(), Vec::new(), false);
    for run in &runs {
        let figures = pass.run(run);
        match &figures {
            Ok(_) => scored.push((run.method, run.seed)),
            Err(Blocked::Failed(cause)) => missing.push(format!("{}: {cause}", run.label(run.method))),
            Err(Blocked::Waiting) => waiting = true,
        }
        if comparison.is_none() {
            pass.planner.show_run(run.label(run.method), figures);
        }
    }
    if waiting {
        return Err(Blocked::Waiting);
    }
    if scored.is_empty() {
        return Err(Blocked::Failed(missing.join("; ")));
    }
    pass.report(report::Params::new(brief, scored, missing, comparison))
}

/// Each point's F1 on the validation groups, which the default protocol takes its thresholds from.
pub fn validate(
    brief: &Brief,
    points: &[(Point, Settings)],
    planner: &mut Planner,
) -> Vec<Result<Validation, Blocked>> {
    let settings: Vec<Settings> = points.iter().map(|(_, settings)| brief.fitted(settings.clone())).collect();
    let runs: Vec<Vec<Run>> = points
        .iter()
        .zip(&settings)
        .map(|((point, _), settings)| {
            Run::all(brief, settings, Protocol::Default, point).into_iter().filter(|run| !run.method.is_llm()).collect()
        })
        .collect();
    let (mut pass, mut planned) = (Pass::begin(brief, runs.iter().flatten(), planner), HashMap::new());
    pass.announce_scoring(runs.iter().flatten());
    let groups = |split: &Split| pass.inputs.0.get(&format!("members/{}", GroupSet { part: Part::Val, split: *split }));
    let groups: Vec<_> = brief.splits.iter().filter_map(groups).map(|groups| groups.digest).collect();
    let mut judge = |runs: &Vec<Run>| {
        let figures = runs.iter().map(|run| {
            let plan = |label: &String| {
                let figures = pass.run(run);
                pass.planner.show_run(label.clone(), figures.clone());
                figures
            };
            planned.entry(run.label(run.method)).or_insert_with_key(plan).clone()
        });
        let (figures, mut validation) = (figures.collect::<Vec<_>>(), Validation::new());
        // Chance has no settings to judge, unless it is all that there is.
        for (run, figures) in
            runs.iter().zip(figures).filter(|(run, _)| run.method != Method::Random || brief.methods.len() == 1)
        {
            // A run that all points share cannot tell them apart, so its failure must not rule them all out.
            if run.point.0.is_empty() && matches!(figures, Err(Blocked::Failed(_))) {
                continue;
            }
            validation.entry(run.method.to_string()).or_default().push(groups.iter().copied().zip(figures?).collect());
        }
        Ok(validation)
    };
    runs.iter().map(&mut judge).collect()
}

/// Embeds, samples and trains what the brief asks for, and scores nothing. Gives every input that there is then.
pub fn prepare(brief: &Brief, planner: &mut Planner) -> Result<Inputs, Blocked> {
    let runs = Run::all(brief, &brief.settings, Protocol::Default, &Point::default());
    let mut pass = Pass::begin(brief, &runs, planner);
    pass.embedded.clone()?;
    runs.iter().try_for_each(|run| pass.train(run)).and(pass.sampled).map(|()| pass.inputs)
}

impl<'a, 'b> Pass<'a, 'b> {
    /// Announces the tasks up to training, and plans those that all runs share.
    fn begin<'r>(brief: &'a Brief, runs: impl IntoIterator<Item = &'r Run<'r>>, planner: &'a mut Planner<'b>) -> Self {
        vectors::announce(brief, planner);
        brief.sampled.iter().for_each(|set| planner.announce(SAMPLE, json!(set), 1));
        for run in runs.into_iter().filter(|run| run.method.is_trained() && run.settings.model_dir.is_none()) {
            run.trainings().into_iter().for_each(|label| planner.announce(TRAIN, label.into(), 1));
        }
        let mut pass = Self {
            brief,
            planner,
            inputs: Inputs(brief.inputs.clone()),
            embedded: Ok(()),
            sampled: Ok(()),
            asked: BTreeMap::new(),
        };
        pass.embedded = vectors::plan(brief, pass.planner, 4).map(|embedded| pass.inputs.0.extend(embedded));
        let sampled: Vec<_> =
            brief.sampled.iter().map(|set| pass.embedded.clone().and_then(|()| pass.sample(*set))).collect();
        pass.sampled = sampled.into_iter().collect();
        pass
    }

    fn announce_scoring<'r>(&mut self, runs: impl IntoIterator<Item = &'r Run<'r>> + Clone) {
        let Self { brief, planner, .. } = self;
        for run in runs.clone().into_iter().filter(|run| run.method.is_llm()) {
            brief.llm.iter().for_each(|llm| llm.announce(run.method, planner));
        }
        for run in runs.clone().into_iter().filter(|run| !run.method.is_llm()) {
            planner.announce(SCORE, json!([run.label(run.method), run.protocol]), 1);
        }
        planner.announce(REPORT, Value::Null, 1);
        if planner.scoreboard.columns.is_empty() {
            let by_default = runs.into_iter().all(|run| run.protocol == Protocol::Default);
            let groups = if by_default { "the validation groups" } else { "the groups that set each threshold" };
            planner.scoreboard.caption = format!("F1 on {groups}, by seed and split");
            planner.scoreboard.columns = brief.splits.iter().map(Split::to_string).collect();
        }
    }

    /// Gives the F1 that its threshold has on each split's tuning groups.
    fn run(&mut self, run: &Run) -> Result<Vec<f64>, Blocked> {
        if run.method.is_llm() {
            return self.ask(run.method).map(|()| Vec::new());
        }
        self.embedded.clone()?;
        self.train(run).and(self.sampled.clone())?;
        self.score(run)
    }

    /// All of a mode's runs share their tasks.
    fn ask(&mut self, method: Method) -> Result<(), Blocked> {
        if let (None, Some(llm)) = (self.asked.get(&method), &self.brief.llm) {
            let input = |name: &str| self.inputs.get(name);
            let outputs = self.sampled.clone().and_then(|()| llm.plan(self.brief, method, input, self.planner));
            self.asked.insert(method, outputs.map(|outputs| self.inputs.0.extend(outputs)));
        }
        self.asked.get(&method).cloned().unwrap_or(Err(Blocked::Failed("the brief names no language model".into())))
    }

    fn need(&mut self, task: Task, name: impl Fn(&str) -> String) -> Result<Arc<Manifest>, Blocked> {
        let manifest = self.planner.need(task)?;
        self.inputs.0.extend(manifest.outputs.iter().map(|(output, artifact)| (name(output), *artifact)));
        Ok(manifest)
    }

    fn sample(&mut self, set: GroupSet) -> Result<(), Blocked> {
        let (settings, modalities) = (self.brief.settings.sampling, &self.brief.modalities);
        let by_title =
            modalities.iter().find(|modality| modality.name == Feature::Title.to_string()).or(modalities.first());
        let params = sampling::Params {
            set,
            count: if set.part == Part::Test { settings.test_groups } else { settings.tuning_groups },
            positive_share: settings.positive_share,
            kept: self.brief.settings.max_rows.filter(|_| set.part == Part::Test),
            nearness: by_title.filter(|_| set.split == Split::Hard).cloned(),
        };
        let names: &[&str] = match set.split {
            Split::Size(_) => &["products"],
            Split::Hard => &["products", "vectors"],
            Split::Category => &["products", "departments"],
        };
        let task = self.inputs.task((sampling::KIND, sampling::VERSION), params, each(names, set.part.pool()))?;
        self.need(task.shown_as(SAMPLE, format!("sample {set}")).followed_by(4), |output| format!("{output}/{set}"))
            .map(drop)
    }

    fn train(&mut self, run: &Run) -> Result<(), Blocked> {
        let (&Run { method, seed, settings, .. }, modalities, labels) =
            (run, self.brief.modalities_in_use(), run.trainings());
        if !method.is_trained() || settings.model_dir.is_some() {
            return Ok(());
        }
        let (attends, parts) = (method == Method::Attention, [Part::Train, Part::Val]);
        let in_folder = |output: &str| format!("{}/{output}", saved::folder(method, seed));
        if method == Method::Matcher {
            let features = settings.matcher_features();
            let recipe = matcher::Recipe {
                format: encoder::FORMAT,
                seed,
                modalities,
                features,
                without: settings.matcher.without.clone(),
            };
            let truth = if self.inputs.0.contains_key(matcher::PAIRS) { matcher::PAIRS } else { "products/train" };
            let inputs = each(&matcher::INPUTS, &[Part::Train]).into_iter().chain([truth.into()]);
            let task = self.inputs.task((matcher::KIND, matcher::VERSION), recipe, inputs)?;
            return self.need(task.shown_as(TRAIN, &labels[0]).followed_by(3), in_folder).map(drop);
        }
        if let Some(model) = self.brief.cross_encoder.as_ref().filter(|_| method == Method::CrossEncoder) {
            let description = cross_encoder::Description::new(model.revision.clone(), settings.text_features());
            let params = cross_encoder::Params {
                recipe: model.recipe.clone(),
                description,
                modalities,
                settings: settings.cross_encoder,
            };
            let task = self.inputs.task(
                (cross_encoder::KIND, cross_encoder::VERSION),
                params,
                each(&["vectors", "products", "texts"], &parts),
            )?;
            // It is the longest task by far, so it starts first.
            let task = model.with_files(task).on(self.brief.device).shown_as(TRAIN, &labels[0]).followed_by(4);
            return self.need(task, in_folder).map(drop);
        }
        let recipe = encoder::Recipe::new(
            method,
            seed,
            modalities.clone(),
            if attends { settings.attention } else { settings.projection },
        );
        let task = self
            .inputs
            .task((encoder::KIND, encoder::VERSION), recipe, each(&["vectors", "products"], &parts))?
            .on(self.brief.device);
        self.need(task.shown_as(TRAIN, &labels[0]).followed_by(2 + u32::from(attends)), in_folder)?;
        if !attends {
            return Ok(());
        }
        let params =
            pairs::Params { seed, modalities, with_market: settings.uses(Feature::Market), settings: settings.pairs };
        let task = self
            .inputs
            .task((pairs::KIND, pairs::VERSION), params, each(&["vectors", "products", "side"], &parts))?
            .on(self.brief.device);
        let task = self.inputs.with_model(task, method, seed, saved::files(Method::Projection));
        self.need(task.shown_as(TRAIN, &labels[1]).followed_by(2), in_folder).map(drop)
    }

    fn score(&mut self, run: &Run) -> Result<Vec<f64>, Blocked> {
        let &Run { method, seed, settings, protocol, .. } = run;
        let splits: Vec<_> = self.brief.splits.iter().map(|split| (*split, protocol.tuning(method, *split))).collect();
        let parts: BTreeSet<Part> =
            splits.iter().flat_map(|(_, tuning)| tuning.part.pool()).copied().chain([Part::Test]).collect();
        let modalities = if method == Method::Random { Vec::new() } else { self.brief.modalities_in_use() };
        let setup = Setup { method, seed, modalities, alone: method == Method::Matcher && settings.matcher.alone };
        let mut inputs = each(setup.inputs(), &Vec::from_iter(parts));
        for (split, tuning) in &splits {
            inputs.extend([
                format!("members/{}", GroupSet::test(*split)),
                format!("members/{tuning}"),
                format!("labels/{tuning}"),
            ]);
        }
        let params = scoring::Params { setup, splits, grid: settings.n_thresholds.or(protocol.grid(method)) };
        let task = self.inputs.with_model(
            self.inputs.task((scoring::KIND, scoring::VERSION), params, inputs)?,
            method,
            seed,
            saved::files(method),
        );
        let task = task.on(self.brief.device_for(method)).followed_by(1);
        let task = task.shown_as(SCORE, run.label(format!("score {method}")));
        let scored = self.need(task, |output| format!("{output}/{method}/{seed}"))?;
        Ok(Vec::deserialize(&scored.summary["tuning_f1"])?)
    }

    fn report(self, params: report::Params) -> Result<Merged, Blocked> {
        let brief = self.brief;
        let whole: Vec<String> =
            params.scored.iter().map(|(method, seed)| saved::folder(*method, *seed) + "/").collect();
        let inputs = self.inputs.0.keys().filter(|name| report::reads(name)).cloned();
        let task = self.inputs.task((report::KIND, report::VERSION), params, inputs)?;
        let report = self.planner.need(task.shown_as(REPORT, "write the report"))?;

        let mut files = report.outputs.clone();
        files.extend(brief.exports.clone());
        for (name, artifact) in self.inputs.0 {
            match name.split_once('/') {
                // Half a model, from a run that failed, would be refused when it is read back.
                Some(("models", file))
                    if !file.ends_with(".curve") && whole.iter().any(|folder| name.starts_with(folder)) =>
                {
                    files.insert(name, artifact)
                }
                Some(("answers", file)) => files.insert(file.into(), artifact),
                Some(("vectors", part)) if brief.exports_embeddings() => {
                    files.insert(format!("embeddings/embeddings_{part}.npy"), artifact)
                }
                _ => None,
            };
        }
        let models = brief
            .embeddings
            .iter()
            .map(|embedding| &embedding.model)
            .chain(&brief.cross_encoder)
            .map(|model| json!({ "name": model.name, "revision": model.revision }));
        let record = json!({
            "settings": brief.settings, "device": brief.device, "models": models.collect::<Vec<_>>(),
            "language_model": brief.llm.as_ref().map(|llm| &llm.identity),
            "inputs": brief.sources, "prepared": brief.inputs,
            "modalities": brief.modalities_in_use(), "notes": brief.notes,
            "sampled": brief.sampled.iter().map(GroupSet::to_string).collect::<Vec<_>>(),
        });
        Ok(Merged { files, table: report.summary["table"].as_str().unwrap_or_default().into(), record })
    }
}
