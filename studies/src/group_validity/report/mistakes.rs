//! The groups that the best method got most wrong, with their titles and photos.

use std::collections::HashSet;

use maud::{Markup, html};
use twinset_common::{Failure, TaskContext};

use super::evidence::Evidence;
use crate::group_validity::{photos::thumbnails, scoring::Scores};

const SHOWN: usize = 6;

struct Mistake {
    split: usize,
    group: usize,
    /// How far the score lies on the wrong side of the threshold.
    margin: f32,
    /// Test rows: the twins that were missed, or else the pair that scored highest.
    pair: [u32; 2],
}

/// `None` if no method names the pair that it found.
pub fn worst(context: &dyn TaskContext, evidence: &Evidence) -> Result<Option<Markup>, Failure> {
    let tuning_f1 = |runs: &[(u32, Scores)]| {
        runs.iter().flat_map(|(_, run)| &run.splits).map(|split| split.tuning_f1).sum::<f64>() / runs.len() as f64
    };
    let informed = evidence.runs.iter().filter(|(method, _)| method.compares_pairs());
    let Some((method, runs)) = informed.max_by(|a, b| tuning_f1(a.1).total_cmp(&tuning_f1(b.1))) else {
        return Ok(None);
    };
    let ((seed, run), titles): (_, Vec<String>) = (&runs[0], context.read_value("titles/test")?);
    let mistakes = [false, true].map(|label| ranked(evidence, run, label));
    let photos = thumbnails(context, mistakes.iter().flatten().flat_map(|mistake| mistake.pair))?;
    let listing = |row: u32| {
        let (photo, row) = (photos.get(&row), row as usize);
        html! { div {
            @if let Some(photo) = photo { (photo) }
            bdi { (titles[row]) } br;
            small { "id " (evidence.test_ids()[row]) @if !evidence.markets[row].is_empty() { " · " (evidence.markets[row]) } }
        } }
    };
    Ok(Some(html! {
        p { "From " code { (method) } ", seed " (seed) ", the method with the best F1 on the groups that set the thresholds." }
        @for (mistakes, heading) in mistakes.into_iter().zip(["False alarms: different products taken for one", "Misses: one product, not recognised"]) {
            h3 { (heading) }
            @if mistakes.is_empty() { p { "None." } }
            div.tiles { @for Mistake { split, group, pair, .. } in mistakes {
                div.card {
                    @let scores = &run.splits[split];
                    small { (format!("split {}, group {group}: score {:.3}, threshold {:.3}", evidence.params.splits[split], scores.scores[group], scores.threshold)) }
                    div.pair { (listing(pair[0])) (listing(pair[1])) }
                }
            } }
        }
    }))
}

/// The worst among groups with this label, no listing shown twice.
fn ranked(evidence: &Evidence, run: &Scores, label: bool) -> Vec<Mistake> {
    let mut mistakes = Vec::new();
    for (split, (groups, scores)) in evidence.groups.iter().zip(&run.splits).enumerate() {
        for group in (0..groups.labels.len())
            .filter(|group| groups.labels[*group] == label && scores.predicts(*group, label) != label)
        {
            let pair = evidence.twins(&groups.members[group]).filter(|_| label).unwrap_or(scores.pairs[group]);
            mistakes.push(Mistake { split, group, margin: (scores.scores[group] - scores.threshold).abs(), pair });
        }
    }
    mistakes.sort_by(|a, b| b.margin.total_cmp(&a.margin));
    let mut shown = HashSet::new();
    mistakes.into_iter().filter(|mistake| mistake.pair.map(|row| shown.insert(row)) == [true; 2]).take(SHOWN).collect()
}
