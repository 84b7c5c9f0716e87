//! Size and fit: will a garment be small, fit, or be large? See `docs/size-fit.md`.

mod beliefs;
mod encoding;
mod history;
mod measures;
mod model;
mod purchases;
mod score;
mod settings;
mod train;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Artifact, Blocked, Failure, Manifest, Resource, Task, TaskContext};
use twinset_toolkit::{Error, Table, cells};

use crate::frame::{Design, Intake, Plan, name_of, saved};
use model::Model;
use purchases::{Needs, Purchase};
use settings::{Method, Settings};

const FILE: &str = "size-fit.model";
const QUESTIONS: &str = "questions";
const LEAST_PURCHASES: usize = 10;

pub struct SizeFit;

#[derive(Serialize, Deserialize)]
pub struct Inputs {
    /// `train`, `val`, `test` and `questions`, as far as they are there and needed.
    parts: BTreeMap<String, Artifact>,
    /// In place of training: each run's model.
    saved: BTreeMap<String, Artifact>,
}

impl Design for SizeFit {
    const NAME: &str = "size-fit";
    const TITLE: &str = "Size and fit";
    const QUESTION: &str = "Will this size be small for this customer, fit, or be large? Nothing that is known only after the purchase is used.";
    const METRICS: &[&str] = &["auc", "f1", "precision", "recall", "accuracy"];
    const TUNING: &[&str] = &["network", "history"];
    type Settings = Settings;
    type Method = Method;
    type Inputs = Inputs;

    fn recognises(folder: &Path, encoding: &str) -> bool {
        let has_outcomes = |(_, path): &(String, std::path::PathBuf)| Table::glance(path, encoding, &["fit"]).is_ok();
        Table::all_with_json_in(folder).is_ok_and(|tables| tables.iter().any(has_outcomes))
    }

    fn take_in(settings: &Settings, intake: &mut Intake<Method>) -> Result<Inputs, Failure> {
        let (folders, parts) = (intake.saved_folders(), read_parts(settings, intake)?);
        let counts = parts.iter().map(|(part, rows)| format!("{part} {}", rows.len()));
        intake.taken.notes.push(format!("Rows: {}.", Vec::from_iter(counts).join(", ")));
        let parts = parts
            .into_iter()
            .map(|(part, rows)| Ok((part, intake.store.put_value(&rows)?)))
            .collect::<Result<_, Failure>>()?;
        let saved = folders.into_iter().map(|(run, folder)| Ok((run, intake.saved::<Model>(&folder.join(FILE))?.1)));
        Ok(Inputs { parts, saved: saved.collect::<Result<_, Failure>>()? })
    }

    fn plan(inputs: &Inputs, settings: &Settings, method: Method, plan: &mut Plan) -> Result<Arc<Manifest>, Blocked> {
        let (folder, name) = (saved::folder(method, plan.seed), name_of(method));
        let device = if matches!(method, Method::Sfnet | Method::Mlp) { plan.device } else { Resource::Cpu };
        let with = |parts: [&str; 2], mut task: Task| {
            task.inputs.extend(parts.into_iter().filter_map(|part| Some((part.into(), *inputs.parts.get(part)?))));
            task.on(device)
        };
        let model = match inputs.saved.get(&folder) {
            Some(model) => *model,
            None => {
                let task = with(["train", "val"], train::task(method, settings, plan.seed)).followed_by(2);
                let trained = plan.need("train", format!("train {name}, seed {}", plan.seed), task)?;
                plan.plot(&name, &trained);
                plan.keep(format!("models/{folder}/{FILE}"), trained.output("model")?);
                trained.output("model")?
            }
        };
        let task = with(["test", QUESTIONS], Task::new(score::KIND, score::VERSION, json!(null)).input("model", model));
        let scored = plan.need("score", format!("score {name}, seed {}", plan.seed), task)?;
        if let Some(answers) = scored.outputs.get("answers").filter(|_| plan.seed == 0) {
            plan.keep(format!("answers/{name}.csv"), *answers);
        }
        Ok(scored)
    }

    fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
        if context.task().kind == train::KIND { train::run(context) } else { score::run(context) }
    }
}

/// Tables named for their part, or one table that is split here.
fn read_parts(settings: &Settings, intake: &mut Intake<Method>) -> Result<BTreeMap<String, Vec<Purchase>>, Failure> {
    let (folder, trains) = (&settings.data_dir, settings.model_dir.is_none());
    let mut tables = match &settings.table_path {
        Some(table) => BTreeMap::from([("all".to_string(), table.clone())]),
        None => Table::all_with_json_in(folder)?.into_iter().collect(),
    };
    let mut open = |path: &Path| {
        intake.used(path);
        Table::read(path, &settings.encoding, "item_id")
    };
    let mut parts = BTreeMap::new();
    for (part, needs) in
        [("train", Needs::Outcome), ("val", Needs::Outcome), ("test", Needs::Size), (QUESTIONS, Needs::Ids)]
    {
        if let Some(path) = tables.remove(part).filter(|_| trains || needs != Needs::Outcome) {
            parts.insert(part.to_string(), purchases::read(&open(&path)?, needs)?);
        }
    }
    if !trains {
        if let (Some(only), true) = (tables.values().next(), parts.is_empty() && tables.len() == 1) {
            let table = open(only)?;
            let has_outcomes = table.column("fit").is_some_and(|fits| !fits.into_iter().all(cells::is_missing));
            let (part, needs) = if has_outcomes { ("test", Needs::Size) } else { (QUESTIONS, Needs::Ids) };
            parts.insert(part.into(), purchases::read(&table, needs)?);
        }
        return if parts.is_empty() {
            Err(Error::file(folder, "it has no table named test or questions").into())
        } else {
            Ok(parts)
        };
    }
    let mut train = match (parts.remove("train"), &Vec::from_iter(tables.values())[..]) {
        (Some(train), _) => train,
        (None, [only]) => purchases::read(&open(only)?, Needs::Outcome)?,
        (None, _) => {
            return Err(Error::file(folder, "it needs a table named train, or just one table of purchases").into());
        }
    };
    if train.len() < LEAST_PURCHASES {
        return Err(Error::file(
            folder,
            format!("it has {} purchases to train on, and needs {LEAST_PURCHASES}", train.len()),
        )
        .into());
    }
    let tenth = train.len() / 10;
    for part in ["test", "val"] {
        if !parts.contains_key(part) {
            // The same rows for every method and seed, and in the file's order.
            let mut is_drawn = Vec::from_iter((0..train.len()).map(|row| row < tenth));
            is_drawn.shuffle(&mut ChaCha8Rng::seed_from_u64(0));
            let mut is_drawn = is_drawn.into_iter();
            parts.insert(part.into(), train.extract_if(.., |_| is_drawn.next() == Some(true)).collect());
            intake.taken.notes.push(format!("The part {part} is a random tenth of the purchases."));
        }
    }
    parts.insert("train".into(), train);
    Ok(parts)
}
