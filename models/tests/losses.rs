//! The smaller studies' losses and networks against PyTorch's, which `fixtures/make_losses.py` wrote.

use std::collections::HashMap;

use candle_core::{Device, Tensor, Var};
use twinset_models::{
    Backend,
    encoders::{CosineTargets, Title, attribute_losses},
    graphs::{GcodBatch, Graph, GraphNet, GraphObjective, GraphSet, GraphShape, GraphTraining, autoencoder_losses},
    heads::{FitInputs, FitNet, FitObjective, FitShape, FitTraining},
    training::{Objective, Parameters},
};

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

fn pattern(count: usize, salt: usize) -> Vec<f32> {
    (0..count).map(|at| ((at + 1 + 7919 * salt).pow(2) * 7 % 65_521) as f32 / 32_760.0 - 1.0).collect()
}

struct Case {
    backend: Backend,
    tensors: HashMap<String, Tensor>,
    tolerance: f32,
}

impl Case {
    fn on(backend: Backend, tolerance: f32) -> Self {
        let device = if let Backend::Plain(device) = &backend { device } else { &Device::Cpu };
        let tensors =
            candle_core::safetensors::load_buffer(include_bytes!("fixtures/losses.safetensors"), device).unwrap();
        Self { backend, tensors, tolerance }
    }

    fn input(&self, name: &str) -> Var {
        Var::from_tensor(&self.tensors[name]).unwrap()
    }

    fn assert_close(&self, name: &str, found: &[f32]) {
        let expected = values(&self.tensors[name]);
        let length = |values: &mut dyn Iterator<Item = f32>| values.map(|value| value * value).sum::<f32>().sqrt();
        let error = length(&mut found.iter().zip(&expected).map(|(a, b)| a - b));
        // The floor is for what a batch norm cancels, whose gradient is rounding alone.
        let allowed = self.tolerance * length(&mut expected.iter().copied()).max(0.02);
        assert!(
            found.len() == expected.len() && error <= allowed,
            "{name} is off by {error}, of {allowed} on {:?}",
            self.backend
        );
    }

    fn check(&self, name: &str, loss: &Tensor, inputs: &[&Var]) {
        self.assert_close(name, &values(loss));
        for (at, input) in inputs.iter().enumerate() {
            self.assert_close(&format!("{name}/{at}"), &values(loss.backward().unwrap().get(input).unwrap()));
        }
    }

    fn check_network(&self, name: &str, parameters: &Parameters, objective: &impl Objective, batch: &[u32]) {
        for (key, weight) in parameters.variables() {
            let fresh =
                Tensor::from_vec(pattern(weight.elem_count(), key.len()), weight.shape(), weight.device()).unwrap();
            weight.set(&(fresh * (1.5 / (*weight.dims().last().unwrap() as f64).sqrt())).unwrap()).unwrap();
        }
        let (found, mut checked) = (objective.gradients(parameters, batch, 0).unwrap(), 0);
        self.assert_close(name, &[found.loss]);
        for ((key, _), gradient) in parameters.variables().zip(found.of_weights.iter().map(values)) {
            if self.tensors.contains_key(&format!("{name}/{key}")) {
                let projection = |salt| pattern(gradient.len(), salt).iter().zip(&gradient).map(|(a, b)| a * b).sum();
                self.assert_close(&format!("{name}/{key}"), &Vec::from_iter((0..16).map(projection)));
                checked += 1;
            }
        }
        assert_eq!(checked, self.tensors.keys().filter(|key| key.starts_with(&format!("{name}/"))).count());
    }

    fn text_losses(&self) {
        let (vectors, centres) = (self.input("vectors"), self.input("centres"));
        let matches = [true, false, true, false, true, false];
        let cosine = CosineTargets { matching: 0.93, other: 0.2 }.loss(&self.backend, &vectors, &matches).unwrap();
        self.check("cosine", &cosine, &[&vectors]);
        let titles =
            [(0, [0, 1, -1]), (0, [0, 2, 2]), (0, [-1, -1, 1]), (1, [1, 0, -1])].map(|(product_type, labels)| Title {
                product_type,
                phrases: vec![""; 3],
                attributes: labels.map(|label: i32| label.try_into().ok()).into(),
            });
        let admitted = [vec![true; 3], vec![true, true, false]];
        let [pair, triplet, classifier] =
            attribute_losses(&self.backend, [&vectors, &centres], &titles.each_ref(), &admitted).unwrap();
        self.check("pair", &pair, &[&vectors]);
        self.check("triplet", &triplet, &[&vectors]);
        self.check("classifier", &classifier, &[&vectors, &centres]);
    }

