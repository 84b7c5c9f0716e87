//! The encoder's two tasks: giving each value a vector, and learning from the values that are trusted.

use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};
use twinset_models::encoders::{AttributeTuning, Attributes, FineTuning, Objectives, SpanEncoder, TextEncoder, Title};
use twinset_toolkit::npy::Matrix;

use super::{corpus::Corpus, place::Placed};
use crate::{
    compute::{self, Supervised, make_unit},
    embedding::Recipe,
    frame::tuning::write_tuned,
};

pub const EMBED: &str = "embed-values";
pub const TUNE: &str = "tune-values";
pub const VERSION: u32 = 1;
const TITLES_AT_ONCE: usize = 8192;

fn phrases<'a>(corpus: &'a Corpus, values: &[usize]) -> Vec<&'a str> {
    values.iter().map(|value| &*corpus.values[*value].text).collect()
}

/// Each value's unit vector: of its phrase alone, or the mean over its titles.
pub fn embed(context: &dyn TaskContext) -> Result<Value, Failure> {
    let ((recipe, alone), corpus): ((Recipe, bool), _) = (context.task().params()?, Corpus::read(context)?);
    let (files, backend, progress) = (recipe.open(context)?, compute::backend(context)?, |done| context.progress(done));
    let mut values = Vec::new();
    if alone {
        values = TextEncoder::load(&files, &backend)?
            .embed(&Vec::from_iter(corpus.values.iter().map(|value| &*value.text)), progress)?;
    } else {
        let encoder = SpanEncoder::load(&files, &backend)?;
        values.resize(corpus.values.len() * encoder.width, 0.0);
        for titles in corpus.titles.chunks(TITLES_AT_ONCE) {
            let mut spans =
                encoder.embed(&Vec::from_iter(titles.iter().map(|(_, values)| phrases(&corpus, values))), progress)?;
            for (value, span) in titles.iter().flat_map(|(_, values)| values).zip(spans.chunks_exact_mut(encoder.width))
            {
                make_unit(span);
                values[value * encoder.width..].iter_mut().zip(span).for_each(|(sum, part)| *sum += *part);
            }
        }
    }
    let width = values.len() / corpus.values.len();
    values.chunks_exact_mut(width).for_each(make_unit);
    context.write_value("vectors", &Matrix { values, width }).map(|()| json!({ "values": corpus.values.len() }))
}

pub fn tune(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (recipe, tuning): (Recipe, (FineTuning, Objectives)) = context.task().params()?;
    let (corpus, placed, files): (_, Placed, _) =
        (Corpus::read(context)?, context.read_value("placed")?, recipe.open(context)?);
    let title = |(product_type, values): &(usize, Vec<usize>)| Title {
        product_type: *product_type,
        phrases: phrases(&corpus, values),
        attributes: values.iter().map(|value| placed.trusted[*value]).collect(),
    };
    let titles = Vec::from_iter(corpus.titles.iter().map(title));
    let attributes = Attributes { centres: compute::rows(&placed.centres), admitted: &placed.admitted };
    let objective = AttributeTuning::new(tuning, &files, &compute::backend(context)?, &titles, attributes)?;
    write_tuned(context, objective.run(&files, &Supervised(context))?)
}
