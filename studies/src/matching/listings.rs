//! What the matcher is given of a table.

use serde::{Deserialize, Serialize};

use super::Dense;

/// What is known of a listing besides its texts and embeddings.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Side {
    pub price: Option<f64>,
    pub market: Option<String>,
    pub colours: Vec<String>,
    pub departments: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Text {
    pub title: String,
    pub description: String,
    /// Such listings come last.
    pub in_second_table: bool,
}

impl Text {
    /// Keeps as much as the matcher reads.
    pub fn new(title: &str, description: &str, in_second_table: bool) -> Self {
        let cut = |text: &str, most| text.chars().take(most).collect();
        Self { title: cut(title, 300), description: cut(description, 1500), in_second_table }
    }

    /// Where the second of two tables starts.
    pub fn second_table(texts: &[Self]) -> Option<u32> {
        texts.iter().position(|text| text.in_second_table).filter(|row| *row > 0).map(|row| row as u32)
    }
}

pub struct Listings {
    pub texts: Vec<Text>,
    pub sides: Vec<Side>,
    /// One for each modality.
    pub vectors: Vec<Dense>,
    /// Which of them is of photos.
    pub photos: Option<usize>,
}

impl Listings {
    pub fn select(&self, rows: &[u32]) -> Self {
        Self {
            texts: rows.iter().map(|row| self.texts[*row as usize].clone()).collect(),
            sides: rows.iter().map(|row| self.sides[*row as usize].clone()).collect(),
            vectors: self.vectors.iter().map(|vectors| vectors.select(rows)).collect(),
            photos: self.photos,
        }
    }
}
