//! Metrics of a binary classifier, and the choice of its threshold. A score at or above the
//! threshold predicts the positive class; a ratio with nothing to count is 0, as in scikit-learn.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Confusion {
    pub true_positives: u64,
    pub false_positives: u64,
    pub false_negatives: u64,
    pub true_negatives: u64,
}

fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

impl Confusion {
    /// Counts `(prediction, label)` pairs.
    pub fn of(outcomes: impl IntoIterator<Item = (bool, bool)>) -> Self {
        let mut confusion = Self::default();
        outcomes.into_iter().for_each(|(predicted, label)| confusion.count(predicted, label));
        confusion
    }

    pub fn count(&mut self, predicted: bool, label: bool) {
        *match (predicted, label) {
            (true, true) => &mut self.true_positives,
            (true, false) => &mut self.false_positives,
            (false, true) => &mut self.false_negatives,
            (false, false) => &mut self.true_negatives,
        } += 1;
    }

    pub fn add(&mut self, other: &Self, times: u64) {
        self.true_positives += other.true_positives * times;
        self.false_positives += other.false_positives * times;
        self.false_negatives += other.false_negatives * times;
        self.true_negatives += other.true_negatives * times;
    }

    pub fn precision(&self) -> f64 {
        ratio(self.true_positives, self.true_positives + self.false_positives)
    }

    pub fn recall(&self) -> f64 {
        ratio(self.true_positives, self.true_positives + self.false_negatives)
    }

    pub fn f1(&self) -> f64 {
        ratio(2 * self.true_positives, 2 * self.true_positives + self.false_positives + self.false_negatives)
    }

    pub fn accuracy(&self) -> f64 {
        let right = self.true_positives + self.true_negatives;
        ratio(right, right + self.false_positives + self.false_negatives)
    }
}

impl<'a> std::iter::Sum<&'a Self> for Confusion {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total.add(part, 1));
        total
    }
}

/// Each distinct score, from the highest down, with the confusion at that threshold.
pub fn sweep(scores: &[f32], labels: &[bool]) -> Vec<(f32, Confusion)> {
    let mut ranked: Vec<(f32, bool)> = scores.iter().copied().zip(labels.iter().copied()).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut confusion = Confusion::of(labels.iter().map(|label| (false, *label)));
    let admit = |tied: &[(f32, bool)]| {
        for (_, label) in tied {
            confusion.count(true, *label);
            *if *label { &mut confusion.false_negatives } else { &mut confusion.true_negatives } -= 1;
        }
        (tied[0].0, confusion)
    };
    ranked.chunk_by(|a, b| a.0 == b.0).map(admit).collect()
}

/// The threshold with the best F1, and that F1; `None` without scores. With `grid`, the candidates
/// are that many even steps from the lowest score to the highest. Without, they lie midway between
/// neighbouring scores. The lowest of equally good candidates wins.
pub fn best_threshold(scores: &[f32], labels: &[bool], grid: Option<usize>) -> Option<(f32, f64)> {
    let sweep = sweep(scores, labels);
    let (highest, lowest) = (f64::from(sweep.first()?.0), f64::from(sweep.last()?.0));
    let candidates: Vec<f32> = match grid {
        Some(steps) => (0..steps)
            .rev()
            .map(|step| (lowest + (highest - lowest) * step as f64 / (steps - 1).max(1) as f64) as f32)
            .collect(),
        None => sweep
            .windows(2)
            .map(|pair| pair[0].0.midpoint(pair[1].0).max(pair[1].0.next_up()))
            .chain([lowest as f32])
            .collect(),
    };
    let f1_at = |threshold: f32| {
        sweep[..sweep.partition_point(|(score, _)| *score >= threshold)]
            .last()
            .map_or(0.0, |(_, confusion)| confusion.f1())
    };
    candidates.into_iter().map(|threshold| (threshold, f1_at(threshold))).max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The mean and the standard deviation, which divides by `n` as NumPy's does.
pub fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let count = values.len().max(1) as f64;
    let mean = values.iter().sum::<f64>() / count;
    (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt())
}

/// 0 of none.
pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    mean_and_deviation(&Vec::from_iter(values)).0
}

/// The mean, and half the width of its 95% interval by Student's t. One value has no interval.
pub fn mean_and_margin(values: &[f64]) -> (f64, Option<f64>) {
    const T: [f64; 5] = [12.706, 4.303, 3.182, 2.776, 2.571];
    let ((mean, deviation), freedom) = (mean_and_deviation(values), values.len().saturating_sub(1));
    // Past the table, the series in 1/freedom is within 0.003.
    let series = [2.555, 2.823, 2.372, 1.96].into_iter().fold(0.0, |sum, term| sum / freedom as f64 + term);
    (mean, (freedom > 0).then(|| T.get(freedom - 1).unwrap_or(&series) * deviation / (freedom as f64).sqrt()))
}

/// The lower of two middle values, and 0 of none.
pub fn median(values: impl IntoIterator<Item = f32>) -> f32 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f32::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}
