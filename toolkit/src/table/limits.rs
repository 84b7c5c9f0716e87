//! Limits far above real use, so that a broken or hostile file is refused before it fills the memory.

pub const CELL_BYTES: usize = 10 << 20;
pub const ROW_BYTES: usize = 20 << 20;
pub const COLUMNS: usize = 20_000;
/// What a cell takes in memory besides its text.
pub const CELL_OVERHEAD: usize = 16;

/// A compressed file may unpack only so far.
pub fn table_bytes(file_bytes: u64) -> u64 {
    (256 << 20) + 50 * file_bytes
}

pub const TOO_LARGE: &str =
    "it unpacks to over 256 MB plus 50 times its size, which is the limit; save it as uncompressed CSV";

pub fn long_row(line: u64) -> String {
    format!(
        "the row at line {line} is longer than the limit of {} MB, or has a quote that is never closed",
        ROW_BYTES >> 20
    )
}
