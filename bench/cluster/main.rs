//! The original study's workload on 1 to 64 simulated GPUs, under the real scheduler and Slurm allocator.
//!
//!     cargo bench -p twinset-coordinator --bench cluster

mod assumed;
mod cluster;
mod worker;
mod workload;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use cluster::Cluster;
use worker::Use;

const RUNS: u64 = 10;
const HOUR: f64 = 3600.0;

/// Means over the runs, in hours.
#[derive(Default)]
struct Mean {
    hours: f64,
    /// No schedule beats the longer of the critical path and the GPUs' even share of the work.
    bound: f64,
    critical_path: f64,
    uses: [f64; 6],
}

fn simulate(gpus: usize, with_cross_encoder: bool) -> Mean {
    let (mut mean, scale) = (Mean::default(), RUNS as f64 * HOUR);
    for seed in 0..RUNS {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let steps = workload::plan(with_cross_encoder, &mut rng);
        let (outcome, critical_path) = (Cluster::new(&steps, gpus, rng).run(), workload::critical_path(&steps));
        mean.hours += outcome.seconds / scale;
        mean.bound += critical_path.max(outcome.uses[Use::Work as usize] / gpus as f64) / scale;
        mean.critical_path += critical_path / scale;
        mean.uses.iter_mut().zip(outcome.uses).for_each(|(sum, seconds)| *sum += seconds / scale);
    }
    mean
}

fn main() {
    for (with_cross_encoder, methods) in [(false, "The default methods"), (true, "With `cross-encoder` too")] {
        let curve = [1, 2, 4, 8, 16, 32, 64].map(|gpus| (gpus, simulate(gpus, with_cross_encoder)));
        let one = &curve[0].1;
        println!("{methods}, simulated {RUNS} times. The critical path is {:.2} hours.\n", one.critical_path);
        println!("| GPUs | hours | bound | speed-up | efficiency | work | lost | loading | on CPU | idle | not held |");
        println!("|{}", "---:|".repeat(11));
        for (gpus, Mean { hours, bound, uses, .. }) in &curve {
            let (speed_up, gpus) = (one.hours / hours, *gpus as f64);
            let shares = uses.map(|used| format!(" {:.1}% |", 100.0 * used / (gpus * hours))).concat();
            println!("| {gpus} | {hours:.2} | {bound:.2} | {speed_up:.1} | {:.0}% |{shares}", 100.0 * speed_up / gpus);
        }
        println!();
    }
}
