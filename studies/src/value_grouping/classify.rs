//! The classifier: each value goes to the nearest attribute that its product type has, or can borrow from another.

use itertools::Itertools;
use twinset_models::kernels::dot;
use twinset_toolkit::npy::Matrix;

use super::{
    corpus::{Corpus, Grouping, ProductType},
    settings,
};
use crate::compute::make_unit;

/// A seed counts as this many values that were only trusted.
pub const SEED_WEIGHT: f32 = 5.0;
/// About the share of values that open a title.
const USUAL_OPENING: f32 = 0.2;
const MOST_TRUSTED: f32 = 0.7;

#[derive(Clone, Copy)]
pub struct Verdict {
    pub attribute: u32,
    /// The cosine with that attribute's centre.
    pub likeness: f32,
    /// How far that is above the next attribute's.
    pub lead: f32,
}

/// Each value's vector in its titles, of its phrase alone, and how often it opens a title, side by side. What all of a
/// type's values share says nothing of attributes, and is taken out.
pub fn joined(corpus: &Corpus, [in_titles, alone]: [&Matrix; 2], settings: &settings::Grouping) -> Matrix {
    let mut all = Matrix { values: Vec::new(), width: in_titles.width + alone.width + 1 };
    for kind in &corpus.types {
        let centre =
            |vectors: &Matrix| sum(vectors, kind.values.clone().map(|at| (at, 1.0 / kind.values.len() as f32)));
        let parts = [(in_titles, centre(in_titles), 1.0), (alone, centre(alone), settings.alone.0 as f32)];
        for at in kind.values.clone() {
            let (first, value) = (all.values.len(), &corpus.values[at]);
            for (vectors, centre, weight) in &parts {
                let mut part = Vec::from_iter(vectors.row(at).iter().zip(centre).map(|(value, centre)| value - centre));
                make_unit(&mut part);
                all.values.extend(part.iter().map(|value| value * weight));
            }
            all.values
                .push(settings.opening.0 as f32 * (value.openings as f32 / value.count.max(1) as f32 - USUAL_OPENING));
            make_unit(&mut all.values[first..]);
        }
    }
    all
}

fn sum(vectors: &Matrix, rows: impl Iterator<Item = (usize, f32)>) -> Vec<f32> {
    let mut sums = vec![0.0; vectors.width];
    rows.for_each(|(row, weight)| {
        sums.iter_mut().zip(vectors.row(row)).for_each(|(sum, value)| *sum += weight * value)
    });
    sums
}

/// For each attribute, the direction of its trusted values among `rows`, or zeros.
pub fn centres(corpus: &Corpus, vectors: &Matrix, trusted: &Grouping, rows: std::ops::Range<usize>) -> Matrix {
    let centre = |attribute: u32| {
        let members = rows.clone().filter(|row| trusted[*row] == Some(attribute));
        let mut centre =
            sum(vectors, members.map(|row| (row, if corpus.values[row].seed.is_some() { SEED_WEIGHT } else { 1.0 })));
        make_unit(&mut centre);
        centre
    };
    Matrix { values: (0..corpus.attributes.len() as u32).flat_map(centre).collect(), width: vectors.width }
}

/// A type's verdicts, and which attributes it has. `common` holds the centres over all types.
pub fn classify(
    corpus: &Corpus,
    kind: &ProductType,
    [vectors, common]: [&Matrix; 2],
    trusted: &Grouping,
    least_share: f32,
) -> (Vec<Verdict>, Vec<bool>) {
    let (mut own, values) =
        (centres(corpus, vectors, trusted, kind.values.clone()), &corpus.values[kind.values.clone()]);
    own.values.iter_mut().zip(&common.values).for_each(|(own, common)| *own += common);
    own.values.chunks_exact_mut(common.width).for_each(make_unit);
    let cosines = Vec::from_iter(
        kind.values.clone().map(|row| Vec::from_iter(own.iter().map(|centre| dot(centre, vectors.row(row))))),
    );
    let mut admitted = vec![true; own.rows()];
    loop {
        let verdict = |(cosines, value): (&Vec<f32>, &super::corpus::Value)| {
            let open = (0..).zip(cosines).filter(|(attribute, _)| admitted[*attribute as usize]);
            let mut best = open.k_largest_by(2, |a, b| a.1.total_cmp(b.1).then(b.0.cmp(&a.0)));
            let ((attribute, likeness), next) =
                (best.next().unwrap_or((0, &0.0)), best.next().map_or(0.0, |(_, cosine)| *cosine));
            Verdict { attribute: value.seed.unwrap_or(attribute), likeness: *likeness, lead: likeness - next }
        };
        let verdicts = Vec::from_iter(cosines.iter().zip(values).map(verdict));
        // A borrowed attribute that few values choose is one that this type does not have. The rarest goes first.
        let (sizes, is_seeded) = (verdicts.iter().counts_by(|verdict| verdict.attribute), |at: u32| {
            values.iter().any(|value| value.seed == Some(at))
        });
        let borrowed = (0..own.rows() as u32).filter(|at| admitted[*at as usize] && !is_seeded(*at));
        match borrowed.map(|at| (sizes.get(&at).copied().unwrap_or(0), at)).min() {
            Some((size, rarest)) if (size as f32) < least_share * values.len() as f32 => {
                admitted[rarest as usize] = false
            }
            _ => return (verdicts, admitted),
        }
    }
}

/// What the next round learns from: the seeds, always, and of each attribute the `share` with the clearest lead that
/// the combined grouping agrees on.
pub fn trust(corpus: &Corpus, verdicts: &[Verdict], combined: &Grouping, share: f32) -> Grouping {
    let mut trusted = Vec::from_iter(corpus.values.iter().map(|value| value.seed));
    for kind in &corpus.types {
        for (attribute, mut members) in kind.values.clone().into_group_map_by(|at| verdicts[*at].attribute) {
            members.sort_by(|a, b| verdicts[*b].lead.total_cmp(&verdicts[*a].lead));
            members.truncate((members.len() as f32 * share.min(MOST_TRUSTED)) as usize);
            members
                .into_iter()
                .filter(|at| combined[*at] == Some(attribute))
                .for_each(|at| trusted[at] = Some(attribute));
        }
    }
    trusted
}