    fn graph_losses(&self) {
        let (logits, of) = (self.input("logits"), |name: &str| values(&self.tensors[name]));
        let batch = GcodBatch {
            labels: (0..9).map(|row| row % 3).collect(),
            doubts: of("doubts"),
            likeness: of("likeness"),
            accuracy: 0.7,
        };
        let [first, third] = batch.losses(&logits, &candle_nn::ops::softmax(&logits, 1).unwrap()).unwrap();
        self.check("gcod1", &first, &[&logits]);
        self.check("gcod3", &third, &[&logits]);
        let (second, slopes) =
            batch.doubt_loss(&Vec::from_iter(of("predictions").into_iter().map(|class| class as u32)));
        self.assert_close("gcod2", &[second]);
        self.assert_close("gcod2/0", &slopes);
        let moments = self.input("moments");
        let losses =
            autoencoder_losses(
                [&moments, &self.tensors["noise"], &self.tensors["features"]],
                |pairs| Ok(pairs.clone()),
            );
        for (name, loss) in ["adjacency", "edge_features", "divergence"].iter().zip(losses.unwrap()) {
            self.check(name, &loss, &[&moments]);
        }
    }

    fn size_fit_network(&self) {
        let mut parameters = Parameters::seeded(self.backend.clone(), 0);
        let shape = FitShape { slots: 7, embedding: 10, names: [2, 1], numbers: [2, 1], skips: true, batch_norm: true };
        let slots = [(80, 7), (40, 5)].map(|(count, kinds)| (0..count).map(|at| at % kinds).collect());
        let inputs = FitInputs { count: 40, slots, numbers: [pattern(80, 1), pattern(40, 2)] };
        let (labels, network) =
            (Vec::from_iter((0..40).map(|row| row % 3)), &FitNet::new(&shape, &mut parameters).unwrap());
        let class_weights = [2.0, 0.5, 3.0];
        let training = FitTraining {
            batch_size: 40,
            dropout: 0.0,
            class_weights,
            embedding_l2: 0.3,
            contrastive: 0.2,
            rate_decay: false,
        };
        let objective = FitObjective { network, training, train: (&inputs, &labels), val: (&inputs, &labels) };
        self.check_network("size_fit", &parameters, &objective, &Vec::from_iter(0..40));
    }

    fn graph_network(&self) {
        let graph = |nodes: u32| {
            let edges = Vec::from_iter((0..2 * nodes - 1).map(|edge| [edge % nodes, (3 * edge + 1) % nodes]));
            let features = [pattern(3 * edges.len(), 0), pattern(2 * nodes as usize, nodes as usize)];
            Graph::new(nodes, edges, features, Some(nodes % 3))
        };
        let (graphs, mut parameters) = (Vec::from_iter((3..9).map(graph)), Parameters::seeded(self.backend.clone(), 0));
        let (network, sets) = (
            GraphNet::new(&SHAPE, &mut parameters).unwrap(),
            [GraphSet { train: graphs.iter().collect(), val: Vec::new(), noise: None }],
        );
        let training = GraphTraining {
            batch_size: 6,
            dropout: 0.0,
            smoothing: 0.0,
            learn_noise: true,
            noise_prior: 0.05,
            side_tasks: [0.0; 3],
            subtree_penalty: 0.0,
        };
        let objective = GraphObjective::new(&network, &mut parameters, training, &sets).unwrap();
        self.check_network("graphs", &parameters, &objective, &[0, 0, 1, 2, 3, 4, 5]);
    }

    fn check_all(self, network_tolerance: f32) {
        self.text_losses();
        self.graph_losses();
        let coarser = Self { tolerance: network_tolerance, ..self };
        coarser.graph_network();
        coarser.size_fit_network();
    }
}

const SHAPE: GraphShape =
    GraphShape { node_features: 2, edge_features: 3, classes: 3, layers: 3, hidden: 64, subtrees: false };

#[test]
fn plain_candle_agrees_with_pytorch() {
    Case::on(Backend::reference(), 1e-4).check_all(2e-3);
}

#[test]
fn the_cpu_kernels_agree_with_pytorch() {
    // Gradients agree to 0.2% down to the first ReLU that rounding flips. Plain Candle holds the networks to more.
    Case::on(Backend::Fused, 2e-3).check_all(0.15);
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs a GPU and --features cuda")]
fn gpu_kernels_agree_with_pytorch() {
    Case::on(Backend::gpu().unwrap(), 5e-3).check_all(0.15);
}

#[test]
fn messages_travel_one_edge_a_layer_and_only_along_edges() {
    let network = GraphNet::new(&SHAPE, &mut Parameters::seeded(Backend::Fused, 1)).unwrap();
    // A directed path of 12 nodes with two marks. Pooling alone cannot see where on it they are.
    let chance = |marks: [u32; 2]| {
        let nodes = (0..12).flat_map(|node| if marks.contains(&node) { [9.0, 0.0] } else { [0.0, 1.0] });
        let graph =
            Graph::new(12, (1..12).map(|node| [node - 1, node]).collect(), [vec![1.0; 33], nodes.collect()], None);
        network.predict(&[&graph]).unwrap()[0][0]
    };
    assert!((chance([3, 4]) - chance([4, 5])).abs() < 1e-6, "the same pair, moved along");
    assert!((chance([3, 7]) - chance([3, 8])).abs() < 1e-6, "out of each other's reach");
    assert!((chance([3, 4]) - chance([3, 7])).abs() > 1e-4, "neighbours, and not");
}
