//! The graph of a replica: llama.cpp's transformer layer, with attention and a dense or MoE feed-forward block.
//!
//! Other architectures fit the same graph. A matrix that has no place in it is multiplied by random activations, and
//! random activations stand in for the result of a matrix that is missing.

use super::Streams;
use super::weights::Loaded;
use crate::app::model::Heads;
use crate::check::data::{Fill, bytes_for, generator};
use crate::{Attention, Context, Glu, Graph, Result, Rope, RopeMode, Scheduler, SoftMax, SortOrder, Tensor, Type};
use fastrand::Rng;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Instant;

/// llama.cpp attends over a multiple of this many cells of the KV cache.
const CACHE_STEP: usize = 256;
const ACTIVATIONS: Fill = Fill::Blocks(1.0);
/// F16 bit patterns for the attention mask.
const VISIBLE: u16 = 0;
const HIDDEN: u16 = 0xfc00;

/// A graph that is ready to run.
pub struct Pass {
    scheduler: Scheduler,
    /// For a single token, the input, which changes with every run so that a MoE layer picks other experts.
    token: Option<(Tensor, RefCell<Rng>)>,
    output: Tensor,
    /// How much of the output the application reads.
    bytes_read: usize,
}

impl Pass {
    /// Runs the graph, and returns the seconds that it took.
    pub fn time(&self) -> Result<f64> {
        if let Some((input, rng)) = &self.token {
            input.write_bytes(0, &bytes_for(input, ACTIVATIONS, &mut rng.borrow_mut()))?;
        }
        let (mut result, start) = (vec![0; self.bytes_read], Instant::now());
        self.scheduler.compute()?;
        self.output.read_bytes(0, &mut result)?;
        Ok(start.elapsed().as_secs_f64())
    }
}

pub struct Builder<'a> {
    streams: &'a Streams,
    /// The operations.
    g: Context,
    /// The tensors other than weights that no operation computes.
    inputs: Context,
    /// Those of them that are not random, with their content.
    contents: Vec<(Tensor, Vec<u8>)>,
    tokens: usize,
    positions: Tensor,
    cells: Tensor,
    mask: Tensor,
    /// The results that no later operation reads, in the order in which they are to run.
    ends: Vec<Tensor>,
    /// The current layer's matrices that no operation has used yet.
    unused: BTreeMap<String, Tensor>,
}

impl<'a> Builder<'a> {
    /// For a batch of `tokens`, after `depth` earlier ones.
    pub fn new(streams: &'a Streams, tokens: usize, depth: usize) -> Result<Self> {
        let (inputs, cache) = (Context::new(streams.main().core()), (depth + tokens).next_multiple_of(CACHE_STEP));
        let (positions, cells) = (inputs.tensor(Type::I32, &[tokens])?, inputs.tensor(Type::I64, &[tokens])?);
        let mask = inputs.tensor(Type::F16, &[cache, inputs.mask_rows(tokens)])?;
        let is_visible = |index| index % cache <= depth + index / cache;
        let causal = (0..mask.elements()).map(|index| if is_visible(index) { VISIBLE } else { HIDDEN });
        let contents = vec![
            (positions.clone(), (depth..depth + tokens).flat_map(|it| (it as i32).to_ne_bytes()).collect()),
            (cells.clone(), (depth..depth + tokens).flat_map(|it| (it as i64).to_ne_bytes()).collect()),
            (mask.clone(), causal.flat_map(u16::to_ne_bytes).collect()),
        ];
        let (g, ends, unused) = (Context::new(inputs.core()), Vec::new(), BTreeMap::new());
        Ok(Self { streams, g, inputs, contents, tokens, positions, cells, mask, ends, unused })
    }

