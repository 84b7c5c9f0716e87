//! Entering a kernel's result into Candle's graph, together with its backward pass.

use std::sync::Mutex;

use candle_core::{CpuStorage, CustomOp3, Device, Layout, Result, Shape, Tensor, bail};

use crate::ops::View;

/// From the inputs, the output and the output's gradient to each input's gradient.
type Backward = dyn Fn([View; 3], View, View) -> [Option<Vec<f32>>; 3] + Send + Sync;

struct Attached {
    output: Mutex<Option<Vec<f32>>>,
    shape: Shape,
    backward: Box<Backward>,
}

/// An operation with fewer than three inputs repeats one, and gives `None` for the repeats.
pub fn attach(
    inputs: [&Tensor; 3],
    output: Vec<f32>,
    shape: impl Into<Shape>,
    backward: impl Fn([View; 3], View, View) -> [Option<Vec<f32>>; 3] + Send + Sync + 'static,
) -> Result<Tensor> {
    inputs[0].apply_op3(
        inputs[1],
        inputs[2],
        Attached { output: Mutex::new(Some(output)), shape: shape.into(), backward: Box::new(backward) },
    )
}

impl CustomOp3 for Attached {
    fn name(&self) -> &'static str {
        "fused"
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
        let Some(output) = self.output.lock().ok().and_then(|mut output| output.take()) else {
            bail!("a fused result was used twice")
        };
        Ok((CpuStorage::F32(output), self.shape.clone()))
    }

    fn bwd(
        &self,
        a: &Tensor,
        b: &Tensor,
        c: &Tensor,
        output: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let gradient = gradient.contiguous()?;
        let [of_a, of_b, of_c] =
            (self.backward)([View::of(a)?, View::of(b)?, View::of(c)?], View::of(output)?, View::of(&gradient)?);
        let shaped = |values: Option<Vec<f32>>, like: &Tensor| {
            values.map(|values| Tensor::from_vec(values, like.shape(), &Device::Cpu)).transpose()
        };
        Ok((shaped(of_a, a)?, shaped(of_b, b)?, shaped(of_c, c)?))
    }
}
