//! A sweep's points side by side, by their figures on validation data.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use twinset_common::{Blocked, Digest, Failure};
use twinset_toolkit::{
    export::{Csv, Grid},
    metrics::{mean, mean_and_deviation},
};

use super::grid::{Point, shown};

const PRINTED: usize = 10;

/// For each method and each of its seeds, a figure for each set of validation data. Higher is better.
pub type Validation = BTreeMap<String, Vec<Vec<(Digest, f64)>>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Comparison {
    metric: String,
    /// The best first. Equals keep the grid's order.
    ranked: Vec<Judged>,
    failed: Vec<(Point, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Judged {
    point: Point,
    /// Each method's mean and standard deviation over seeds.
    methods: BTreeMap<String, (f64, f64)>,
    mean: f64,
}

impl Comparison {
    pub fn of(metric: &str, results: Vec<(Point, Result<Validation, Blocked>)>) -> Result<Self, Blocked> {
        let (mut sound, mut failed) = (Vec::new(), Vec::new());
        for (point, result) in results {
            match result {
                Ok(validation) => sound.push((point, validation)),
                Err(Blocked::Failed(cause)) => failed.push((point, cause)),
                Err(Blocked::Waiting) => return Err(Blocked::Waiting),
            }
        }
        // Data that is sampled with a swept model differs between points, and cannot compare them.
        let mut runs = sound.iter().flat_map(|(_, validation)| validation.values().flatten());
        let mut shared: Vec<Digest> = runs.next().into_iter().flatten().map(|(data, _)| *data).collect();
        runs.for_each(|run| shared.retain(|wanted| run.iter().any(|(data, _)| data == wanted)));
        if shared.is_empty() {
            return Err(Blocked::Failed(
                "the sweep has no point to choose, or no validation data that all share".into(),
            ));
        }
        let figure = |run: &Vec<(Digest, f64)>| {
            mean(run.iter().filter(|(data, _)| shared.contains(data)).map(|(_, figure)| *figure))
        };
        let judge = |(point, validation): (Point, Validation)| {
            let spread = |(method, seeds): (String, Vec<_>)| {
                (method, mean_and_deviation(&Vec::from_iter(seeds.iter().map(figure))))
            };
            let methods: BTreeMap<_, _> = validation.into_iter().map(spread).collect();
            Judged { point, mean: mean(methods.values().map(|(mean, _)| *mean)), methods }
        };
        let mut ranked: Vec<Judged> = sound.into_iter().map(judge).collect();
        ranked.sort_by(|a, b| b.mean.total_cmp(&a.mean));
        Ok(Self { metric: metric.into(), ranked, failed })
    }

    pub fn winner(&self) -> &Point {
        &self.ranked[0].point
    }

    /// The rank, the point's values, what `figures` makes of each method, and the mean.
    fn rows(
        &self,
        names: impl Fn(&str) -> Vec<String>,
        figures: impl Fn(f64, f64) -> Vec<String>,
        digits: usize,
    ) -> Vec<Vec<String>> {
        let settings = self.winner().0.iter().map(|(name, _)| name.clone()).collect();
        let methods = self.ranked[0].methods.keys().flat_map(|method| names(method)).collect();
        let rows = self.ranked.iter().zip(1..).map(|(judged, rank): (_, u32)| {
            let values = judged.point.0.iter().map(|(_, value)| shown(value)).collect();
            let methods = judged.methods.values().flat_map(|(mean, deviation)| figures(*mean, *deviation)).collect();
            [vec![rank.to_string()], values, methods, vec![format!("{:.digits$}", judged.mean)]].concat()
        });
        [[vec!["rank".into()], settings, methods, vec!["mean".into()]].concat()].into_iter().chain(rows).collect()
    }

    fn grid(&self) -> Grid {
        let (metric, points) = (&self.metric, self.ranked.len());
        Grid {
            caption: format!(
                "Validation {metric} of {points} settings, mean ± standard deviation over seeds. The first is chosen."
            ),
            rows: self.rows(
                |method| vec![method.into()],
                |mean, deviation| vec![format!("{mean:.3} ± {deviation:.3}")],
                4,
            ),
        }
    }

    /// The best few.
    pub fn text(&self) -> String {
        let mut grid = self.grid();
        grid.rows.truncate(1 + PRINTED);
        grid.text()
    }

    pub fn csv(&self) -> Result<Vec<u8>, Failure> {
        let names = |method: &str| vec![format!("{method}_mean"), format!("{method}_std")];
        let rows = self.rows(names, |mean, deviation| vec![format!("{mean:.6}"), format!("{deviation:.6}")], 6);
        let mut csv = Csv::new(&rows[0])?;
        rows[1..].iter().try_for_each(|row| csv.row(row))?;
        Ok(csv.finish()?)
    }

    /// What each value of each setting gave, over all points that have it.
    fn by_value(&self) -> Grid {
        let mut rows = vec![["setting", "value", "best", "mean"].map(String::from).into()];
        for (at, (name, _)) in self.winner().0.iter().enumerate() {
            let mut seen = Vec::new();
            for best in &self.ranked {
                let value = &best.point.0[at].1;
                if !seen.contains(&value) {
                    seen.push(value);
                    let all =
                        self.ranked.iter().filter(|judged| judged.point.0[at].1 == *value).map(|judged| judged.mean);
                    rows.push(vec![
                        name.clone(),
                        shown(value),
                        format!("{:.4}", best.mean),
                        format!("{:.4}", mean(all)),
                    ]);
                }
            }
        }
        Grid { caption: format!("Validation {} of the points that have each value.", self.metric), rows }
    }

    pub fn html(&self) -> Markup {
        html! {
            h2 { "The sweep" }
            p { "Test data had no part in the choice. Every other figure in this report is for " strong { (self.winner()) } "." }
            @if !self.failed.is_empty() {
                div.warning {
                    strong { "These settings failed, and could not be chosen:" }
                    ul { @for (point, cause) in &self.failed { li { (point) ": " (cause) } } }
                }
            }
            @if self.winner().0.len() > 1 { (self.by_value().html()) }
            details open[self.ranked.len() <= 3 * PRINTED] { summary { "Every point" } (self.grid().html()) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_data_that_all_points_share_decides_and_a_failed_point_cannot_win() {
        let point = |value: u32| Point(vec![("model".into(), value.into())]);
        let figures = |shared: f64, own: &str, on_own: f64| {
            Ok(Validation::from([(
                "cosine".into(),
                vec![vec![(Digest::of("all"), shared), (Digest::of(own), on_own)]],
            )]))
        };
        let mut results = vec![(point(0), Err(Blocked::Failed("diverged".into())))];
        results.extend([(point(1), figures(0.5, "easy", 1.0)), (point(2), figures(0.6, "hard", 0.0))]);
        let comparison = Comparison::of("F1", results).unwrap();
        let expected =
            "rank,model,cosine_mean,cosine_std,mean\n1,2,0.600000,0.000000,0.600000\n2,1,0.500000,0.000000,0.500000\n";
        assert_eq!(String::from_utf8(comparison.csv().unwrap()).unwrap(), expected);
        assert!(comparison.html().into_string().contains("model=0: diverged"));
    }
}
