//! Generates random graphs from the chains of nodes that backends fuse. Intermediate results are randomly given extra
//! readers or modified in place, to catch fusions that are not valid.

use fastrand::Rng;
use ggml_host::{Context, Glu, Result, Rope, RopeMode, Tensor, Type};

const WIDTH: usize = 64;
const HEAD: usize = 32;
const EXPERTS: usize = 2;

/// Builds a random graph and returns its outputs. Every node that is not a view has an F32 result.
pub fn random_outputs(context: &Context, rng: &mut Rng) -> Result<Vec<Tensor>> {
    let tokens = if rng.bool() { 1 } else { 3 };
    let (values, positions) =
        (vec![context.tensor(Type::F32, &[WIDTH, tokens])?], context.tensor(Type::I32, &[tokens])?);
    let mut builder = Builder { context, rng, tokens, positions, values, outputs: Vec::new() };
    for _ in 0..builder.rng.usize(2..8) {
        let result = builder.chain()?;
        builder.values.push(result);
    }
    // The final result goes last. The earlier outputs have no dependents, like llama.cpp's KV cache writes.
    builder.outputs.extend(builder.values.pop());
    Ok(builder.outputs)
}

struct Builder<'a> {
    context: &'a Context,
    rng: &'a mut Rng,
    tokens: usize,
    positions: Tensor,
    /// The activations that later nodes may read, all `[WIDTH, tokens]`.
    values: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl Builder<'_> {
    fn chain(&mut self) -> Result<Tensor> {
        let latest = self.values[self.values.len() - 1].clone();
        let x = if self.one_in(4) { latest } else { self.norm(&latest)? };
        let result = match self.rng.u8(..5) {
            0 => self.matmul(&x)?,
            1 => self.feed_forward(&x)?,
            2 => self.projections(&x)?,
            3 => self.moe(&x)?,
            _ => x,
        };
        self.perhaps_add(result)
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    /// Sometimes gives a result in the middle of a chain a second reader, or makes it an output.
    fn perhaps_share(&mut self, result: Tensor) -> Tensor {
        match self.rng.u8(..12) {
            0 => self.outputs.push(result.clone()),
            1 | 2 => self.values.insert(0, result.clone()),
            _ => {}
        }
        result
    }

    fn leaf(&self, shape: &[usize]) -> Result<Tensor> {
        self.context.tensor(Type::F32, shape)
    }

    fn norm(&mut self, x: &Tensor) -> Result<Tensor> {
        let (c, norm_weights) = (self.context, self.leaf(&[WIDTH])?);
        let normalized = match self.rng.u8(..6) {
            0 => c.norm(x, 1e-5)?,
            1 => c.in_place().rms_norm(x, 1e-5)?,
            _ => c.rms_norm(x, 1e-5)?,
        };
        let normalized = self.perhaps_share(normalized);
        let scaled = if self.one_in(4) {
            c.in_place().mul(&normalized, &norm_weights)?
        } else {
            c.mul(&normalized, &norm_weights)?
        };
        Ok(self.perhaps_share(scaled))
    }

    fn matmul(&mut self, x: &Tensor) -> Result<Tensor> {
        let result = self.context.mul_mat(&self.context.tensor(Type::Q8_0, &[WIDTH, WIDTH])?, x)?;
        Ok(self.perhaps_share(result))
    }

    /// Randomly adds a bias or a residual, in either operand order and sometimes in place.
    fn perhaps_add(&mut self, x: Tensor) -> Result<Tensor> {
        let (c, residual) = (self.context, self.values[self.rng.usize(..self.values.len())].clone());
        match self.rng.u8(..6) {
            0 => c.add(&x, &self.leaf(&[WIDTH])?),
            1 => c.add(&x, &residual),
            2 => c.add(&residual, &x),
            3 => c.in_place().add(&x, &residual),
            4 => c.in_place().add(&residual, &x),
            _ => Ok(x),
        }
    }

    fn feed_forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let gated = self.context.glu(Glu::Swiglu, &self.matmul(x)?, &self.matmul(x)?)?;
        let gated = self.perhaps_share(gated);
        self.matmul(&gated)
    }

    /// Attention projections: K with RoPE, stored in a KV cache, and Q with RoPE, which is returned.
    fn projections(&mut self, x: &Tensor) -> Result<Tensor> {
        let (c, keys) = (self.context, self.matmul(x)?);
        let keys = self.perhaps_add(keys)?;
        let (cache, slots) = (c.tensor(Type::F16, &[WIDTH, 4])?, c.tensor(Type::I64, &[self.tokens])?);
        let stored = c.set_rows(&cache, &self.rope(&keys)?, &slots)?;
        self.outputs.push(stored);
        let queries = self.matmul(x)?;
        self.rope(&queries)
    }

    fn rope(&mut self, x: &Tensor) -> Result<Tensor> {
        let c = self.context;
        let mut heads = c.reshape(x, &[HEAD, WIDTH / HEAD, self.tokens])?;
        if self.one_in(3) {
            heads = c.mul(&c.rms_norm(&heads, 1e-5)?, &self.leaf(&[HEAD])?)?;
        }
        let rotated = c.rope(&heads, &self.positions, Rope::new(RopeMode::Neox, HEAD))?;
        Ok(self.perhaps_share(c.reshape(&rotated, &[WIDTH, self.tokens])?))
    }

    /// The weighted sum over the experts of an MoE layer.
    fn moe(&mut self, x: &Tensor) -> Result<Tensor> {
        let (c, tokens) = (self.context, self.tokens);
        let experts = c.mul_mat(&c.tensor(Type::Q8_0, &[WIDTH, WIDTH * EXPERTS])?, x)?;
        let weighted = c.mul(&c.reshape(&experts, &[WIDTH, EXPERTS, tokens])?, &self.leaf(&[1, EXPERTS, tokens])?)?;
        let [_, expert, token, _] = weighted.strides();
        let [first, second] = [0, 1].map(|index| c.view(&weighted, &[WIDTH, tokens], &[token], index * expert));
        Ok(self.perhaps_share(c.add(&first?, &second?)?))
    }
}
