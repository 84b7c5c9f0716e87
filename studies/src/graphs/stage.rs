//! One stage of training one network: pretraining, fine-tuning or GCOD.

use std::collections::BTreeMap;

use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Digest, Failure, Task, TaskContext};
use twinset_models::{
    Backend,
    graphs::{Graph, GraphNet, GraphObjective, GraphSet, GraphShape, GraphTraining, Refining},
    likeliest,
    training::{Parameters, Schedule, fit},
};
use twinset_toolkit::{classes::Counts, metrics::Confusion};

use super::{Inputs, Settings, file::Shards, settings};
use crate::{
    compute::{self, Supervised},
    frame::saved::{self, Saved},
};

pub const KIND: &str = "train-graphs";
const VERSION: u32 = 1;
/// Each cycle validates on its own one of at least this many folds, and no stage of it trains on that.
const FOLDS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Pretraining,
    /// Pretraining's schedule on one set, to show what the other sets add.
    Alone,
    FineTuning,
    Gcod,
}

impl Stage {
    pub fn title(self) -> &'static str {
        ["pretraining", "training alone", "fine-tuning", "GCOD"][self as usize]
    }
}

/// A model file.
#[derive(Serialize, Deserialize)]
pub struct Network {
    pub shape: GraphShape,
    /// A safetensors file.
    weights: Vec<u8>,
    /// For each set that it was trained on last: the chance of each label, given each true class.
    pub noise: BTreeMap<String, Vec<Vec<f32>>>,
    /// Against noisy labels that it was not trained on.
    pub validation_f1: f64,
}

impl Saved for Network {
    const WHAT: &str = "Twinset graph model";
    const FORMAT: u32 = 1;
}

impl Network {
    pub fn open(&self, backend: Backend) -> Result<GraphNet, Failure> {
        Ok(GraphNet::new(&self.shape, &mut Parameters::saved(backend, &self.weights)?)?)
    }
}

impl settings::Network {
    pub fn shape(&self, [edge_features, node_features]: [usize; 2], classes: usize) -> GraphShape {
        let (layers, hidden, subtrees) = (self.layers.0, self.hidden.0, self.subtrees);
        GraphShape { node_features, edge_features, classes, layers, hidden, subtrees }
    }
}

#[derive(Serialize, Deserialize)]
struct Params {
    sets: Vec<(String, Shards)>,
    shape: GraphShape,
    training: GraphTraining,
    schedule: Schedule,
    gcod: bool,
    seed: u32,
    cycle: usize,
    folds: usize,
}

/// What a stage found: each training graph's row, label, and how much GCOD doubts that label, from 0 to 1.
pub type Suspicions = Vec<(u32, u32, f32)>;

pub fn task(
    stage: Stage,
    settings: &Settings,
    inputs: &Inputs,
    sets: Vec<(String, Shards)>,
    (seed, cycle): (u32, usize),
) -> Task {
    let (known, training) = (&inputs.shape, &settings.training);
    let shape = match inputs.start {
        Some(_) => known.clone(),
        None => settings.network.shape([known.edge_features, known.node_features], known.classes),
    };
    let (epochs, rate, patience) = match (stage, &settings.pretraining, [&settings.fine_tuning, &settings.gcod]) {
        (Stage::Pretraining | Stage::Alone, own, _) => (own.epochs, own.learning_rate, own.patience),
        (Stage::FineTuning, _, [own, _]) | (Stage::Gcod, _, [_, own]) => (own.epochs, own.learning_rate, own.patience),
    };
    // The penalty is for all the graphs that the weights have learned from.
    let seen = inputs.sets.values().filter_map(|set| set.train.as_ref()).map(|train| train.graphs).sum::<usize>();
    let seen = if stage == Stage::Alone { sets[0].1.graphs } else { seen };
    let params = Params {
        shape,
        training: GraphTraining {
            batch_size: training.batch_size.0,
            dropout: training.dropout.0,
            smoothing: training.smoothing.0,
            learn_noise: training.learn_noise,
            noise_prior: training.noise_prior.0,
            side_tasks: [training.reconstruction, training.denoising, training.divergence]
                .map(|weight| weight.0 as f32),
            subtree_penalty: training.subtree_l2.0 / seen as f64,
        },
        schedule: Schedule {
            epochs: epochs.0,
            patience: (patience > 0).then_some(patience),
            learning_rate: rate.0,
            weight_decay: 0.0,
        },
        gcod: stage == Stage::Gcod,
        seed,
        cycle,
        folds: FOLDS.max(settings.cycles.0),
        sets,
    };
    let task = Task::new(KIND, VERSION, json!(params)).followed_by([3, 1, 2, 1][stage as usize]);
    params.sets.iter().fold(task, |task, (name, shards)| shards.attach(task, name))
}

