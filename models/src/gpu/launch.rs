//! Starting a kernel on tensors, and entering its result into Candle's graph.

use candle_core::{
    CpuStorage, CudaStorage, CustomOp3, DType, Layout, Result, Shape, Storage, Tensor,
    backend::{BackendDevice, BackendStorage},
    bail,
    cuda::{
        CudaStorageSlice, WrapErr,
        cudarc::driver::{DevicePtr, LaunchConfig, PushKernelArg},
    },
};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));
pub const BLOCK: usize = 256;

/// Each becomes 8 bytes: a pointer, a `count` or a `double`.
pub enum Argument<'a> {
    /// Contiguous. `None` is a null pointer.
    Tensor(Option<&'a Tensor>),
    Count(usize),
    Number(f64),
}

impl<'a> From<&'a Tensor> for Argument<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(Some(tensor))
    }
}

impl<'a> From<Option<&'a Tensor>> for Argument<'a> {
    fn from(tensor: Option<&'a Tensor>) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<usize> for Argument<'_> {
    fn from(count: usize) -> Self {
        Self::Count(count)
    }
}

impl From<f64> for Argument<'_> {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

fn address(tensor: &Tensor) -> Result<u64> {
    let (storage, layout) = tensor.storage_and_layout();
    let (Storage::Cuda(storage), true) = (&*storage, layout.is_contiguous()) else {
        bail!("a GPU kernel needs contiguous tensors on the GPU")
    };
    let stream = storage.device.cuda_stream();
    let start = match &storage.slice {
        CudaStorageSlice::F32(values) => values.device_ptr(&stream).0,
        CudaStorageSlice::BF16(values) => values.device_ptr(&stream).0,
        CudaStorageSlice::U32(values) => values.device_ptr(&stream).0,
        _ => bail!("no GPU kernel takes {:?}", tensor.dtype()),
    };
    Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
}

/// Runs at least `threads` threads, on the stream of the first argument's device.
pub fn start(kernel: &str, threads: usize, arguments: &[Argument]) -> Result<()> {
    let Some(Argument::Tensor(Some(first))) = arguments.first() else { bail!("{kernel} has no device") };
    if threads == 0 {
        return Ok(());
    }
    let word = |argument: &Argument| match argument {
        Argument::Tensor(tensor) => tensor.map_or(Ok(0), address),
        Argument::Count(count) => Ok(*count as u64),
        Argument::Number(number) => Ok(number.to_bits()),
    };
    let words = arguments.iter().map(word).collect::<Result<Vec<u64>>>()?;
    let function = first.device().as_cuda_device()?.get_or_load_custom_func(kernel, "twinset", PTX)?;
    let mut builder = function.builder();
    for word in &words {
        builder.arg(word);
    }
    let (grid_dim, block_dim) = ((threads.div_ceil(BLOCK) as u32, 1, 1), (BLOCK as u32, 1, 1));
    // SAFETY: this module's callers pass each kernel its arguments in order, with counts taken from the tensors' own
    // shapes. The tensors are freed on the same stream, so not before the kernel has run.
    unsafe { builder.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }) }.w().map(drop)
}

macro_rules! launch {
    ($kernel:expr, $threads:expr, $($argument:expr),+ $(,)?) => {
        $crate::gpu::launch::start($kernel, $threads, &[$($argument.into()),+])
    };
}
pub(super) use launch;

/// For a kernel to fill.
pub fn blank(shape: impl Into<Shape>, dtype: DType, beside: &Tensor) -> Result<Tensor> {
    // SAFETY: every caller hands it to a kernel that writes all of it.
    unsafe { Tensor::empty(shape, dtype, beside.device()) }
}

/// From the inputs, the output and the output's gradient, all detached, to each input's gradient.
type Backward = dyn Fn([&Tensor; 3], &Tensor, &Tensor) -> Result<[Option<Tensor>; 3]> + Send + Sync;

struct Blank(Shape, Box<Backward>);

/// A [`blank`] of the first input's type that has its place in the graph.
pub fn attached(
    inputs: [&Tensor; 3],
    shape: impl Into<Shape>,
    backward: impl Fn([&Tensor; 3], &Tensor, &Tensor) -> Result<[Option<Tensor>; 3]> + Send + Sync + 'static,
) -> Result<Tensor> {
    inputs[0].apply_op3(inputs[1], inputs[2], Blank(shape.into(), Box::new(backward)))
}

impl CustomOp3 for Blank {
    fn name(&self) -> &'static str {
        "kernel"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        bail!("a GPU kernel needs its tensors on the GPU")
    }

    fn cuda_fwd(
        &self,
        first: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        // SAFETY: as for `blank`.
        Ok((unsafe { first.device.alloc_uninit(&self.0, first.dtype()) }?, self.0.clone()))
    }

    fn bwd(
        &self,
        a: &Tensor,
        b: &Tensor,
        c: &Tensor,
        output: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let inputs = [a, b, c].map(Tensor::detach);
        Ok((self.1)(inputs.each_ref(), &output.detach(), &gradient.detach().contiguous()?)?.into())
    }
}
