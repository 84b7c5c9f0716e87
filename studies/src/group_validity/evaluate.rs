//! `twinset evaluate`: F1 from result folders, or from a language model's runs and the group files.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;
use twinset_toolkit::{
    Error, Table, cells, entries,
    export::Grid,
    metrics::{Confusion, mean_and_deviation},
    read_text,
};

use super::catalog::groups::labels;
use super::names::{GroupSet, Split};

/// From a folder that is named, `run_N` may be this far down.
const DEPTH: usize = 3;

pub struct Evaluation {
    pub folders: Vec<PathBuf>,
    /// Where the group files are. A result folder's own sampled groups serve too.
    pub data_dir: Option<PathBuf>,
    pub group_sizes: Option<Vec<usize>>,
    pub custom_splits: bool,
    pub max_rows: Option<usize>,
}

/// For each split and repeat, each row's prediction, if it has one, and its label.
type Outcomes = BTreeMap<Split, BTreeMap<String, Vec<(Option<bool>, bool)>>>;

#[derive(Deserialize)]
struct Line {
    i: usize,
    pred: Value,
}

impl Evaluation {
    pub fn tables(&self) -> Result<String, Error> {
        let mut columns = Vec::new();
        for folder in &self.folders {
            let found = if folder.join("predictions").is_dir() {
                self.result_folder(folder)?
            } else {
                self.llm_runs(folder, folder, DEPTH)?
            };
            if found.iter().all(|(_, outcomes)| outcomes.is_empty()) {
                return Err(Error::file(
                    folder,
                    "it has neither predictions/ nor run_N/*.jsonl for the splits asked for",
                ));
            }
            let name =
                |name: String| if self.folders.len() > 1 { format!("{}: {name}", folder.display()) } else { name };
            columns.extend(
                found
                    .into_iter()
                    .filter(|(_, outcomes)| !outcomes.is_empty())
                    .map(|(method, outcomes)| (name(method), outcomes)),
            );
        }
        Ok([("F1", Confusion::f1 as fn(&_) -> _), ("Accuracy", Confusion::accuracy)]
            .map(|(name, metric)| grid(&columns, name, metric).text())
            .join("\n"))
    }

    /// The split that a file with this ending is named for, unless that is not asked for.
    fn split(&self, path: &Path, ending: &str) -> Result<Option<Split>, Error> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let Some(stem) = name.strip_suffix(ending) else { return Ok(None) };
        let split = match stem.split(|letter: char| !letter.is_ascii_digit()).find_map(|digits| digits.parse().ok()) {
            _ if stem.split(|letter: char| !letter.is_alphabetic()).any(|word| word == "hard") => Split::Hard,
            _ if stem.contains("category") => Split::Category,
            Some(size) => Split::Size(size),
            None => {
                return Err(Error::file(path, format!("its name does not tell its split, as groups_5{ending} does")));
            }
        };
        let is_wanted = if let Split::Size(size) = split {
            self.group_sizes.as_ref().is_none_or(|sizes| sizes.contains(&size))
        } else {
            self.custom_splits
        };
        Ok(is_wanted.then_some(split))
    }

    fn result_folder(&self, folder: &Path) -> Result<Vec<(String, Outcomes)>, Error> {
        let read = |(method, folder): (String, PathBuf)| {
            let mut outcomes = Outcomes::new();
            for path in entries(&folder)?.into_values() {
                let Some(split) = self.split(&path, ".csv")? else { continue };
                let table = Table::read(&path, "utf-8", "pred")?;
                let (repeats, rows, predictions) =
                    (table.require("repeat")?, table.require("i")?, table.require("pred")?);
                for (at, label) in labels(&table)?.into_iter().enumerate() {
                    let fault = |name| table.fault(at, format!("`{name}` cannot be read"));
                    let row: usize = cells::without_zero_fraction(rows[at]).parse().map_err(|_| fault("i"))?;
                    let prediction = Some(predictions[at])
                        .filter(|cell| !cell.is_empty())
                        .map(|cell| cells::flag(cell).ok_or_else(|| fault("pred")));
                    if self.max_rows.is_none_or(|most| row < most) {
                        outcomes
                            .entry(split)
                            .or_default()
                            .entry(repeats[at].into())
                            .or_default()
                            .push((prediction.transpose()?, label));
                    }
                }
            }
            Ok((method, outcomes))
        };
        entries(&folder.join("predictions"))?.into_iter().filter(|(_, path)| path.is_dir()).map(read).collect()
    }

    fn llm_runs(&self, named: &Path, folder: &Path, depth: usize) -> Result<Vec<(String, Outcomes)>, Error> {
        let (mut found, mut answers) = (Vec::new(), BTreeMap::<Split, BTreeMap<String, _>>::new());
        for (name, below) in entries(folder)?.into_iter().filter(|(_, path)| path.is_dir()) {
            if name.strip_prefix("run_").is_none_or(|number| number.parse::<u32>().is_err()) {
                found.extend(if depth > 0 { self.llm_runs(named, &below, depth - 1)? } else { Vec::new() });
                continue;
            }
            for path in entries(&below)?.into_values() {
                let Some(split) = self.split(&path, ".jsonl")? else { continue };
                if answers
                    .entry(split)
                    .or_default()
                    .insert(name.clone(), (read_answers(&path)?, path.clone()))
                    .is_some()
                {
                    return Err(Error::file(
                        &path,
                        format!("another file of this run is named for the split {split} too"),
                    ));
                }
            }
        }
        let mut outcomes = Outcomes::new();
        for (split, runs) in answers {
            let labels = self.group_labels(folder, split)?;
            // Runs that all stop early were made with --max-rows. A row that only some lack has no answer in those.
            let (last, path) =
                runs.values().filter_map(|(answers, path)| Some((*answers.last_key_value()?.0, path))).max().unzip();
            if let (Some(row), Some(path)) = (last.filter(|row| *row >= labels.len()), path) {
                return Err(Error::file(
                    path,
                    format!("it has `i` = {row}, and the group file has {} rows, counted from 0", labels.len()),
                ));
            }
            let rows = self.max_rows.unwrap_or(usize::MAX).min(last.map_or(usize::MAX, |row| row + 1));
            let joined = |answers: &BTreeMap<usize, Option<bool>>| {
                labels
                    .iter()
                    .take(rows)
                    .enumerate()
                    .map(|(row, label)| (answers.get(&row).copied().flatten(), *label))
                    .collect()
            };
            outcomes.insert(split, runs.iter().map(|(run, (answers, _))| (run.clone(), joined(answers))).collect());
        }
        let name = folder.strip_prefix(named).ok().filter(|name| !name.as_os_str().is_empty()).unwrap_or(folder);
        found.extend((!outcomes.is_empty()).then(|| (name.display().to_string(), outcomes)));
        Ok(found)
    }

    fn group_labels(&self, runs: &Path, split: Split) -> Result<Vec<bool>, Error> {
        let name = GroupSet::test(split).to_string();
        let sampled = runs.ancestors().take(2).map(|folder| folder.join("groups"));
        let places =
            self.data_dir.clone().into_iter().chain(sampled).chain(self.data_dir.is_none().then(|| ".".into()));
        let tables =
            places.filter(|folder| folder.is_dir()).map(|folder| Table::all_in(&folder, |found| found == name));
        let (_, path) = tables.flatten_ok().next().transpose()?.ok_or_else(|| {
            Error::file(runs, format!("its labels are in {name}.csv; name that file's folder with --data-dir"))
        })?;
        labels(&Table::read(&path, "utf-8", "label")?)
    }
}

