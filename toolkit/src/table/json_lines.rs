//! JSON Lines: an object on each line, whose keys are the columns.

use std::{
    borrow::Cow,
    io::{BufRead, Read},
};

use encoding_rs::Encoding;
use foldhash::HashMap;
use itertools::Itertools;
use serde_json::{Map, Value};

use super::{
    builder::{Builder, Built, Wanted, number},
    decoded, limits,
};

pub fn read(mut text: impl BufRead, encoding: &'static Encoding, wanted: Wanted) -> Built {
    let (mut builder, mut places, mut bytes) = (Builder::new([], wanted)?, HashMap::default(), Vec::new());
    for line in 1.. {
        bytes.clear();
        if builder.is_full() || text.by_ref().take(limits::ROW_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        if bytes.len() > limits::ROW_BYTES {
            return Err(limits::long_row(line).into());
        }
        let json = decoded(&bytes, encoding, line)?.trim();
        if json.is_empty() {
            builder.spend(bytes.len() + limits::CELL_OVERHEAD)?;
            continue;
        }
        let object: Map<String, Value> = serde_json::from_str(&without_nan(json)).map_err(|error| {
            let cause = error
                .to_string()
                .replace("at line 1 ", "at ")
                .replace("recursion limit exceeded", "it nests past the limit of 127");
            format!("line {line} is not one JSON object: {cause}")
        })?;
        let mut cells = Vec::new();
        for (name, value) in &object {
            if !places.contains_key(name) {
                places.insert(name.clone(), builder.names.len());
                builder.add_column(name)?;
            }
            cells.resize(builder.names.len(), Cow::default());
            cells[places[name]] = cell(value);
            builder.floats.extend(value.is_f64().then_some(places[name]));
        }
        builder.add_row(line, cells.iter().map(|cell| &**cell))?;
    }
    builder.check_names()?;
    if wanted.is_met_by(&builder.names) { Ok(builder) } else { Err(wanted.lack(&builder.names).into()) }
}

fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        Value::Number(float) if float.is_f64() => number(float.as_f64().unwrap_or_default()).into(),
        Value::Array(items) => items.iter().map(cell).join(", ").into(),
        other => other.to_string().into(),
    }
}

/// Python's `json` writes a bare `NaN` for pandas' empty cells.
fn without_nan(json: &str) -> Cow<'_, str> {
    if !json.contains("NaN") {
        return json.into();
    }
    let mut is_quoted = false;
    let piece = |piece: &str| {
        let mended = if is_quoted { piece.into() } else { piece.replace("NaN", "null") };
        is_quoted = !is_quoted || (piece.len() - piece.trim_end_matches('\\').len()) % 2 == 1;
        mended
    };
    json.split('"').map(piece).join("\"").into()
}
