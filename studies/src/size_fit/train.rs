//! Training one model.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Failure, Task, TaskContext};
use twinset_models::{
    heads::{FitNet, FitObjective, FitTraining, OUTCOMES},
    training::{Parameters, Schedule, fit},
};
use twinset_toolkit::{
    classes::{Counts, mean_auc},
    metrics::Confusion,
};

use super::{
    encoding::Encoding,
    history::History,
    model::{Chances, Model, Predictor, Shop, decide},
    purchases::Purchase,
    settings::{self, Method, Settings},
};
use crate::{
    compute::{self, Supervised},
    frame::saved,
};

pub const KIND: &str = "train-size-fit";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
enum Learner {
    Majority,
    Network { settings: settings::Network, skips: bool, seed: u64 },
    History { settings: settings::History, seed: u64 },
}

pub fn task(method: Method, settings: &Settings, seed: u32) -> Task {
    let learner = match method {
        Method::Majority => Learner::Majority,
        Method::Mlp | Method::Sfnet => {
            Learner::Network { settings: settings.network.clone(), skips: method == Method::Sfnet, seed: seed.into() }
        }
        Method::History => Learner::History { settings: settings.history.clone(), seed: seed.into() },
    };
    Task::new(KIND, VERSION, json!((learner, settings.tune_decision && method != Method::Majority)))
}

fn outcomes(purchases: &[Purchase]) -> Vec<u32> {
    purchases.iter().filter_map(|purchase| purchase.outcome).collect()
}

fn shares(purchases: &[Purchase]) -> Chances {
    let count = |outcome: usize| purchases.iter().filter(|purchase| purchase.outcome == Some(outcome as u32)).count();
    std::array::from_fn(|outcome| count(outcome).max(1) as f32 / purchases.len() as f32)
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (learner, tune_decision): (Learner, bool) = context.task().params()?;
    let (train, val): (Vec<Purchase>, Vec<Purchase>) = (context.read_value("train")?, context.read_value("val")?);
    let predictor = match learner {
        Learner::Majority => Predictor::Constant(shares(&train)),
        Learner::Network { settings, skips, seed } => network(context, [&train, &val], &settings, skips, seed)?,
        Learner::History { settings, seed } => {
            Predictor::History(History::fit(&train, &settings, seed, || context.progress(0.0))?)
        }
    };
    let (chances, labels) = (predictor.predict(&val, compute::backend(context)?)?, outcomes(&val));
    let f1 = |decision: &Chances| {
        Counts::of(OUTCOMES, chances.iter().map(|chances| decide(chances, decision)).zip(labels.iter().copied()))
            .mean(Confusion::f1)
    };
    // From 5.6 down to 1, which wins among equals.
    let factors = (0..if tune_decision { 19 } else { 1 }).rev().map(|step| 1.1f32.powi(step));
    let decisions = factors.clone().cartesian_product(factors).map(|(small, large)| [small, 1.0, large]);
    let best = decisions.map(|decision| (decision, f1(&decision))).max_by(|a, b| a.1.total_cmp(&b.1));
    let ((decision, validation_f1), validation_auc) = (best.unwrap_or_default(), mean_auc(&chances, &labels));
    let (shop, learned_from) = (Shop::of(&train), train.iter().chain(&val).map(Purchase::fingerprint).collect());
    context.write("model", saved::write(&Model { predictor, decision, validation_auc, shop, learned_from })?)?;
    Ok(json!({ "validation_auc": validation_auc, "validation_f1": validation_f1 }))
}

fn network(
    context: &dyn TaskContext,
    parts: [&[Purchase]; 2],
    settings: &settings::Network,
    skips: bool,
    seed: u64,
) -> Result<Predictor, Failure> {
    let (encoding, mut parameters) =
        (Encoding::fit(parts[0], settings), Parameters::seeded(compute::backend(context)?, seed));
    let (shape, [train, val]) =
        (encoding.shape(settings, skips), parts.map(|part| (encoding.inputs(part), outcomes(part))));
    let class_weights = shares(parts[0]).map(|share| (share * OUTCOMES as f32).powf(-settings.class_weights.0 as f32));
    let training = FitTraining {
        // About 150 steps an epoch.
        batch_size: settings
            .batch_size
            .map_or((train.0.count / 256).next_power_of_two().clamp(32, 1024), |size| size.0),
        dropout: settings.dropout.0,
        class_weights,
        embedding_l2: settings.embedding_l2.0,
        contrastive: settings.contrastive.0,
        rate_decay: settings.rate_decay,
    };
    let schedule = Schedule {
        epochs: settings.epochs.0,
        patience: (settings.patience > 0).then_some(settings.patience),
        learning_rate: settings.learning_rate.0,
        weight_decay: settings.weight_decay.0.into(),
    };
    let network = &FitNet::new(&shape, &mut parameters)?;
    let objective = FitObjective { network, training, train: (&train.0, &train.1), val: (&val.0, &val.1) };
    context.write_value("curve", &fit(&parameters, &objective, schedule, seed, &Supervised(context))?)?;
    Ok(Predictor::Network { encoding, shape, weights: parameters.save()?, class_weights })
}