/// The counts of graphs that all have labels.
pub fn counts(graphs: &[&Graph], chances: &[Vec<f32>]) -> Counts {
    let outcomes = Vec::from_iter(
        chances.iter().zip(graphs).filter_map(|(chances, graph)| Some((likeliest(chances), graph.label?))),
    );
    Counts::of(outcomes.iter().map(|(a, b)| *a.max(b) as usize + 1).max().unwrap_or(0), outcomes)
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let Params { sets: files, shape, training, schedule, gcod, seed, cycle, folds } = context.task().params()?;
    let start = context
        .task()
        .inputs
        .contains_key("start")
        .then(|| saved::read::<Network>(&context.read("start")?))
        .transpose()?;
    let graphs = files.iter().map(|(name, shards)| shards.read(context, name)).collect::<Result<Vec<_>, _>>()?;
    let (mut sets, mut trained_rows) = (Vec::new(), Vec::new());
    for ((name, _), graphs) in files.iter().zip(&graphs) {
        let mut rows = Vec::from_iter(0..graphs.len());
        rows.shuffle(&mut ChaCha8Rng::seed_from_u64(seed.into()));
        let (val, train): (Vec<_>, Vec<_>) =
            rows.into_iter().enumerate().partition(|(place, _)| place % folds == cycle);
        let of = |rows: &[(usize, usize)]| rows.iter().map(|(_, row)| &graphs[*row]).collect();
        let noise = start.as_ref().and_then(|start| start.noise.get(name).cloned());
        sets.push(GraphSet { train: of(&train), val: of(&val), noise });
        trained_rows = train;
    }
    let (backend, seed) = (compute::backend(context)?, Digest::of(format!("{seed}/{cycle}/{gcod}")).to_u64());
    let mut parameters = match &start {
        Some(start) => Parameters::saved(backend, &start.weights)?,
        None => Parameters::seeded(backend, seed),
    };
    let network = GraphNet::new(&shape, &mut parameters)?;
    let plain = GraphObjective::new(&network, &mut parameters, training, &sets)?;
    let curve = if gcod {
        let refining = Refining::new(&plain, &mut parameters)?;
        let curve = fit(&parameters, &refining, schedule, seed, &Supervised(context))?;
        let found = trained_rows.iter().zip(&sets[0].train).zip(refining.suspicions()?);
        let found =
            found.map(|(((_, row), graph), suspicion)| (*row as u32, graph.label.unwrap_or_default(), suspicion));
        context.write_value("suspicions", &Suspicions::from_iter(found))?;
        curve
    } else {
        fit(&parameters, &plain, schedule, seed, &Supervised(context))?
    };
    let (val, mut noise) = (Vec::from_iter(sets.iter().flat_map(|set| set.val.iter().copied())), BTreeMap::new());
    for (at, (name, _)) in files.iter().enumerate() {
        noise.extend(plain.learned_noise(at)?.map(|learned| (name.clone(), learned)));
    }
    let validation_f1 = counts(&val, &network.predict(&val)?).mean(Confusion::f1);
    context.write("model", saved::write(&Network { shape, weights: parameters.save()?, noise, validation_f1 })?)?;
    context.write_value("curve", &curve)?;
    Ok(json!({ "epochs": curve.len(), "validation_f1": validation_f1 }))
}
