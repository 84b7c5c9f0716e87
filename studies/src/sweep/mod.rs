//! Sweeps, for any study: every point of a grid is judged on validation data, and the best is reported in full.
//!
//! Nothing here shares work between points. Equal tasks have equal keys, so the engine does.

mod comparison;
mod grid;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use twinset_common::{Blocked, Check, Failure, Merged, Planner, Request, Store};
use twinset_toolkit::{Error, settings::Source};

pub use comparison::{Comparison, Validation};
pub use grid::Point;

pub trait Sweepable {
    type Settings: Clone + Serialize + DeserializeOwned;
    type Brief: Serialize + DeserializeOwned;
    /// The name of the figure that chooses.
    const METRIC: &str;
    /// Settings and tables that decide what the validation data is.
    const FIXED: &[&str];
    /// Those that have no effect on how the inputs are taken in.
    const TUNING: &[&str];

    fn settings(request: &Request) -> Result<Self::Settings, Failure>;

    fn brief(settings: Self::Settings, request: &Request, swept: bool, store: &Store) -> Result<Self::Brief, Failure>;

    /// Plans what it takes to judge each point. They differ from the brief only in [`Self::TUNING`].
    fn validate(
        brief: &Self::Brief,
        points: &[(Point, Self::Settings)],
        planner: &mut Planner,
    ) -> Vec<Result<Validation, Blocked>>;

    /// Plans the whole study, for a sweep with the winner's settings.
    fn conclude(
        brief: Self::Brief,
        winner: Option<(Self::Settings, Comparison)>,
        planner: &mut Planner,
    ) -> Result<Merged, Blocked>;
}

/// Points that can share one brief.
#[derive(Serialize, Deserialize)]
struct Family<Brief, Settings> {
    brief: Brief,
    points: Vec<(Point, Settings)>,
}

/// Each point's checked settings. Without a sweep, there is one point with no values.
pub fn settings<S: Sweepable>(request: &Request) -> Result<Vec<(Point, S::Settings)>, Failure> {
    let source = Source::at(&request.source, request.study_file.as_deref())?;
    // Reading the file once keeps an edit from splitting the grid in two.
    let request = &Request { study_file: Some(source.text.clone()), ..request.clone() };
    S::settings(request)?;
    let read = |point: Point| match S::settings(&point.applied_to(request)) {
        Ok(settings) => Ok((point, settings)),
        Err(failure) => {
            let cause = failure.to_string().replace(&Error::Flag(String::new()).to_string(), "");
            Err(source.fault(format!("in [sweep], at {point}: {cause}")).into())
        }
    };
    grid::points(&source, &request.overrides, S::FIXED)?.into_iter().map(read).collect()
}

/// Checks the settings and, if they are sound, what `needs` makes of each point's.
pub fn check<S: Sweepable>(request: &Request, needs: impl FnOnce(&[S::Settings]) -> Vec<Check>) -> Vec<Check> {
    let points = settings::<S>(request).map(|points| Vec::from_iter(points.into_iter().map(|(_, settings)| settings)));
    let others = points.as_deref().map(needs).unwrap_or_default();
    let (found, mend) = (points.map(|_| "they are valid".into()), "correct the study file or the flag");
    [Check { what: "settings".into(), found, mend }].into_iter().chain(others).collect()
}

pub fn take_in<S: Sweepable>(request: &Request, store: &Store) -> Result<Value, Failure> {
    let mut families = Vec::<Family<S::Brief, S::Settings>>::new();
    for (point, settings) in settings::<S>(request)? {
        if point.0.is_empty() {
            return Ok(json!(S::brief(settings, request, false, store)?));
        }
        match families.iter_mut().find(|family| family.points[0].0.without(S::TUNING) == point.without(S::TUNING)) {
            Some(family) => family.points.push((point, settings)),
            None => families.push(Family {
                brief: S::brief(settings.clone(), request, true, store)?,
                points: vec![(point, settings)],
            }),
        }
    }
    Ok(json!({ "sweep": families }))
}

/// The study's own brief or, in a sweep, that of the first point.
pub fn first_brief(brief: &Value) -> &Value {
    brief.get("sweep").map_or(brief, |families| &families[0]["brief"])
}

pub fn plan<S: Sweepable>(brief: &Value, planner: &mut Planner) -> Result<Merged, Blocked> {
    let Some(families) = brief.get("sweep") else { return S::conclude(S::Brief::deserialize(brief)?, None, planner) };
    let (families, mut results) = (Vec::<Family<S::Brief, S::Settings>>::deserialize(families)?, Vec::new());
    for Family { brief, points } in &families {
        results.extend(points.iter().map(|(point, _)| point.clone()).zip(S::validate(brief, points, planner)));
    }
    let comparison = Comparison::of(S::METRIC, results)?;
    let winner = families.into_iter().find_map(|Family { brief, points }| {
        points
            .into_iter()
            .find(|(point, _)| point == comparison.winner())
            .map(|(point, settings)| (brief, point, settings))
    });
    let (brief, Point(chosen), settings) = winner.ok_or(Blocked::Failed("the sweep lost its winner".into()))?;
    let table = comparison.text();
    let mut merged = S::conclude(brief, Some((settings, comparison)), planner)?;
    merged.table = format!("{table}\n{}", merged.table);
    merged.record["chosen_by_sweep"] = Value::Object(chosen.into_iter().collect());
    Ok(merged)
}
