//! Cases for whole transformer blocks, and for the short chains of operations that backends fuse.

use super::attention::flash_mask;
use super::{COMMON_WEIGHTS, Cases, POSITIVE};
use crate::check::case::Setup;
use crate::check::compare::Tolerance;
use crate::check::data::Fill;
use crate::{Attention, Glu, Result, Rope, RopeMode, SoftMax, Tensor, Type, Unary};

const F32: Type = Type::F32;
const WIDTH: usize = 256;
const HEAD: usize = 64;
const HEADS: usize = WIDTH / HEAD;
const KEY_HEADS: usize = 2;
const CACHE: usize = 256;

/// How a chain's intermediate result is used outside the chain. If it is used at all, a fusion must still store it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Middle {
    Unused,
    Output,
    ReadAgain,
}

type Chain = fn(&Layer<'_>, &Tensor) -> Result<[Tensor; 2]>;

/// Builds the parts of a model with weights of one type.
struct Layer<'a> {
    s: &'a Setup,
    ty: Type,
    tokens: usize,
}

pub(super) fn add(cases: &mut Cases) {
    type Block = fn(&Layer<'_>, &Tensor) -> Result<Tensor>;
    let blocks: [(&str, Block); 4] = [
        ("llama", |l, x| l.feed_forward(&l.attention(x, true)?)),
        ("llama_without_flash", |l, x| l.feed_forward(&l.attention(x, false)?)),
        ("mixture", |l, x| l.mixture(&l.attention(x, true)?)),
        ("gpt2_feed_forward", |l, x| l.classic_feed_forward(x)),
    ];
    for ty in COMMON_WEIGHTS {
        for tokens in cases.pick(&[1, 5, 34], &[2, 16, 130]) {
            for (name, block) in blocks {
                let threads = if tokens == 5 && ty == Type::Q4_0 { cases.pick(&[1, 3], &[8, 27]) } else { vec![2] };
                let case = cases.add("BLOCK", format!("model={name},type={ty},tokens={tokens}"), move |s| {
                    block(&Layer { s, ty, tokens }, &s.filled(F32, &[WIDTH, tokens], Fill::Blocks(1.0))?)
                });
                case.within(Tolerance::BLOCK).threads(&threads).twice();
            }
        }
    }

    let exact: [(&str, Chain); 5] = [
        ("rms_norm_mul", |l, x| l.then(l.s.rms_norm(x, 1e-5)?, |y| l.s.mul(y, &l.vector(WIDTH)?))),
        ("rms_norm_mul_swapped", |l, x| l.then(l.s.rms_norm(x, 1e-5)?, |y| l.s.mul(&l.rows(WIDTH)?, y))),
        ("norm_mul_add", |l, x| {
            l.then(l.s.mul(&l.s.norm(x, 1e-5)?, &l.vector(WIDTH)?)?, |y| l.s.add(y, &l.vector(WIDTH)?))
        }),
        ("add_rms_norm_mul", |l, x| l.then(l.s.add(x, &l.rows(WIDTH)?)?, |y| l.normalized(y))),
        ("silu_mul", |l, x| l.then(l.s.unary(Unary::Silu, x)?, |y| l.s.mul(y, &l.rows(WIDTH)?))),
    ];
    let products: [(&str, Chain); 5] = [
        ("mul_mat_bias", |l, x| l.then(l.project(x, 104)?, |y| l.s.add(y, &l.vector(104)?))),
        ("mul_mat_residual", |l, x| l.then(l.project(x, WIDTH)?, |y| l.s.add(x, y))),
        ("norm_mul_mat", |l, x| l.then(l.normalized(x)?, |y| l.project(y, 96))),
        ("gate_up_swiglu", |l, x| l.then(l.project(x, 160)?, |y| l.s.glu(Glu::Swiglu, y, &l.project(x, 160)?))),
        // The second matmul must not reuse the quantized activations that the first one cached.
        ("input_changes_between_products", |l, x| {
            let input = l.s.scale(x, 1.0, 0.0)?;
            let first = l.project(&input, 96)?;
            l.then(first, |y| l.s.add(y, &l.project(&l.s.in_place().scale(&input, -0.5, 0.1)?, 96)?))
        }),
    ];
    chains(cases, &exact, &[F32], Tolerance::ROUNDED);
    let types = cases.pick(&[Type::F16, Type::Q4_0, Type::Q4_K], &[Type::Q5_0, Type::Q8_0, Type::Q5_K, Type::Q6_K]);
    chains(cases, &products, &types, Tolerance::BLOCK);
}

fn chains(cases: &mut Cases, chains: &[(&str, Chain)], types: &[Type], tolerance: Tolerance) {
    for &(name, chain) in chains {
        for &ty in types {
            for tokens in cases.pick(&[1, 9], &[3, 67]) {
                for middle in [Middle::Unused, Middle::Output, Middle::ReadAgain] {
                    let name = format!("chain={name},type={ty},tokens={tokens},middle={middle:?}");
                    let case = cases.add("FUSION", name, move |s| {
                        let layer = Layer { s, ty, tokens };
                        let [inner, last] = chain(&layer, &layer.rows(WIDTH)?)?;
                        if middle == Middle::Unused {
                            return Ok(last);
                        }
                        s.also(&last);
                        if middle == Middle::Output { Ok(inner) } else { s.add(&inner, &inner) }
                    });
                    case.within(tolerance).twice();
                }
            }
        }
    }
}

impl Layer<'_> {
    fn then(&self, middle: Tensor, rest: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<[Tensor; 2]> {
        rest(&middle).map(|last| [middle, last])
    }

    fn rows(&self, length: usize) -> Result<Tensor> {
        self.s.input(F32, &[length, self.tokens])
    }

    fn vector(&self, length: usize) -> Result<Tensor> {
        self.s.weights_filled(F32, &[length], Fill::Uniform(0.5, 1.25))
    }

    fn project(&self, x: &Tensor, length: usize) -> Result<Tensor> {
        self.s.mul_mat(&self.s.weights(self.ty, &[x.shape()[0], length])?, x)
    }

    fn normalized(&self, x: &Tensor) -> Result<Tensor> {
        self.s.mul(&self.s.rms_norm(x, 1e-5)?, &self.vector(WIDTH)?)
    }

    /// An attention layer: stores the new keys and values in a KV cache, attends over the cache, and adds the residual.
    fn attention(&self, x: &Tensor, flash: bool) -> Result<Tensor> {
        let Self { s, tokens, .. } = *self;
        let (normalized, width) = (self.normalized(x)?, KEY_HEADS * HEAD);
        let positions = s.filled(Type::I32, &[tokens], Fill::Indices(CACHE))?;
        let slots = s.filled(Type::I64, &[tokens], Fill::Indices(CACHE))?;
        let rotated = |heads| {
            let split = s.reshape(&self.project(&normalized, heads * HEAD)?, &[HEAD, heads, tokens])?;
            s.rope(&split, &positions, Rope::new(RopeMode::Normal, HEAD))
        };
        let cached = |fresh: &Tensor| {
            let cache = s.input(Type::F16, &[width, CACHE])?;
            s.also(&s.set_rows(&cache, &s.reshape(fresh, &[width, tokens])?, &slots)?);
            s.permute(&s.reshape(&cache, &[HEAD, KEY_HEADS, CACHE])?, [0, 2, 1, 3])
        };
        let q = s.permute(&rotated(HEADS)?, [0, 2, 1, 3])?;
        let (k, v) = (cached(&rotated(KEY_HEADS)?)?, cached(&self.project(&normalized, width)?)?);
        // A larger scale sharpens the softmax. Otherwise the output averages to almost zero, and the residual hides any
        // error in it.
        let scale = 3.0 / (HEAD as f32).sqrt();
        let mixed = if flash {
            s.flash_attention(&q, &k, &v, Attention::new(scale, Some(&flash_mask(s, CACHE, tokens, 1)?)))?
        } else {
            let mask = s.filled(F32, &[CACHE, tokens], Fill::Mask)?;
            let weights = s.soft_max(&s.mul_mat(&k, &q)?, SoftMax::new(scale, Some(&mask)))?;
            s.cont(&s.permute(&s.mul_mat(&s.cont(&s.transpose(&v)?)?, &weights)?, [0, 2, 1, 3])?)?
        };
        s.add(&self.project(&s.reshape(&mixed, &[WIDTH, tokens])?, WIDTH)?, x)
    }

    fn feed_forward(&self, x: &Tensor) -> Result<Tensor> {
        let normalized = self.normalized(x)?;
        let hidden = self.s.glu(Glu::Swiglu, &self.project(&normalized, 768)?, &self.project(&normalized, 768)?)?;
        self.s.add(&self.project(&hidden, WIDTH)?, x)
    }

    fn classic_feed_forward(&self, x: &Tensor) -> Result<Tensor> {
        let s = self.s;
        let normalized = s.add(&s.mul(&s.norm(x, 1e-5)?, &self.vector(WIDTH)?)?, &self.vector(WIDTH)?)?;
        let hidden = s.unary(Unary::Gelu, &s.add(&self.project(&normalized, 512)?, &self.vector(512)?)?)?;
        s.add(&s.add(&self.project(&hidden, WIDTH)?, &self.vector(WIDTH)?)?, x)
    }

    /// An MoE layer that uses two of eight experts. The router's scores are an input, so rounding cannot change which
    /// experts are chosen.
    fn mixture(&self, x: &Tensor) -> Result<Tensor> {
        let Self { s, ty, tokens } = *self;
        let scores = s.soft_max(&s.filled(F32, &[8, tokens], Fill::Distinct)?, SoftMax::new(1.0, None))?;
        let ranking = s.argsort(&scores, crate::SortOrder::Descending)?;
        let ids = s.view(&ranking, &[2, tokens], &ranking.strides()[1..2], 0)?;
        let shares = s.reshape(&s.get_rows(&s.reshape(&scores, &[1, 8, tokens])?, &ids)?, &[2, tokens])?;
        let shares = s.reshape(&s.div(&shares, &s.sum_rows(&shares)?)?, &[1, 2, tokens])?;

        let experts = |input: &Tensor| s.mul_mat_id(&s.weights(ty, &[WIDTH, WIDTH, 8])?, input, &ids);
        let input = s.reshape(&self.normalized(x)?, &[WIDTH, 1, tokens])?;
        let gate = s.add_id(&experts(&input)?, &s.filled(F32, &[WIDTH, 8], POSITIVE)?, &ids)?;
        let weighted = s.mul(&experts(&s.glu(Glu::Swiglu, &gate, &experts(&input)?)?)?, &shares)?;
        let [_, expert, token, _] = weighted.strides();
        let part = |index| s.view(&weighted, &[WIDTH, tokens], &[token], index * expert);
        s.add(&s.add(&part(0)?, &part(1)?)?, x)
    }
}
