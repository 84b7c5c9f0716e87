//! `twinset embed`: one column of a table, as a matrix with a row for each of its rows.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Artifact, Blocked, Failure, Merged, Planner, Request, Store, Study, TaskContext};
use twinset_models::encoders::Medium;
use twinset_toolkit::{Error, Table};

use crate::embedding::{self, Column, Embedding, Model, Row, gather_task};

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
    empty: usize,
    skipped: usize,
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
        if request.resolved_out().is_some_and(|out| out == source) {
            return Err(Error::file(&request.source, "--out would replace the table").into());
        }
        let model = Model::take_in(store, &settings.model, None)?;
        let paths: Vec<Option<PathBuf>>;
        let rows = match model.recipe.medium {
            Medium::Text => cells.iter().map(|text| Some(Row::Text(text))).collect(),
            Medium::Image => {
                let folder = request.source.parent().unwrap_or(Path::new(""));
                paths = cells.iter().map(|cell| (!cell.is_empty()).then(|| folder.join(cell))).collect();
                if let Some(row) = paths.iter().position(|path| path.as_ref().is_some_and(|path| !path.is_file())) {
                    let (place, cell) = (table.place(row), cells[row]);
                    return Err(Failure::permanent(format!(
                        "{place}: there is no file `{cell}`; an image model reads paths relative to the table"
                    )));
                }
                Row::files(store, &source, &paths.iter().map(Option::as_deref).collect::<Vec<_>>())?
            }
        };
        let (embedding, _) = Embedding::take_in(store, model, request.device, rows.iter().flatten().copied())?;
        let rows = store.put_value(&rows.iter().map(|row| row.as_ref().map(Row::digest)).collect::<Vec<_>>())?;
        Ok(json!(Brief {
            embedding,
            rows,
            empty: cells.iter().filter(|cell| cell.is_empty()).count(),
            skipped: table.blank_rows()
        }))
    }

    fn plan(&self, brief: &Value, planner: &mut Planner) -> Result<Merged, Blocked> {
        let Brief { embedding, rows, empty, skipped } = Brief::deserialize(brief)?;
        embedding.announce(planner);
        planner.announce(embedding::STAGE, json!("gather"), 1);
        let (shards, width) = (embedding.plan(planner, 1)?, embedding.model.width);
        let gathered = planner.need(
            gather_task(&[Column { rows, width, shards: &shards }])?.shown_as(embedding::STAGE, "gather the vectors"),
        )?;
        let summary = &gathered.summary;
        let mut table = format!("{} vectors of width {width}\n", summary["rows"]);
        if skipped > 0 {
            table += &format!("{skipped} rows with nothing in any column were skipped, and have no vector\n");
        }
        if empty > 0 {
            let vector = if embedding.model.recipe.medium == Medium::Text {
                "the model's vector of the empty text"
            } else {
                "zeros"
            };
            table += &format!("{empty} empty cells have {vector}\n");
        }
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
