//! Cases for matmul, both dense (`MUL_MAT`) and MoE (`MUL_MAT_ID`).

use super::{COMMON_WEIGHTS, Cases, Dims, Form, SIGNED};
use crate::check::case::{Case, Setup};
use crate::check::compare::Tolerance;
use crate::check::data::Fill;
use crate::{Result, Tensor, Type};
use std::fmt;

/// The distribution of the weights and activations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Values {
    Usual,
    /// Every quantized value at its maximum magnitude, which overflows narrow integer accumulators.
    Extreme,
    /// All-zero blocks in the activations. Their quantization scale is zero, and has no reciprocal.
    Gaps,
    /// One block of very large activations, as some models have in a few channels.
    Outliers,
}

impl Values {
    fn weights(self, s: &Setup, ty: Type, shape: &[usize]) -> Result<Tensor> {
        match self {
            Self::Extreme => s.weights_filled(ty, shape, Fill::Saturated(0.125)),
            Self::Outliers => s.weights_filled(ty, shape, SIGNED),
            Self::Usual | Self::Gaps => s.weights(ty, shape),
        }
    }

    fn input(self) -> Fill {
        match self {
            Self::Usual => Fill::Blocks(1.0),
            Self::Extreme => Fill::Saturated(100.0),
            Self::Gaps => Fill::Gaps,
            Self::Outliers => Fill::Outliers,
        }
    }
}

/// A matmul of `[k, m]` weights by `[k, n]` activations.
#[derive(Clone, Copy)]
pub struct Product {
    pub ty: Type,
    pub k: usize,
    pub m: usize,
    pub n: usize,
    /// The two batch dimensions of the weights, and those of the activations.
    batches: [[usize; 2]; 2],
    form: Form,
    values: Values,
}

impl Product {
    pub fn new(ty: Type, k: usize, m: usize, n: usize) -> Self {
        Self { ty, k, m, n, batches: [[1; 2]; 2], form: Form::Plain, values: Values::Usual }
    }

    pub fn build(self, s: &Setup) -> Result<Tensor> {
        let Self { ty, k, m, n, batches: [w, x], form, values } = self;
        let weights = values.weights(s, ty, &[k, m, w[0], w[1]])?;
        s.mul_mat(&weights, &form.input(s, Type::F32, [k, n, x[0], x[1]], values.input())?)
    }

    fn add_to(self, cases: &mut Cases) -> &mut Case {
        cases.add("MUL_MAT", self.to_string(), move |s| self.build(s)).within(Tolerance::PRODUCT)
    }
}

impl fmt::Display for Product {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ty, k, m, n, batches: [w, x], form, values } = *self;
        write!(formatter, "type={ty},k={k},m={m},n={n}")?;
        if x != [1, 1] {
            write!(formatter, ",batches={}x{}/{}x{}", w[0], w[1], x[0], x[1])?;
        }
        if form != Form::Plain {
            write!(formatter, ",form={form:?}")?;
        }
        if values == Values::Usual { Ok(()) } else { write!(formatter, ",values={values:?}") }
    }
}

/// An MoE matmul, in which each token uses `used` of the `experts`.
#[derive(Clone, Copy)]
pub struct Experts {
    pub product: Product,
    pub experts: usize,
    pub used: usize,
    /// Whether all of a token's experts read the same activation row, as in the gate and up projections.
    pub shared: bool,
}

impl Experts {
    pub fn build(self, s: &Setup) -> Result<Tensor> {
        let Self { product: Product { ty, k, m, n, values, .. }, experts, used, shared } = self;
        let weights = values.weights(s, ty, &[k, m, experts])?;
        let input = s.filled(Type::F32, &[k, if shared { 1 } else { used }, n], values.input())?;
        s.mul_mat_id(&weights, &input, &expert_ids(s, experts, used, n)?)
    }

    fn add_to(self, cases: &mut Cases) -> &mut Case {
        cases.add("MUL_MAT_ID", self.to_string(), move |s| self.build(s)).within(Tolerance::PRODUCT)
    }
}

impl fmt::Display for Experts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{},experts={}/{},shared={}", self.product, self.used, self.experts, self.shared)
    }
}

/// The expert ids as models compute them: a strided view of the first `used` entries in each row of a ranking.
fn expert_ids(s: &Setup, experts: usize, used: usize, tokens: usize) -> Result<Tensor> {
    let ranking = s.filled(Type::I32, &[experts, tokens], Fill::Indices(experts))?;
    s.view(&ranking, &[used, tokens], &ranking.strides()[1..2], 0)
}

pub(super) fn add(cases: &mut Cases) {
    for ty in cases.weight_types() {
        every_type(cases, ty);
    }
    for ty in COMMON_WEIGHTS {
        tiles(cases, ty);
        threads(cases, ty);
    }
    caches(cases);
    for (used, tokens) in [(1, 1), (4, 9)] {
        cases.add("ADD_ID", format!("used={used},tokens={tokens}"), move |s| {
            let (a, biases) = (s.input(Type::F32, &[161, used, tokens])?, s.input(Type::F32, &[161, 8])?);
            s.add_id(&a, &biases, &expert_ids(s, 8, used, tokens)?)
        });
    }
    for (a, b) in [([33, 16, 1, 1], [7, 16, 1, 1]), ([64, 5, 2, 1], [32, 5, 4, 3])] {
        let name = format!("a={},b={}", Dims(a), Dims(b));
        cases
            .add("OUT_PROD", name, move |s| s.out_prod(&s.input(Type::F32, &a)?, &s.input(Type::F32, &b)?))
            .within(Tolerance::PRODUCT);
    }
}

