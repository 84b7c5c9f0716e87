//! Where and how tensors are computed.

use candle_core::Device;

use crate::{Error, Result, kernels::Isa};

#[derive(Clone, Debug)]
pub enum Backend {
    /// Twinset's own CPU kernels.
    Fused,
    /// Plain Candle: the path for CUDA, and on the CPU the reference for the kernels.
    Plain(Device),
}

impl Backend {
    pub fn reference() -> Self {
        Self::Plain(Device::Cpu)
    }

    /// The first visible GPU. There is no falling back to the CPU.
    pub fn gpu() -> Result<Self> {
        if !cfg!(feature = "cuda") {
            return Err(Error::NoGpu("this build has no CUDA support; build with `--features cuda`".into()));
        }
        // A stream of its own: threads that share a model then share its order of work, and separate
        // trainings overlap. Candle's default, a stream for each thread, would give neither.
        Device::new_cuda_with_stream(0).map(Self::Plain).map_err(|error| Error::NoGpu(error.to_string()))
    }

    pub(crate) fn device(&self) -> &Device {
        match self {
            Self::Fused => &Device::Cpu,
            Self::Plain(device) => device,
        }
    }
}

/// The processor, and the kernels chosen for it.
pub fn cpu_name() -> String {
    let listing = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = listing.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    format!("{} ({})", model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()), Isa::current().name())
}

pub fn gpu_name() -> Result<String> {
    match Backend::gpu()?.device() {
        #[cfg(feature = "cuda")]
        Device::Cuda(gpu) => gpu.cuda_stream().context().name().map_err(|error| Error::NoGpu(error.to_string())),
        other => Ok(format!("{:?}", other.location())),
    }
}
