//! Customers and items as distributions: a normal belief about how each leans towards one outcome.

use serde::{Deserialize, Serialize};
use twinset_toolkit::linear::sigmoid;

const SWEEPS: usize = 6;

/// A logistic model whose logit is the sum of one effect for each of a purchase's `N` groups.
#[derive(Serialize, Deserialize)]
pub struct Beliefs {
    base: f32,
    /// For each group, its effect's mean and variance.
    effects: Vec<(f32, f32)>,
}

impl Beliefs {
    /// Newton steps for one kind of group at a time, and the variance from the curvature at the end.
    pub fn fit<const N: usize>(examples: &[([u32; N], bool)], groups: usize, prior_variances: [f32; N]) -> Self {
        let share = (examples.iter().filter(|(_, label)| *label).count() as f32 + 0.5) / (examples.len() as f32 + 1.0);
        let base = (share / (1.0 - share)).ln();
        let (mut effects, mut logits) = (vec![(0.0f32, 0.0); groups], vec![base; examples.len()]);
        for (kind, variance) in (0..SWEEPS).flat_map(|_| prior_variances.into_iter().enumerate()) {
            let mut sums = vec![(0.0, 0.0); groups];
            for ((groups, label), logit) in examples.iter().zip(&logits) {
                let (chance, (pull, curvature)) = (sigmoid(*logit), &mut sums[groups[kind] as usize]);
                (*pull, *curvature) = (*pull + f32::from(*label) - chance, *curvature + chance * (1.0 - chance));
            }
            for ((pull, curvature), (mean, spread)) in
                sums.iter_mut().zip(&mut effects).filter(|((_, curvature), _)| *curvature > 0.0)
            {
                *spread = 1.0 / (*curvature + 1.0 / variance);
                *pull = ((*pull - *mean / variance) * *spread).clamp(-1.0, 1.0);
                *mean += *pull;
            }
            logits.iter_mut().zip(examples).for_each(|(logit, (groups, _))| *logit += sums[groups[kind] as usize].0);
        }
        Self { base, effects }
    }

    /// Each group's mean, then the logit and its variance. A group without examples has its prior.
    pub fn about<const N: usize>(
        &self,
        groups: [Option<u32>; N],
        prior_variances: [f32; N],
    ) -> impl Iterator<Item = f32> {
        let effects: [(f32, f32); N] = std::array::from_fn(|kind| {
            let known = groups[kind].map(|group| self.effects[group as usize]).filter(|(_, variance)| *variance > 0.0);
            known.unwrap_or((0.0, prior_variances[kind]))
        });
        let (logit, variance) =
            effects.iter().fold((self.base, 0.0), |sums, effect| (sums.0 + effect.0, sums.1 + effect.1));
        effects.into_iter().map(|(mean, _)| mean).chain([logit, variance])
    }
}
