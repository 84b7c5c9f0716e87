//! The `twinset` binary, driven as a user drives it, on the example catalog and tiny random models.

mod cross_encoder;
mod disasters;
mod duplicates;
mod embed;
mod errors;
mod faults;
mod files;
mod inputs;
mod leaks;
mod llm;
mod network;
mod own_server;
mod parts;
mod released;
mod results;
mod reuse;
mod rig;
mod s3;
mod scripted_server;
mod setup;
mod slurm;
mod small_studies;
mod stores;
mod sweeps;
mod upkeep;
