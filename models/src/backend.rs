//! Where and how tensors are computed.

use candle_core::Device;

use crate::{Error, Result, kernels::Isa};

#[derive(Clone, Debug)]
pub enum Backend {
    /// Twinset's own CPU kernels.
    Fused,
    /// Plain Candle: on the CPU the reference for all kernels, and on a GPU what surrounds its kernels.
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
        let device = Device::new_cuda_with_stream(0).map_err(|error| Error::NoGpu(error.to_string()))?;
        #[cfg(feature = "cuda")]
        tune(device.as_cuda_device()?).map_err(|error| Error::NoGpu(error.to_string()))?;
        Ok(Self::Plain(device))
    }

    pub(crate) fn device(&self) -> &Device {
        match self {
            Self::Fused => &Device::Cpu,
            Self::Plain(device) => device,
        }
    }
}

/// Makes allocating a tensor cheap. By default each gets two events, and the driver's pool hands
/// its memory back whenever a stream is waited for, which is at every training step.
#[cfg(feature = "cuda")]
fn tune(gpu: &candle_core::CudaDevice) -> Result<(), candle_core::cuda::cudarc::driver::DriverError> {
    use candle_core::cuda::cudarc::driver::sys;
    // TF32, which rounds about as much as the CPU's kernels do.
    candle_core::cuda::set_gemm_reduced_precision_f32(true);
    let (mut pool, mut keep) = (std::ptr::null_mut(), u64::MAX);
    // SAFETY: events order work between streams, and a device's tensors only ever use its one stream.
    // The two calls get pointers to live values of the types that the driver documents.
    unsafe {
        gpu.disable_event_tracking();
        sys::cuDeviceGetDefaultMemPool(&mut pool, gpu.cuda_stream().context().cu_device()).result()?;
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut keep).cast()).result()
    }
}

/// Hands the memory that the driver's pool has kept back to the GPU, for another process to use.
pub fn release_gpu() {
    #[cfg(feature = "cuda")]
    if let Ok(Backend::Plain(Device::Cuda(gpu))) = Backend::gpu() {
        use candle_core::cuda::cudarc::driver::sys;
        let (context, mut pool) = (gpu.cuda_stream().context().clone(), std::ptr::null_mut());
        // SAFETY: the first call fills in the pool that the second is given. Trimming frees only what is unused.
        let trim = || unsafe {
            sys::cuDeviceGetDefaultMemPool(&raw mut pool, context.cu_device()).result()?;
            sys::cuMemPoolTrimTo(pool, 0).result()
        };
        if let Err(error) = context.synchronize().and_then(|()| { trim }()) {
            tracing::warn!("the GPU's memory could not be released: {error}");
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
