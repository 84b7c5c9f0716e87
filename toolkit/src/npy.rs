//! NumPy's `.npy` files.

use std::{io, ops::Range};

use npyz::{DType, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder};

/// Row after row.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Matrix {
    pub values: Vec<f32>,
    pub width: usize,
}

impl Matrix {
    pub fn rows(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.width..][..self.width]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(self.width)
    }

    pub fn select(&self, rows: impl IntoIterator<Item = u32>) -> Self {
        let values = Vec::from_iter(rows.into_iter().map(|row| self.row(row as usize))).concat();
        Self { values, width: self.width }
    }
}

/// The file, with its elements' kind and size. `advice` says how to save an array that can be read.
fn open<'a>(bytes: &'a [u8], dimensions: usize, advice: &str) -> io::Result<(NpyFile<&'a [u8]>, TypeChar, u64)> {
    // The library would make room for a header of any length.
    if let [_, _, _, _, _, _, 2..=255, _, _, _, a, b, ..] = bytes
        && (*a, *b) != (0, 0)
    {
        return Err(io::Error::other(format!("it is no .npy file; {advice}")));
    }
    let file =
        NpyFile::new(bytes).map_err(|error| io::Error::other(format!("it is no .npy file ({error}); {advice}")))?;
    let (DType::Plain(kind), false) = (file.dtype(), file.uses_pickled_array()) else {
        return Err(io::Error::other(format!("it holds Python objects or records; {advice}")));
    };
    if file.shape().len() != dimensions || file.shape()[1..].contains(&0) {
        return Err(io::Error::other(format!(
            "its shape is {:?}, and it must have {dimensions} dimension(s)",
            file.shape()
        )));
    }
    if file.shape().iter().map(|size| *size as f64).product::<f64>() * kind.num_bytes().unwrap_or(0) as f64
        > bytes.len() as f64
    {
        return Err(io::Error::other("it is cut off"));
    }
    Ok((file, kind.type_char(), kind.num_bytes().unwrap_or(0) as u64))
}

/// Reads finite floats of any precision, byte order and layout.
pub fn read_matrix(bytes: &[u8]) -> io::Result<Matrix> {
    let advice = "save it with `np.save(path, np.asarray(vectors, np.float32))`";
    let (file, kind, size) = open(bytes, 2, advice)?;
    let (rows, width, order) = (file.shape()[0] as usize, file.shape()[1] as usize, file.order());
    let mut values: Vec<f32> = match (kind, size) {
        (TypeChar::Float, 2) => file.into_vec::<half::f16>()?.into_iter().map(f32::from).collect(),
        (TypeChar::Float, 4) => file.into_vec()?,
        (TypeChar::Float, 8) => file.into_vec::<f64>()?.into_iter().map(|value| value as f32).collect(),
        _ => return Err(io::Error::other(format!("it does not hold floats; {advice}"))),
    };
    if order == Order::Fortran {
        values = (0..values.len()).map(|at| values[at % width * rows + at / width]).collect();
    }
    match values.iter().position(|value| !value.is_finite()) {
        Some(at) => Err(io::Error::other(format!(
            "row {} holds NaN or infinity; write zeros for a missing vector (`np.nan_to_num`)",
            at / width
        ))),
        None => Ok(Matrix { values, width }),
    }
}

/// Reads ids or labels, saved as integers or as strings.
pub fn read_names(bytes: &[u8]) -> io::Result<Vec<String>> {
    fn shown<T: npyz::Deserialize + ToString>(file: NpyFile<&[u8]>) -> io::Result<Vec<String>> {
        Ok(file.into_vec::<T>()?.iter().map(T::to_string).collect())
    }
    let advice = "save it with `np.save(path, np.asarray(ids, str))`";
    match open(bytes, 1, advice)? {
        (file, TypeChar::UnicodeStr | TypeChar::ByteStr, _) => file.into_vec(),
        (file, TypeChar::Int, 2) => shown::<i16>(file),
        (file, TypeChar::Int, 4) => shown::<i32>(file),
        (file, TypeChar::Int, 8) => shown::<i64>(file),
        (file, TypeChar::Int, 1) => shown::<i8>(file),
        (file, TypeChar::Uint, 1) => shown::<u8>(file),
        (file, TypeChar::Uint, 2) => shown::<u16>(file),
        (file, TypeChar::Uint, 4) => shown::<u32>(file),
        (file, TypeChar::Uint, 8) => shown::<u64>(file),
        _ => Err(io::Error::other(format!("it holds neither integers nor strings; {advice}"))),
    }
}

pub fn write_matrix(matrix: &Matrix) -> io::Result<Vec<u8>> {
    let (written, mut file) = Written::zeros(matrix.rows(), matrix.width)?;
    written.set(&mut file, 0, 0, &matrix.values);
    Ok(file)
}

/// The layout of a matrix that Twinset writes, for working on a large one without a copy.
pub struct Written {
    pub rows: usize,
    width: usize,
    /// The header's length.
    start: usize,
}

impl Written {
    pub fn zeros(rows: usize, width: usize) -> io::Result<(Self, Vec<u8>)> {
        let mut file = Vec::new();
        // The writer is dropped after its header.
        WriteOptions::<f32>::new().default_dtype().shape(&[rows as u64, width as u64]).writer(&mut file).begin_nd()?;
        let start = file.len();
        file.resize(start + rows * width * 4, 0);
        Ok((Self { rows, width, start }, file))
    }

    pub fn open(file: &[u8]) -> io::Result<Self> {
        let (header, ..) = open(file, 2, "")?;
        let [rows, width] = [0, 1].map(|axis| header.shape()[axis] as usize);
        Ok(Self { rows, width, start: file.len().checked_sub(rows * width * 4).ok_or(io::ErrorKind::UnexpectedEof)? })
    }

    fn place(&self, row: usize, column: usize) -> usize {
        self.start + (row * self.width + column) * 4
    }

    pub fn set(&self, file: &mut [u8], row: usize, column: usize, values: &[f32]) {
        let cells = file[self.place(row, column)..].as_chunks_mut().0;
        cells.iter_mut().zip(values).for_each(|(cell, value)| *cell = value.to_le_bytes());
    }

    pub fn block(&self, file: &[u8], rows: Range<usize>, columns: Range<usize>) -> Vec<f32> {
        let mut values = Vec::with_capacity(rows.len() * columns.len());
        for row in rows {
            let cells = file[self.place(row, columns.start)..self.place(row, columns.end)].as_chunks().0;
            values.extend(cells.iter().map(|cell| f32::from_le_bytes(*cell)));
        }
        values
    }
}

/// As fixed-width strings, which NumPy loads without pickle.
pub fn write_names(names: &[String]) -> io::Result<Vec<u8>> {
    let longest = names.iter().map(|name| name.chars().count()).max().unwrap_or(0).max(1);
    let dtype = DType::Plain(format!("<U{longest}").parse().map_err(io::Error::other)?);
    let mut bytes = Vec::new();
    let mut writer =
        WriteOptions::<str>::new().dtype(dtype).shape(&[names.len() as u64]).writer(&mut bytes).begin_nd()?;
    names.iter().try_for_each(|name| writer.push(name))?;
    writer.finish().map(|()| bytes)
}
