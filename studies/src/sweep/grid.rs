//! The table `[sweep]`, and the points that it spans.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use twinset_common::Request;
use twinset_toolkit::{Error, settings::Source};

const MOST_POINTS: usize = 10_000;

/// A value for each swept setting, by its dotted name.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Point(pub Vec<(String, Value)>);

/// Whether a dotted name is one of `names`, or lies in one of these tables.
pub fn is_among(name: &str, names: &[&str]) -> bool {
    names.contains(&name.split('.').next().unwrap_or_default())
}

/// A value as it stands in a table for people.
pub fn shown(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl Point {
    pub fn without(&self, names: &[&str]) -> Self {
        Self(self.0.iter().filter(|(name, _)| !is_among(name, names)).cloned().collect())
    }

    pub fn applied_to(&self, request: &Request) -> Request {
        let mut request = request.clone();
        self.0.iter().for_each(|(name, value)| request.overrides[name] = value.clone());
        request
    }
}

impl std::fmt::Display for Point {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|(name, value)| format!("{name}={}", shown(value)))).join(" "))
    }
}

/// Every combination. Without a sweep, that is one point with no values. A flag fixes the setting that it names.
pub fn points(source: &Source, flags: &Value, fixed: &[&str]) -> Result<Vec<Point>, Error> {
    let (mut axes, mut points) = (Vec::new(), vec![Point::default()]);
    flatten("", source.table("sweep")?, &mut axes);
    for (name, values) in axes.into_iter().filter(|(name, _)| flags[name].is_null()) {
        let fault = |cause: &str| source.fault(format!("in [sweep], `{name}` {cause}"));
        let listed = values.as_array().filter(|values| !values.is_empty());
        let listed = listed.ok_or_else(|| fault("must be a list of the values to try"))?;
        if is_among(&name, fixed) {
            return Err(fault("cannot be swept: the points would not be judged on the same validation data"));
        } else if points.len() * listed.len() > MOST_POINTS {
            return Err(fault(&format!("takes the grid past {MOST_POINTS} points")));
        }
        let distinct = || listed.iter().enumerate().filter(|(at, value)| !listed[..*at].contains(value));
        let with =
            |Point(point): &Point, value: &Value| Point([point.clone(), vec![(name.clone(), value.clone())]].concat());
        points = points.iter().flat_map(|point| distinct().map(|(_, value)| with(point, value))).collect();
    }
    Ok(points)
}

fn flatten(prefix: &str, table: Map<String, Value>, axes: &mut Vec<(String, Value)>) {
    for (name, value) in table {
        match value {
            Value::Object(inner) => flatten(&format!("{prefix}{name}."), inner, axes),
            values => axes.push((format!("{prefix}{name}"), values)),
        }
    }
}
