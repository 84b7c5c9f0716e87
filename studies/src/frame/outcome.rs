//! What one method with one seed hands to the report.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};

pub(super) const OUTPUT: &str = "outcome";

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub splits: Vec<Scored>,
    pub details: Vec<Detail>,
    /// HTML, made with maud. The report shows that of each method's first seed.
    pub section: String,
}

#[derive(Serialize, Deserialize)]
pub struct Scored {
    pub split: String,
    /// One for each of the study's metrics, if the split has labels.
    pub figures: Option<Vec<f64>>,
    /// The header, and then the rows.
    pub predictions: Vec<Vec<String>>,
}

/// A row of a further table, which the report averages over the seeds.
#[derive(Serialize, Deserialize)]
pub struct Detail {
    /// The CSV file's name, without its ending.
    pub table: String,
    pub caption: String,
    pub row: String,
    pub figures: Vec<(String, f64)>,
}

impl Detail {
    /// A table of this name is also plotted, with its rows as rounds from 0.
    pub const ROUNDS: &str = "rounds";

    pub fn new<Name: ToString>(
        [table, caption]: [&str; 2],
        row: impl ToString,
        figures: impl IntoIterator<Item = (Name, f64)>,
    ) -> Self {
        let figures = figures.into_iter().map(|(name, figure)| (name.to_string(), figure)).collect();
        Self { table: table.into(), caption: caption.into(), row: row.to_string(), figures }
    }
}

impl Outcome {
    /// Gives the task's summary. `validation` is the study's first metric on validation data.
    pub fn write(&self, context: &dyn TaskContext, validation: Option<f64>) -> Result<Value, Failure> {
        context.write_value(OUTPUT, self).map(|()| json!({ "validation": validation }))
    }
}
