//! What the language model left unanswered, and what it cost.

use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{
    export::{Csv, Grid},
    metrics::Confusion,
};

use super::evidence::Evidence;
use crate::group_validity::{
    llm::{Lack, collect::Usage},
    names::Method,
};

/// Writes `llm.csv`. `None` if no language model ran.
pub fn write(context: &dyn TaskContext, evidence: &Evidence) -> Result<Option<Grid>, Failure> {
    let Some((identity, has_own_server)) = &evidence.params.llm else { return Ok(None) };
    let mut columns = Vec::new();
    for method in evidence.runs.keys().filter(|method| method.is_llm()) {
        columns.push(figures(evidence, *method, &context.read_value(&format!("usage/{method}"))?, *has_own_server));
    }
    let Some(first) = columns.first() else { return Ok(None) };
    let mut csv = Csv::new(first.iter().map(|(name, _)| name))?;
    columns.iter().try_for_each(|column| csv.row(column.iter().map(|(_, value)| value)))?;
    context.write("llm.csv", csv.finish()?)?;
    let row = |at: usize| {
        [first[at].0.replace('_', " ")].into_iter().chain(columns.iter().map(|column| column[at].1.clone())).collect()
    };
    let caption = format!(
        "The language model: {identity}. A group with no answer counts as a wrong one in the F1 and accuracy tables."
    );
    Ok(Some(Grid { caption, rows: (0..first.len()).map(row).collect() }))
}

fn figures(evidence: &Evidence, method: Method, usage: &Usage, has_own_server: bool) -> Vec<(&'static str, String)> {
    let splits = evidence.runs[&method].iter().flat_map(|(_, run)| run.splits.iter().zip(&evidence.groups));
    let answered = splits.flat_map(|(scores, groups)| {
        groups.labels.iter().enumerate().filter_map(|(at, label)| Some((scores.answer(at)?, *label)))
    });
    let (lacking, answered) = (|lack| usage.lacking.get(&lack).unwrap_or(&0).to_string(), Confusion::of(answered));
    vec![
        ("method", method.to_string()),
        ("questions", usage.questions.to_string()),
        ("no_answer", usage.lacking.values().sum::<u64>().to_string()),
        ("empty", lacking(Lack::Empty)),
        ("cut_off", lacking(Lack::CutOff)),
        ("unreadable", lacking(Lack::Unreadable)),
        ("too_long", lacking(Lack::TooLong)),
        (
            "f1_where_answered",
            if answered == Confusion::default() { String::new() } else { format!("{:.3}", answered.f1()) },
        ),
        ("shortened", usage.shortened.to_string()),
        ("with_thoughts", usage.with_thoughts.to_string()),
        ("calls", usage.calls.to_string()),
        ("prompt_tokens", usage.tokens[0].to_string()),
        ("completion_tokens", usage.tokens[1].to_string()),
        ("calls_a_second", format!("{:.1}", usage.calls as f64 / usage.server_seconds.max(1e-6))),
        ("median_seconds", format!("{:.3}", usage.latency[0])),
        ("p95_seconds", format!("{:.3}", usage.latency[1])),
        (if has_own_server { "gpu_hours" } else { "server_hours" }, format!("{:.4}", usage.server_seconds / 3600.0)),
    ]
}
