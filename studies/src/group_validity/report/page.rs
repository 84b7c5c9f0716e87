//! `report.html`.

use maud::{Markup, html};
use twinset_toolkit::{
    export::Grid,
    page::{failed_runs, figures, page},
};

use super::{
    charts::Charts,
    evidence::Evidence,
    summary::Summary,
    uncertainty::{DRAWS, Uncertainty},
};
use crate::group_validity::names::{Method, Protocol};

fn section(heading: &str, explanation: &str, charts: &[String]) -> Markup {
    html! { @if !charts.is_empty() { h2 { (heading) } p { (explanation) } (figures(charts)) } }
}

pub fn render(
    evidence: &Evidence,
    summary: &Summary,
    uncertainty: &Uncertainty,
    charts: &Charts,
    mistakes: Option<Markup>,
    usage: Option<&Grid>,
) -> String {
    let params = &evidence.params;
    let body = html! {
        p { "Does a group of listings hold two listings of the same product?" }
        (failed_runs(&params.missing))
        @if let Some(sweep) = &params.sweep { (sweep.html()) }
        h2 { "Results" }
        (summary.f1.html())
        (figures(&charts.f1))
        (summary.accuracy.html())
        (summary.concatenated.html())
        @if let Some(usage) = usage { h2 { "The language model" } (usage.html()) }
        h2 { "How sure the figures are" }
        p {
            "Groups share listings, so these intervals come from " (DRAWS) " resamplings of test products, not of groups. "
            "They cover the choice of test products, with the trained models and thresholds held fixed; the deviations above cover the seeds. "
            "The estimates are over all seeds, without bootstrap repeats."
        }
        (uncertainty.intervals.html())
        @if let Some(differences) = &uncertainty.differences { (differences.html()) }
        (section("Precision and recall", "Every threshold, on the test groups. The folder charts/ has the other splits.", &charts.precision_recall))
        (section("Training", "The first seed is drawn in full, and the others faintly.", &charts.training))
        (section("Attention weights", "The mean over test listings, ± one standard deviation over seeds. A missing modality weighs 0.", &charts.attention))
        (section("Markets", "A group counts for the market of its duplicate or, if it has none, of the listing most often taken for one.", &charts.markets))
        @if let Some(mistakes) = mistakes { h2 { "The worst mistakes" } (mistakes) }
        h2 { "Data and method" }
        (method(evidence))
    };
    page("Group validity", body)
}

fn method(evidence: &Evidence) -> Markup {
    let (params, [train, val, test]) = (&evidence.params, evidence.params.listings);
    let joined = |names: Vec<String>| names.join(", ");
    html! { ul {
        li { (train) " train, " (val) " validation and " (test) " test listings; no product is in two of these." }
        @if !params.modalities.is_empty() {
            li { "Modalities: " (joined(params.modalities.iter().map(|(name, maker)| format!("{name} ({maker})")).collect())) "." }
        }
        @if !params.left_out.is_empty() { li { "Left out: " (joined(params.left_out.clone())) "." } }
        li { @match params.protocol {
            Protocol::Default => "Default protocol: each split's threshold comes from validation groups of its own kind.",
            Protocol::Original => "Original protocol: thresholds come from train groups (for attention, validation groups) of the split's size.",
        } }
        @if evidence.runs.keys().copied().any(Method::is_bootstrapped) {
            li {
                "Repeats are seeds, except that cosine and the cross-encoder run once: their repeats are bootstrap draws of the test groups, "
                "after repeat 0, which is the test set as it is"
                @if params.protocol == Protocol::Original { " (for cosine, that is a draw too)" } "."
            }
        }
        @if !params.sampled.is_empty() {
            li { "Sampled by Twinset, the same for every method and seed, and saved under groups/: " (joined(params.sampled.iter().map(ToString::to_string).collect())) "." }
        }
        @for note in &params.notes { li { (note) } }
        @if !evidence.unreadable.is_empty() {
            li {
                (evidence.unreadable.len()) " images could not be read, so their listings have none (see unreadable_images.csv): "
                (joined(evidence.unreadable.iter().take(20).map(|(id, _)| id.clone()).collect())) "."
            }
        }
    } }
}
