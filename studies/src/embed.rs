//! `twinset embed`: one column of a table, as a matrix with a row for each of its rows.

use std::path::Path;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Artifact, Blocked, Failure, Merged, Planner, Request, Store, Study, TaskContext};
use twinset_models::encoders::Medium;
use twinset_toolkit::{Table, text};

use crate::embedding::{self, Column, Embedding, Model, Row, gather_task, images};

pub struct Embed;

#[derive(Deserialize)]
struct Settings {
    column: String,
    model: String,
    encoding: String,
}

#[derive(Serialize, Deserialize)]
struct Brief {
    embedding: Embedding,
    rows: Artifact,
    notes: String,
}

impl Study for Embed {
    fn name(&self) -> &'static str {
        "embed"
    }

    fn take_in(&self, request: &Request, store: &Store) -> Result<Value, Failure> {
        let settings = Settings::deserialize(&request.overrides)
            .map_err(|_| Failure::permanent("`embed` has its own command: twinset embed"))?;
        let table = Table::read(&request.source, &settings.encoding, &settings.column)?;
        let (source, cells) = (request.source.canonicalize()?, table.require(&settings.column)?);
        request.spare([&source])?;
        let model = Model::take_in(store, &settings.model, None)?;
        let texts: Vec<_> = cells.par_iter().map(|cell| text::clean(cell)).collect();
        let (mut paths, mut missing) = (Vec::new(), Vec::new());
        let rows = match model.recipe.medium {
            Medium::Text => texts.iter().map(|text| (!text.is_empty()).then_some(Row::Text(text))).collect(),
            Medium::Image => {
                for (row, cell) in cells.iter().enumerate() {
                    let path = (!texts[row].is_empty())
                        .then(|| images::path(request.source.parent().unwrap_or(Path::new("")), cell));
                    let fault = path.as_deref().and_then(images::fault);
                    paths.push(path.filter(|_| fault.is_none()));
                    missing.extend(fault.map(|cause| table.fault(row, cause).to_string()));
                }
                let found = paths.iter().flatten().count();
                if let Some(first) = missing
                    .first()
                    .filter(|_| found == 0 || embedding::nearly_all(missing.len(), missing.len() + found))
                {
                    return Err(Failure::permanent(format!(
                        "{first}; an image model reads paths relative to the table"
                    )));
                }
                request.spare(paths.iter().flatten())?;
                Row::files(store, &source, &paths.iter().map(Option::as_deref).collect::<Vec<_>>())?
            }
        };
        let empty = texts.iter().filter(|text| text.is_empty()).count();
        let notes = [
            (table.blank_rows(), "rows with nothing in any column were skipped, and have no vector".into()),
            (empty, "empty cells have zeros".into()),
            (
                missing.len(),
                format!("missing images have zeros; the first is in {}", missing.first().map_or("", String::as_str)),
            ),
        ];
        let notes =
            notes.iter().filter(|(count, _)| *count > 0).map(|(count, note)| format!("{count} {note}\n")).collect();
        let (embedding, _) = Embedding::take_in(store, model, request.device, rows.iter().flatten().copied())?;
        let rows = store.put_value(&rows.iter().map(|row| row.as_ref().map(Row::digest)).collect::<Vec<_>>())?;
        Ok(json!(Brief { embedding, rows, notes }))
    }

    fn plan(&self, brief: &Value, planner: &mut Planner) -> Result<Merged, Blocked> {
        let Brief { embedding, rows, notes } = Brief::deserialize(brief)?;
        embedding.announce(planner);
        planner.announce(embedding::STAGE, json!("gather"), 1);
        let (shards, width) = (embedding.plan(planner, 1)?, embedding.model.width);
        let gathered = planner.need(
            gather_task(&[Column { rows, width, shards: &shards }])?.shown_as(embedding::STAGE, "gather the vectors"),
        )?;
        let summary = &gathered.summary;
        let mut table = format!("{} vectors of width {width}\n{notes}", summary["rows"]);
        if let Some((row, cause)) = Option::<(usize, String)>::deserialize(&summary["first_unreadable"])? {
            table += &format!(
                "{} unreadable images have zeros; the first is vector {row}: {cause}\n",
                summary["unreadable"]
            );
        }
        Ok(Merged { files: [("vectors.npy".into(), gathered.output("vectors")?)].into(), table, record: json!({}) })
    }

    fn run(&self, context: &dyn TaskContext) -> Result<Value, Failure> {
        embedding::run(context)
    }
}
