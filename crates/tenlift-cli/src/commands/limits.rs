//! The speeds that no kernel can be expected to pass on this machine, found by timing two that come close.

use std::time::Duration;

use tenlift::{DType, KernelProfile, Model, Options, Profile, Result, Tensor};

/// Past this size, memory is as slow as it gets.
const MOST_STREAMED_BYTES: u64 = 256 << 20;

/// Billions a second.
pub struct Limits {
    /// Operations of a product of `f32` matrices that stay in cache.
    pub arithmetic: f64,
    /// Bytes of a sum over as much memory as the profiled call goes through.
    pub memory: f64,
}

/// `count` over the time of `kernel`, in billions a second.
pub fn rate(count: u64, kernel: &KernelProfile) -> f64 {
    count as f64 / kernel.time.as_nanos().max(1) as f64
}

impl Limits {
    /// Spends about `time` on each limit.
    pub fn measure(profile: &Profile, options: &Options, time: Duration) -> Result<Limits> {
        let main_kernel = |body: &str, shape: &[usize]| -> Result<KernelProfile> {
            let model = Model::parse(&format!("graph(%x: f32{shape:?}) {{ %y = {body} return %y }}"))?;
            let x = Tensor::from_fn(DType::F32, shape, |_| 1.0.into())?;
            Ok(model.compile(options)?.profile(&[x.view()], time)?.kernels.swap_remove(0))
        };
        let bytes = profile.kernels.iter().fold(0u64, |all, kernel| all.saturating_add(kernel.bytes));
        let product = main_kernel("matmul(%x, %x)", &[576, 576])?;
        let sum = main_kernel("sum(%x)", &[bytes.clamp(1 << 16, MOST_STREAMED_BYTES) as usize / 4])?;
        Ok(Limits { arithmetic: rate(product.operations, &product), memory: rate(sum.bytes, &sum) })
    }

    /// The limit that `kernel` comes nearer to, and the share of it that it reaches.
    pub fn nearer(&self, kernel: &KernelProfile) -> (&'static str, f64) {
        let arithmetic = rate(kernel.operations, kernel) / self.arithmetic;
        let memory = rate(kernel.bytes, kernel) / self.memory;
        if arithmetic > memory { ("arithmetic", arithmetic) } else { ("memory", memory) }
    }
}
