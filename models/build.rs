//! With the feature `cuda`, compiles Twinset's GPU kernels to PTX.

use std::{env, path::Path, process::Command};

const SOURCES: [&str; 3] = ["layers", "attention", "learning"];

fn main() {
    println!("cargo::rerun-if-changed=src/gpu/kernels");
    let (Some(_), Some(out)) = (env::var_os("CARGO_FEATURE_CUDA"), env::var_os("OUT_DIR")) else { return };
    let mut nvcc = Command::new("nvcc");
    // The driver translates this for any GPU that has bf16.
    nvcc.args(["--ptx", "--use_fast_math", "-arch=compute_80", "-std=c++17", "-x", "cu", "/dev/null"]);
    nvcc.args(SOURCES.iter().flat_map(|name| ["--pre-include".into(), format!("src/gpu/kernels/{name}.cuh")]));
    let status = nvcc.arg("-o").arg(Path::new(&out).join("kernels.ptx")).status();
    assert!(status.is_ok_and(|status| status.success()), "nvcc failed or is missing; see deploy/cargo-cuda.sh");
}