    pub fn layers<'l>(mut self, layers: impl IntoIterator<Item = &'l Loaded>) -> Result<Pass> {
        let layers = Vec::from_iter(layers);
        let input = self.activations(&[layers[0].layer.width(), self.tokens])?;
        let output = layers.into_iter().try_fold(input.clone(), |x, layer| self.layer(layer, x))?;
        // Reading any of the result is what waits for a remote device.
        self.finish(input, output, size_of::<f32>())
    }

    pub fn logits(self, matrix: &Tensor) -> Result<Pass> {
        let input = self.activations(&[matrix.shape()[0]])?;
        let normalized = self.normalized(&input)?;
        let logits = self.g.mul_mat(matrix, &normalized)?;
        let bytes = logits.bytes();
        self.finish(input, logits, bytes)
    }

    /// Allocates everything, writes the inputs, and runs once to compile shaders and touch the memory.
    fn finish(mut self, input: Tensor, output: Tensor, bytes_read: usize) -> Result<Pass> {
        self.inputs.allocate(&self.streams.main().buffer_type()?)?;
        let mut rng = generator(0, "activations");
        for tensor in self.inputs.tensors() {
            let given = self.contents.extract_if(.., |(known, _)| *known == tensor).next().map(|(_, bytes)| bytes);
            tensor.write_bytes(0, &given.unwrap_or_else(|| bytes_for(&tensor, ACTIVATIONS, &mut rng)))?;
        }
        let graph = Graph::new(&Vec::from_iter(self.ends.iter().chain([&output])))?;
        let (scheduler, token) = (Scheduler::new(&self.streams.0, &graph)?, (input, RefCell::new(rng)));
        let pass = Pass { scheduler, token: (self.tokens == 1).then_some(token), output, bytes_read };
        pass.time().map(|_| pass)
    }

    fn layer(&mut self, Loaded { layer, tensors }: &Loaded, mut x: Tensor) -> Result<Tensor> {
        self.unused = tensors.clone();
        if let Some(heads) = layer.attention {
            let (normalized, width) = (self.normalized(&x)?, x.shape()[0]);
            let attended = self.attention(&normalized, heads)?;
            let change = self.product("attn_output", &attended, width, None)?;
            x = self.g.add(&change, &x)?;
        }
        let normalized = self.normalized(&x)?;
        let mut changes = Vec::new();
        if let Some(down) = tensors.get("ffn_down_exps") {
            changes.push(self.mixture(&normalized, down.shape()[2], layer.used_experts)?);
        }
        for suffix in ["", "_shexp"].into_iter().filter(|suffix| tensors.contains_key(&format!("ffn_down{suffix}"))) {
            changes.push(self.feed_forward(&normalized, suffix, None)?);
        }
        self.multiply_unused("", None)?;
        changes.iter().try_fold(x, |x, change| self.g.add(change, &x))
    }

    fn attention(&mut self, x: &Tensor, heads: Heads) -> Result<Tensor> {
        let Heads { queries, keys, key_length, value_length, .. } = heads;
        let q = self.rotated("attn_q", x, key_length, queries)?;
        let k = self.rotated("attn_k", x, key_length, keys)?;
        let v = self.product("attn_v", x, value_length * keys, None)?;
        let (k, v) = (self.cached(&k, key_length, keys)?, self.cached(&v, value_length, keys)?);
        let (g, q, scale) = (&self.g, self.g.permute(&q, [0, 2, 1, 3])?, 1.0 / (key_length as f32).sqrt());
        let mut mixed = g.flash_attention(&q, &k, &v, Attention::new(scale, Some(&self.mask)))?;
        if !self.streams.main().supports(&mixed)? {
            let scores = g.soft_max(&g.mul_mat(&k, &q)?, SoftMax::new(scale, Some(&self.mask)))?;
            let transposed = self.inputs.tensor(Type::F16, &[k.shape()[1], value_length, keys])?;
            mixed = g.cont(&g.permute(&g.mul_mat(&transposed, &scores)?, [0, 2, 1, 3])?)?;
        }
        g.reshape(&mixed, &[value_length * queries, self.tokens])
    }

    fn rotated(&mut self, name: &str, x: &Tensor, length: usize, heads: usize) -> Result<Tensor> {
        let product = self.product(name, x, length * heads, None)?;
        let split = self.g.reshape(&product, &[length, heads, self.tokens])?;
        self.g.rope(&split, &self.positions, Rope::new(RopeMode::Normal, length))
    }

    /// Stores the batch's keys or values in a new KV cache, and returns the cache as attention reads it.
    fn cached(&mut self, fresh: &Tensor, length: usize, heads: usize) -> Result<Tensor> {
        let (g, cells) = (&self.g, self.mask.shape()[0]);
        let cache = self.inputs.tensor(Type::F16, &[length * heads, cells])?;
        self.ends.push(g.set_rows(&cache, &g.reshape(fresh, &[length * heads, self.tokens])?, &self.cells)?);
        g.permute(&g.reshape(&cache, &[length, heads, cells])?, [0, 2, 1, 3])
    }

    fn feed_forward(&mut self, x: &Tensor, suffix: &str, ids: Option<&Tensor>) -> Result<Tensor> {
        let [gate, up, down] = ["gate", "up", "down"].map(|part| format!("ffn_{part}{suffix}"));
        let hidden = self.unused[&down].shape()[0];
        let (gate, up) = (self.product(&gate, x, hidden, ids)?, self.product(&up, x, hidden, ids)?);
        let gated = self.g.glu(Glu::Swiglu, &gate, &up)?;
        self.product(&down, &gated, x.shape()[0], ids)
    }

    fn mixture(&mut self, x: &Tensor, experts: usize, used: usize) -> Result<Tensor> {
        let (g, tokens, width, used) = (self.g.clone(), self.tokens, x.shape()[0], used.min(experts));
        let scores = g.soft_max(&self.product("ffn_gate_inp", x, experts, None)?, SoftMax::new(1.0, None))?;
        let ranking = g.argsort(&scores, SortOrder::Descending)?;
        let ids = g.view(&ranking, &[used, tokens], &ranking.strides()[1..2], 0)?;
        let shares = g.reshape(&g.get_rows(&g.reshape(&scores, &[1, experts, tokens])?, &ids)?, &[used, tokens])?;
        let shares = g.reshape(&g.div(&shares, &g.sum_rows(&shares)?)?, &[1, used, tokens])?;

        let results = self.feed_forward(&g.reshape(x, &[width, 1, tokens])?, "_exps", Some(&ids))?;
        self.multiply_unused("_up_exps", Some(&ids))?;
        let weighted = g.mul(&results, &shares)?;
        let [_, expert, token, _] = weighted.strides();
        let part = |index| g.view(&weighted, &[width, tokens], &[token], index * expert);
        (1..used).try_fold(part(0)?, |sum, index| g.add(&sum, &part(index)?))
    }

    /// Multiplies `x` by the named matrix, or by the experts that `ids` selects, if that gives `rows` values.
    fn product(&mut self, name: &str, x: &Tensor, rows: usize, ids: Option<&Tensor>) -> Result<Tensor> {
        let fits = |matrix: &Tensor| matrix.shape()[..2] == [x.shape()[0], rows];
        match (self.unused.get(name).is_some_and(fits).then(|| self.unused.remove(name)).flatten(), ids) {
            (Some(experts), Some(ids)) => self.g.mul_mat_id(&experts, x, ids),
            (Some(matrix), None) => self.g.mul_mat(&matrix, x),
            (None, _) => {
                self.ends.push(x.clone());
                let batch = ids.map_or([self.tokens, 1], |ids| [ids.shape()[0], self.tokens]);
                self.activations(&[rows, batch[0], batch[1]])
            }
        }
    }

    /// Multiplies random activations by each unused matrix whose name has this ending.
    fn multiply_unused(&mut self, ending: &str, ids: Option<&Tensor>) -> Result<()> {
        for (name, matrix) in Vec::from_iter(self.unused.extract_if(.., |name, _| name.ends_with(ending))) {
            let [length, _, matrices, _] = matrix.shape();
            let product = match ids {
                Some(ids) => self.g.mul_mat_id(&matrix, &self.activations(&[length, 1, self.tokens])?, ids)?,
                // These are experts that no router of ours selects from.
                None if name.contains("exps") => continue,
                None => self.g.mul_mat(&matrix, &self.activations(&[length, self.tokens, matrices])?)?,
            };
            self.ends.push(product);
        }
        Ok(())
    }

    fn normalized(&self, x: &Tensor) -> Result<Tensor> {
        self.g.mul(&self.g.rms_norm(x, 1e-5)?, &self.activations(&x.shape()[..1])?)
    }

    fn activations(&self, shape: &[usize]) -> Result<Tensor> {
        self.inputs.tensor(Type::F32, shape)
    }
}
