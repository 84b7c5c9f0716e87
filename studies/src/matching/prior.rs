//! A pair's logit by fixed weights: all that an untrained matcher has, and what trees start from.
//!
//! The weights are a logistic regression on the validation parts of four catalogs; see `docs/matcher.md`.

use twinset_toolkit::clusters::Pair;

use super::{
    crowd::Crowd,
    pool::{Likeness, MISSING, Pool},
    title::Comparison,
};

pub fn logit(pool: &Pool, crowd: Option<&Crowd>, pair: Pair, likeness: &Likeness, titles: &Comparison) -> f32 {
    let [a, b] = &titles.lacks;
    let present = |view: &usize| likeness.views[*view] != MISSING;
    let photos = pool.photos.map(|at| pool.sparse.len() + at).filter(present);
    // Each with its weight for a pair alone, and in a table.
    let evidence = [
        (1.0, [-4.7, -3.23]),
        (likeness.trigrams[0], [0.5, 0.0]),
        (likeness.trigrams[1], [5.8, 3.47]),
        (a.numbers.min(b.numbers).min(2.0), [-0.38, -0.46]),
        (a.numbers.max(b.numbers).min(2.0), [-0.17, -0.02]),
        (a.codes.min(b.codes).min(1.0), [-1.18, -0.99]),
        (a.code_found.max(b.code_found).min(8.0) / 8.0, [2.37, 2.16]),
        (titles.quantities_differ.min(1.0), [-1.24, -1.25]),
        (titles.quantities_agree.min(1.0), [0.11, 0.03]),
        (pool.price_gap(pair).map_or(0.0, |gap| gap.min(1.5) - 0.5), [-1.96, -1.54]),
        (f32::from(photos.is_some()), [-5.46, -1.96]),
        (photos.map_or(0.0, |view| likeness.views[view]), [5.06, 2.09]),
    ];
    let own: f32 = evidence.iter().map(|(value, weights)| value * weights[usize::from(crowd.is_some())]).sum();
    let Some(crowd) = crowd else { return own };
    // By rank: the weights of the smaller and of the larger margin.
    let standing = |view: usize, weights: [[f32; 2]; 3]| {
        let margins = crowd.margins(pair, likeness, view).into_iter().flatten();
        margins.zip(weights.as_flattened()).map(|(margin, weight)| margin.clamp(-0.6, 0.6) * weight).sum::<f32>()
    };
    let texts = Some(likeness.plain_mean()).filter(present);
    own + texts.map_or(0.0, |view| 0.81 * likeness.views[view] + standing(view, [[0.31, 2.64], [0.0; 2], [0.55, 2.71]]))
        + photos.map_or(0.0, |view| standing(view, [[2.18; 2], [2.12; 2], [2.28; 2]]))
}
