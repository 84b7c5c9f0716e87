//! Parquet.

use std::{borrow::Cow, fs::File, panic::AssertUnwindSafe};

use itertools::Itertools;
use parquet::{
    basic::ConvertedType,
    file::reader::{FileReader, SerializedFileReader},
    record::Field,
    schema::types::{Type, TypePtr},
};

use super::{
    builder::{Builder, Built, Wanted, number},
    limits,
};

pub fn read(file: File, wanted: Wanted) -> Built {
    // The library panics on some damaged files, and on the few types that it cannot show.
    std::panic::catch_unwind(AssertUnwindSafe(|| rows(file, wanted)))
        .unwrap_or_else(|_| Err("it is damaged, or has a type of column that cannot be read".into()))
}

fn rows(file: File, wanted: Wanted) -> Built {
    let reader = SerializedFileReader::new(file)?;
    let (metadata, schema) = (reader.metadata(), reader.metadata().file_metadata().schema());
    // Records, such as the photos in a Hugging Face dataset, are never one of Twinset's columns.
    let is_plain =
        |field: &&TypePtr| field.is_primitive() || field.get_basic_info().converted_type() == ConvertedType::LIST;
    let fields = schema.get_fields().iter().filter(is_plain).cloned().collect_vec();
    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    let bytes =
        chunks.map(|chunk| chunk.uncompressed_size() as f64 + chunk.num_values() as f64 * limits::CELL_OVERHEAD as f64);
    if bytes.sum::<f64>() > wanted.most_bytes as f64 {
        return Err(limits::TOO_LARGE.into());
    }
    let mut builder = Builder::new(fields.iter().map(|field| field.name().into()), wanted)?;
    let schema = Type::group_type_builder(schema.name()).with_fields(fields).build()?;
    if !wanted.is_met_by(&builder.names) {
        return Err(wanted.lack(&builder.names).into());
    }
    for (number, row) in (1..).zip(reader.get_row_iter(Some(schema))?.take(wanted.most_rows)) {
        let row = row?;
        builder.floats.extend(
            row.get_column_iter()
                .positions(|(_, field)| matches!(field, Field::Float(_) | Field::Double(_) | Field::Decimal(_))),
        );
        builder.add_row(
            number,
            row.get_column_iter().map(|(_, field)| cell(field)).collect_vec().iter().map(|cell| &**cell),
        )?;
    }
    Ok(builder)
}

fn cell(field: &Field) -> Cow<'_, str> {
    match field {
        Field::Null => "".into(),
        Field::Str(text) => text.into(),
        // A UUID is given in full, and a picture only by its start.
        Field::Bytes(bytes) => bytes
            .as_utf8()
            .map_or_else(|_| format!("{:02x}", bytes.data().iter().take(64).format("")).into(), Cow::from),
        // By its shortest spelling, or 19.99 would become 19.9899997. A whole number this large has lost digits.
        Field::Float(value) if value.abs() >= 16_777_216.0 => format!("{value:E}").replace('E', "E+").into(),
        Field::Float(value) => number(value.to_string().parse().unwrap_or_default()).into(),
        Field::Double(value) => number(*value).into(),
        Field::Decimal(_) => field.to_string().trim_end_matches('.').to_string().into(),
        Field::ListInternal(list) => list.elements().iter().map(cell).join(", ").into(),
        other => other.to_string().into(),
    }
}