/// Row lengths that include non-multiples of the usual tile sizes, as far as the type's block size allows.
fn lengths(cases: &Cases, ty: Type) -> Vec<usize> {
    match cases.block_len(ty) {
        1 => cases.pick(&[32, 96, 160, 2880, 67], &[1, 7, 4096]),
        32 => cases.pick(&[32, 96, 160, 2880], &[576, 4096]),
        block => cases.pick(&[block, 3 * block, 11 * block], &[16 * block]),
    }
}

fn every_type(cases: &mut Cases, ty: Type) {
    for k in lengths(cases, ty) {
        for (m, n) in cases.pick(&[(16, 1), (24, 5), (13, 3), (64, 17)], &[(1, 1), (8, 2), (40, 8), (136, 67)]) {
            Product::new(ty, k, m, n).add_to(cases);
        }
    }
    for n in cases.pick(&[1, 9], &[4, 33]) {
        let usual = Product::new(ty, 512, 32, n);
        for values in [Values::Usual, Values::Extreme, Values::Gaps, Values::Outliers] {
            let product = Product { values, ..usual };
            product.add_to(cases);
            Experts { product, experts: 4, used: 2, shared: n > 1 }.add_to(cases);
        }
        Product { form: Form::Window, ..usual }.add_to(cases);
        for batches in cases.pick(&[[[1, 1], [3, 2]], [[2, 1], [4, 1]]], &[[[3, 2], [3, 2]], [[1, 2], [2, 4]]]) {
            Product { batches, ..usual }.add_to(cases);
            Product { batches, form: Form::Heads, ..usual }.add_to(cases);
        }
    }
    Product { values: Values::Outliers, ..Product::new(ty, 512, 32, 64) }.add_to(cases);
    Product::new(ty, 256, 16, 0).add_to(cases);
}

/// Adds sizes just below and above common tile sizes, and around the switch from matrix-vector to tiled kernels.
fn tiles(cases: &mut Cases, ty: Type) {
    let short = cases.block_len(ty).max(96);
    for m in cases.pick(&[8, 48, 100, 160], &[1, 4, 15, 17, 32, 33, 96, 264]) {
        for n in cases.pick(&[1, 2, 3, 4, 7, 8, 16, 33], &[5, 6, 9, 12, 13, 15, 31, 32, 63, 64, 65, 129]) {
            Product::new(ty, short, m, n).add_to(cases);
        }
    }
    let long = 2880_usize.next_multiple_of(cases.block_len(ty));
    let large = [(long, 2880, 1), (long, 160, 96), (1024, 1024, 130)];
    for (k, m, n) in cases.pick(&large, &[(long, 2880, 40), (14_336, 128, 33), (512, 96, 1030), (256, 70_000, 2)]) {
        Product::new(ty, k, m, n).add_to(cases).twice();
    }
    for (experts, used) in cases.pick(&[(8, 2), (32, 4)], &[(2, 1), (4, 4), (128, 8)]) {
        for (k, m, n) in
            cases.pick(&[(short, 40, 1), (short, 96, 33), (long, 32, 5)], &[(short, 13, 3), (512, 160, 130)])
        {
            for shared in [false, true] {
                Experts { product: Product::new(ty, k, m, n), experts, used, shared }.add_to(cases).twice();
            }
        }
    }
}

/// Adds small matmuls that are run with more threads than there are chunks of work. Their rows are an odd number of
/// groups of 8 or of 16, the sizes in which weights are repacked.
fn threads(cases: &mut Cases, ty: Type) {
    let swept = matches!(ty, Type::Q4_0 | Type::Q4_K);
    let threads = if swept { cases.thread_sweep() } else { cases.some_threads() };
    for (m, n) in [(200, 1), (104, 6), (208, 1), (112, 6)] {
        Product::new(ty, 256, m, n).add_to(cases).threads(&threads);
    }
    let threads = cases.some_threads();
    for (rows, expert_rows) in [(392, 72), (400, 80)] {
        Product::new(ty, 256, rows, 37).add_to(cases).threads(&threads);
        let product = Product::new(ty, 256, expert_rows, 7);
        Experts { product, experts: 4, used: 2, shared: true }.add_to(cases).threads(&threads);
    }
}

/// Adds the matmuls of attention without flash attention, whose first operand is a view of the KV cache.
fn caches(cases: &mut Cases) {
    for (ty, input_type) in
        [(Type::F16, Type::F32), (Type::F32, Type::F32), (Type::Q8_0, Type::F32), (Type::F16, Type::F16)]
    {
        for form in [Form::Window, Form::Heads] {
            for (k, m, n) in cases.pick(&[(64, 113, 1), (128, 96, 9)], &[(96, 512, 35), (256, 64, 1)]) {
                let name = format!("type={ty},input={input_type},k={k},m={m},n={n},cache={form:?}");
                let case = cases.add("MUL_MAT", name, move |s| {
                    let cache = form.input(s, ty, [k, m, 2, 1], Fill::Blocks(0.25))?;
                    s.mul_mat(&cache, &s.heads(input_type, [k, n, 6, 1], Fill::Blocks(1.0))?)
                });
                case.within(Tolerance::PRODUCT);
            }
        }
    }
}
