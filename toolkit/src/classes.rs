//! Metrics of a classifier with any number of classes, averaged over classes as scikit-learn's `macro` is.

use crate::metrics::{Confusion, mean_and_deviation, sweep};

/// Counts by label, then by prediction.
pub struct Counts(pub Vec<Vec<u64>>);

impl Counts {
    /// Of `(prediction, label)` pairs.
    pub fn of(classes: usize, outcomes: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let mut counts = vec![vec![0; classes]; classes];
        outcomes.into_iter().for_each(|(predicted, label)| counts[label as usize][predicted as usize] += 1);
        Self(counts)
    }

    /// Over the classes that occur as a label or as a prediction.
    pub fn mean(&self, metric: fn(&Confusion) -> f64) -> f64 {
        let against_the_rest = |(class, row): (usize, &Vec<u64>)| Confusion {
            true_positives: row[class],
            false_negatives: row.iter().sum::<u64>() - row[class],
            false_positives: self.0.iter().map(|row| row[class]).sum::<u64>() - row[class],
            true_negatives: 0,
        };
        let occurring = self.0.iter().enumerate().map(against_the_rest).filter(|each| *each != Confusion::default());
        mean_and_deviation(&Vec::from_iter(occurring.map(|each| metric(&each)))).0
    }

    pub fn accuracy(&self) -> f64 {
        let right: u64 = self.0.iter().enumerate().map(|(class, row)| row[class]).sum();
        right as f64 / self.0.iter().flatten().sum::<u64>().max(1) as f64
    }
}

/// The area under the ROC curve of each class against the rest. A class with no row, or with all, has none.
pub fn mean_auc<const N: usize>(chances: &[[f32; N]], labels: &[u32]) -> f64 {
    let area = |class: usize| {
        let is_class = Vec::from_iter(labels.iter().map(|label| *label as usize == class));
        let (mut last, mut doubled) = (Confusion::default(), 0);
        for (_, next) in sweep(&Vec::from_iter(chances.iter().map(|row| row[class])), &is_class) {
            doubled += (next.false_positives - last.false_positives) * (next.true_positives + last.true_positives);
            last = next;
        }
        let pairs = last.true_positives * last.false_positives;
        (pairs > 0).then(|| doubled as f64 / (2 * pairs) as f64)
    };
    let areas = Vec::from_iter((0..N).filter_map(area));
    if areas.is_empty() { 0.5 } else { mean_and_deviation(&areas).0 }
}
