//! A seeded simulation drives the real scheduler through crashes, delays, duplicates, partitions
//! and restarts. Workers, the network, the store and planning are models.

mod audit;
mod faults;
mod world;

use world::World;

/// Runs worlds, one for each seed, until they have met this many faults.
fn survive(faults: u64) {
    let (mut met, mut seed) = (0, 0);
    while met < faults {
        met += World::new(seed).run();
        seed += 1;
    }
    println!("{met} faults in {seed} worlds");
}

#[test]
fn every_study_ends_through_thousands_of_faults() {
    survive(20_000);
}

#[test]
#[ignore = "takes about a minute"]
fn every_study_ends_through_a_million_faults() {
    survive(1_000_000);
}