fn read_answers(path: &Path) -> Result<BTreeMap<usize, Option<bool>>, Error> {
    let mut answers = BTreeMap::new();
    for (number, text) in (1..).zip(read_text(path)?.lines()).filter(|(_, text)| !text.trim().is_empty()) {
        let fault = |cause: String| Error::file(path, format!("line {number}: {cause}"));
        let Line { i, pred } =
            serde_json::from_str(text).map_err(|error| fault(error.to_string().replace(" at line 1", " at")))?;
        let unclear = || fault(format!("`pred` is {pred}, and must be 0, 1 or null"));
        let answer = (!pred.is_null())
            .then(|| cells::flag(pred.to_string().trim_matches('"')).ok_or_else(unclear))
            .transpose()?;
        // A run that was resumed may repeat a row, or answer one that it could not before.
        let known: &mut Option<bool> = answers.entry(i).or_default();
        if known.zip(answer).is_some_and(|(known, answer)| known != answer) {
            return Err(fault(format!("row {i} has a second, different answer")));
        }
        *known = known.or(answer);
    }
    Ok(answers)
}

fn grid(columns: &[(String, Outcomes)], name: &str, metric: fn(&Confusion) -> f64) -> Grid {
    let spread = |repeats: Vec<Confusion>| {
        let (mean, deviation) = mean_and_deviation(&repeats.iter().map(metric).collect::<Vec<_>>());
        if repeats.is_empty() { "-".into() } else { format!("{mean:.3} ± {deviation:.3}") }
    };
    let confusion = |rows: &Vec<(Option<bool>, bool)>| {
        Confusion::of(rows.iter().map(|(answer, label)| (answer.unwrap_or(!label), *label)))
    };
    let row = |name: &str, cell: &dyn Fn(&Outcomes) -> String| {
        [name.into()].into_iter().chain(columns.iter().map(|(_, outcomes)| cell(outcomes))).collect()
    };
    let mut rows: Vec<Vec<String>> =
        vec![["split".into()].into_iter().chain(columns.iter().map(|(name, _)| name.clone())).collect()];
    for split in std::collections::BTreeSet::from_iter(columns.iter().flat_map(|(_, outcomes)| outcomes.keys())) {
        rows.push(row(&split.to_string(), &|outcomes| {
            spread(outcomes.get(split).into_iter().flat_map(BTreeMap::values).map(confusion).collect())
        }));
    }
    let whole_repeats = |outcomes: &Outcomes| -> Vec<Confusion> {
        let repeats = outcomes.values().next().into_iter().flat_map(BTreeMap::keys);
        let pooled =
            |repeat| outcomes.values().map(|split| split.get(repeat).map(confusion)).collect::<Option<Vec<_>>>();
        repeats.filter_map(pooled).map(|splits| splits.iter().sum()).collect()
    };
    let all = |outcomes: &Outcomes| {
        outcomes.values().flat_map(BTreeMap::values).flatten().map(|(answer, _)| *answer).collect::<Vec<_>>()
    };
    rows.push(row("global", &|outcomes| spread(whole_repeats(outcomes))));
    rows.push(row("repeats", &|outcomes| whole_repeats(outcomes).len().to_string()));
    rows.push(row("no answer", &|outcomes| {
        format!("{} of {}", all(outcomes).iter().filter(|answer| answer.is_none()).count(), all(outcomes).len())
    }));
    let caption = format!(
        "{name}, mean ± standard deviation over repeats. `global` pools a repeat's splits; no answer counts as a wrong one."
    );
    Grid { caption, rows }
}
