//! Cases for softmax and flash attention.

use super::{Cases, Dims, SIGNED};
use crate::check::case::Setup;
use crate::check::compare::Tolerance;
use crate::check::data::Fill;
use crate::{Attention, Result, SoftMax, Tensor, Type};
use std::fmt;

/// The optional attention feature that a case exercises.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extra {
    Unmasked,
    Masked,
    Alibi,
    Sinks,
    Softcap,
    /// Scores so large that a few keys take all the weight.
    Extreme,
}

/// A flash attention case, with keys and values laid out as in a KV cache.
#[derive(Clone, Copy)]
pub struct Flash {
    pub ty: Type,
    /// The head size of keys and of values.
    pub head: [usize; 2],
    /// The number of query heads and of KV heads.
    pub heads: [usize; 2],
    pub queries: usize,
    pub keys: usize,
    pub sequences: usize,
    pub extra: Extra,
}

impl Flash {
    pub fn new(ty: Type, head: usize, queries: usize, keys: usize) -> Self {
        Self { ty, head: [head; 2], heads: [4, 2], queries, keys, sequences: 1, extra: Extra::Masked }
    }

    pub fn build(self, s: &Setup) -> Result<Tensor> {
        let Self { ty, head, heads, queries, keys, sequences, extra } = self;
        let q = s.heads(Type::F32, [head[0], queries, heads[0], sequences], Fill::Uniform(-3.0, 3.0))?;
        let k = s.heads(ty, [head[0], keys, heads[1], sequences], SIGNED)?;
        let v = s.heads(ty, [head[1], keys, heads[1], sequences], SIGNED)?;
        let mask = (extra != Extra::Unmasked).then(|| flash_mask(s, keys, queries, sequences)).transpose()?;
        let sinks =
            (extra == Extra::Sinks).then(|| s.filled(Type::F32, &[heads[0]], Fill::Uniform(0.0, 5.0))).transpose()?;
        let mut settings = Attention::new(1.0 / (head[0] as f32).sqrt(), mask.as_ref());
        settings.soft_max.sinks = sinks.as_ref();
        match extra {
            Extra::Alibi => settings.soft_max.max_bias = 8.0,
            Extra::Softcap => settings.softcap = 2.0,
            Extra::Extreme => settings.soft_max.scale *= 4.0,
            _ => {}
        }
        s.flash_attention(&q, &k, &v, settings)
    }

    fn add_to(self, cases: &mut Cases) -> &mut crate::check::case::Case {
        cases.add("FLASH_ATTN_EXT", self.to_string(), move |s| self.build(s)).within(Tolerance::ATTENTION)
    }
}

impl fmt::Display for Flash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ty, head: [key, value], heads: [heads, shared], queries, keys, sequences, extra } = self;
        write!(formatter, "type={ty},head={key}/{value},heads={heads}/{shared},queries={queries},keys={keys}")?;
        write!(formatter, ",sequences={sequences},extra={extra:?}")
    }
}

/// A mask with the fewest rows that the core allows, so that a backend that reads past them is caught.
pub(super) fn flash_mask(s: &Setup, keys: usize, queries: usize, sequences: usize) -> Result<Tensor> {
    s.filled(Type::F16, &[keys, s.mask_rows(queries), 1, sequences], Fill::Mask)
}

pub(super) fn add(cases: &mut Cases) {
    soft_max(cases);
    for ty in cases.pick(&[Type::F16, Type::Q8_0], &[Type::F32, Type::BF16, Type::Q4_0]) {
        for head in cases.pick(&[64, 128], &[32, 96, 256]) {
            for queries in cases.pick(&[1, 3, 35], &[2, 8, 64, 130]) {
                for keys in cases.pick(&[113, 256], &[1, 32, 1024]) {
                    Flash::new(ty, head, queries, keys).add_to(cases);
                }
            }
        }
    }
    for queries in [1, 7, 67] {
        let usual = Flash::new(Type::F16, 64, queries, 512);
        for extra in [Extra::Unmasked, Extra::Alibi, Extra::Sinks, Extra::Softcap, Extra::Extreme] {
            Flash { extra, ..usual }.add_to(cases);
        }
        // Models with a soft cap have wider heads, and CUDA has kernels only for those.
        Flash { head: [128; 2], extra: Extra::Softcap, ..usual }.add_to(cases);
        for heads in cases.pick(&[[3, 3], [9, 3], [8, 1]], &[[14, 2], [32, 8], [16, 1]]) {
            Flash { heads, ..usual }.add_to(cases);
        }
        for head in cases.pick(&[[80, 80], [192, 128]], &[[40, 40], [72, 72], [576, 512]]) {
            Flash { head, ..usual }.add_to(cases);
        }
        for ty in [Type::F32, Type::BF16, Type::Q4_0] {
            Flash { ty, ..usual }.add_to(cases);
        }
        Flash { sequences: 3, ..usual }.add_to(cases).twice();
        // Long enough that backends split the keys between threads or workgroups.
        let threads = cases.some_threads();
        Flash { keys: 2304, extra: Extra::Sinks, ..usual }.add_to(cases).threads(&threads);
    }
    let threads = cases.thread_sweep();
    Flash::new(Type::F16, 64, 5, 96).add_to(cases).threads(&threads);
}

fn soft_max(cases: &mut Cases) {
    let shapes = cases.pick(&[[7, 1, 1, 1], [160, 5, 6, 2], [1025, 3, 2, 1]], &[[32, 130, 3, 1], [50_000, 2, 1, 1]]);
    for shape in shapes {
        for extra in [Extra::Unmasked, Extra::Masked, Extra::Alibi, Extra::Sinks, Extra::Extreme] {
            for (mask_type, in_place) in [(Type::F32, false), (Type::F16, true)] {
                let name = format!("shape={},extra={extra:?},mask={mask_type},in_place={in_place}", Dims(shape));
                cases.add("SOFT_MAX", name, move |s| {
                    let size = if extra == Extra::Extreme { 400.0 } else { 5.0 };
                    let scores = s.filled(Type::F32, &shape, Fill::Uniform(-size, size))?;
                    let mask = || s.filled(mask_type, &[shape[0], shape[1] + 3, 1, shape[3]], Fill::Mask);
                    let mask = (extra != Extra::Unmasked).then(mask).transpose()?;
                    let sinks = (extra == Extra::Sinks).then(|| s.input(Type::F32, &[shape[2]])).transpose()?;
                    let max_bias = if extra == Extra::Alibi { 8.0 } else { 0.0 };
                    let settings = SoftMax { scale: 0.5, mask: mask.as_ref(), max_bias, sinks: sinks.as_ref() };
                    if in_place { s.in_place().soft_max(&scores, settings) } else { s.soft_max(&scores, settings) }
                });
            }
        }
    }
}
