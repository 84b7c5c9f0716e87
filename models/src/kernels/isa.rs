//! Choosing the instruction set at run time.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// An instruction set that this processor has. Holding one is the proof that its code may run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Isa(Level);

impl Isa {
    /// From the slowest to the fastest.
    pub fn available() -> Vec<Self> {
        let levels = [
            (Level::Portable, true),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
            #[cfg(target_arch = "x86_64")]
            (
                Level::Avx512,
                is_x86_feature_detected!("avx512vnni")
                    && is_x86_feature_detected!("avx512bw")
                    && is_x86_feature_detected!("avx512dq")
                    && is_x86_feature_detected!("avx512vl"),
            ),
        ];
        levels.into_iter().filter(|(_, present)| *present).map(|(level, _)| Self(level)).collect()
    }

    /// The fastest, or the one that `TWINSET_ISA` names if the processor has it.
    pub fn current() -> Self {
        static CURRENT: LazyLock<Isa> = LazyLock::new(|| {
            let (available, wanted) = (Isa::available(), std::env::var("TWINSET_ISA").unwrap_or_default());
            *available.iter().find(|isa| isa.name() == wanted).unwrap_or(&available[available.len() - 1])
        });
        *CURRENT
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Level::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "avx512",
        }
    }

    /// Whether it has a fast product of 8-bit integers.
    #[inline(always)]
    pub fn multiplies_bytes(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => true,
            _ => false,
        }
    }

    pub(super) fn level(self) -> Level {
        self.0
    }

    /// Compiles `body` for this instruction set. That reaches only code that is inlined into it, so
    /// mark the closure, and what it calls, `#[inline(always)]`.
    #[inline(always)]
    pub(crate) fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma")]
        fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx512vnni,avx512bw,avx512dq,avx512vl")]
        fn avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        match self.0 {
            Level::Portable => body(),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` made this value only after detecting these features.
            Level::Avx2 => unsafe { avx2(body) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Level::Avx512 => unsafe { avx512(body) },
        }
    }
}
