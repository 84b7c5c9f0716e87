//! The `twinset` binary, driven as a user drives it, on the example catalog and tiny random models.

mod disasters;
mod embed;
mod errors;
mod faults;
mod inputs;
mod leaks;
mod network;
mod parts;
mod results;
mod reuse;
mod rig;
mod s3;
mod slurm;
mod stores;
mod sweeps;
mod upkeep;
mod cross_encoder;
mod llm;
mod own_server;
mod scripted_server;
