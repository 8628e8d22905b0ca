//! Tests the fallback backend with `ggml_gallocr`, by comparing its results with the stock CPU backend's.

use crate::{NEWEST, OLDEST, device_of};
use ggml_host::{
    BufferType, Context, Device, FallbackReason, Glu, Graph, Result, Rope, RopeMode, SoftMax, Stream, Tensor, Type,
    Unary,
};
use ggml_testkit::{Release, in_each_release, in_releases, plugin};

const WIDTH: usize = 32;
const HEADS: usize = 4;
const HEAD: usize = WIDTH / HEADS;
const CACHE: usize = 16;
const NO_DENIALS: &[&str] = &[];

/// A seeded pseudo-random number generator.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    fn fill(&mut self, tensor: &Tensor) -> Result<()> {
        let values: Vec<_> = (0..tensor.elements()).map(|_| self.below(2001) as f32 / 2000.0 - 0.5).collect();
        tensor.write_f32(&values)
    }
}

struct Devices {
    cpu: Device,
    example: Device,
}

impl Devices {
    fn of(release: Release) -> Self {
        Self { cpu: device_of(release, &release.avx2_plugin()), example: device_of(release, &plugin("example-rust")) }
    }

    fn cpu_alone(&self) -> Stream {
        single_threaded(self.cpu.stream())
    }

    fn with_fallback(&self, deny: &[&str]) -> Stream {
        single_threaded(Stream::with_fallback(&self.example, &self.cpu, deny))
    }
}

fn single_threaded(stream: Result<Stream>) -> Stream {
    let stream = stream.unwrap();
    assert!(stream.set_threads(1).unwrap());
    stream
}

fn memory_of(stream: &Stream) -> BufferType {
    stream.device().buffer_type().unwrap()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], case: impl std::fmt::Debug) {
    assert_eq!(actual.len(), expected.len());
    assert!(expected.iter().any(|value| *value != 0.0), "{case:?} computes nothing");
    // Allow for rounding: the example plugin accumulates a matmul in a different order than the CPU backend.
    for (index, (a, e)) in actual.iter().zip(expected).enumerate() {
        assert!((a - e).abs() <= 1e-4 * e.abs().max(1.0), "{case:?}: element {index} is {a}, not {e}");
    }
}

/// A decoder block with a KV cache.
struct Block {
    norm: Tensor,
    qkv: Tensor,
    out: Tensor,
    gate_up: Tensor,
    down: Tensor,
    keys: Tensor,
    values: Tensor,
}

impl Block {
    fn new(memory: &BufferType) -> Result<Self> {
        let (weights, cache) = (Context::new(memory.core()), Context::new(memory.core()));
        let block = Self {
            norm: weights.tensor(Type::F32, &[WIDTH])?,
            qkv: weights.tensor(Type::F32, &[WIDTH, 3 * WIDTH])?,
            out: weights.tensor(Type::F32, &[WIDTH, WIDTH])?,
            gate_up: weights.tensor(Type::F32, &[WIDTH, 4 * WIDTH])?,
            down: weights.tensor(Type::F32, &[2 * WIDTH, WIDTH])?,
            keys: cache.tensor(Type::F32, &[WIDTH, CACHE])?,
            values: cache.tensor(Type::F32, &[CACHE, WIDTH])?,
        };
        weights.allocate_weights(memory)?;
        cache.allocate(memory)?.iter().try_for_each(|buffer| buffer.clear(0))?;
        let mut random = Random(1);
        weights.tensors().iter().try_for_each(|tensor| random.fill(tensor))?;
        Ok(block)
    }

    /// Computes one graph for `tokens` tokens twice, with new inputs the second time. Returns both outputs and the KV
    /// cache.
    fn step(&self, stream: &Stream, past: usize, tokens: usize) -> Result<Vec<f32>> {
        let c = Context::new(stream.device().core());
        let seen = past + tokens;
        let (input, positions) = (c.tensor(Type::F32, &[WIDTH, tokens])?, c.tensor(Type::I32, &[tokens])?);
        let (rows, mask) = (c.tensor(Type::I64, &[tokens])?, c.tensor(Type::F32, &[seen, tokens])?);

        let normed = c.in_place().mul(&c.rms_norm(&input, 1e-5)?, &self.norm)?;
        let qkv = c.mul_mat(&self.qkv, &normed)?;
        let heads = |part: usize| c.view(&qkv, &[HEAD, HEADS, tokens], &[4 * HEAD, 12 * WIDTH], 4 * WIDTH * part);
        let rope = Rope::new(RopeMode::Neox, HEAD);
        let (q, k) = (c.in_place().rope(&heads(0)?, &positions, rope)?, c.rope(&heads(1)?, &positions, rope)?);
        let v = c.view(&qkv, &[WIDTH, tokens], &[12 * WIDTH], 8 * WIDTH)?;
        let store_keys = c.set_rows(&self.keys, &c.reshape(&k, &[WIDTH, tokens])?, &rows)?;
        let store_values =
            c.cpy(&c.transpose(&v)?, &c.view(&self.values, &[tokens, WIDTH], &[4 * CACHE], 4 * past)?)?;

        let keys = c.view(&self.keys, &[HEAD, seen, HEADS], &[4 * WIDTH, 4 * HEAD], 0)?;
        let values = c.view(&self.values, &[seen, HEAD, HEADS], &[4 * CACHE, 4 * CACHE * HEAD], 0)?;
        let scores = c.mul_mat(&keys, &c.permute(&q, [0, 2, 1, 3])?)?;
        let attended = c.mul_mat(&values, &c.in_place().soft_max(&scores, SoftMax::new(0.35, Some(&mask)))?)?;
        let merged = c.reshape(&c.cont(&c.permute(&attended, [0, 2, 1, 3])?)?, &[WIDTH, tokens])?;
        let residual = c.in_place().add(&c.mul_mat(&self.out, &merged)?, &input)?;
        let gated = c.glu_halves(Glu::Swiglu, &c.mul_mat(&self.gate_up, &c.rms_norm(&residual, 1e-5)?)?, false)?;
        let output = c.add(&c.mul_mat(&self.down, &c.in_place().unary(Unary::Tanh, &gated)?)?, &residual)?;

        let graph = Graph::new(&[&store_keys, &store_values, &output])?;
        graph.allocate(&memory_of(stream))?;
        positions.write(&Vec::from_iter(past as i32..seen as i32))?;
        rows.write(&Vec::from_iter(past as i64..seen as i64))?;
        let hidden = |at: usize| if at % seen > past + at / seen { f32::NEG_INFINITY } else { 0.0 };
        mask.write(&Vec::from_iter((0..seen * tokens).map(hidden)))?;
        let (mut random, mut results) = (Random(past as u64), Vec::new());
        for _ in 0..2 {
            random.fill(&input)?;
            stream.compute(&graph)?;
            results.extend(output.read_f32()?);
        }
        Ok([results, self.keys.read_f32()?, self.values.read_f32()?].concat())
    }
}

#[test]
fn a_transformer_block_matches_the_cpu_alone() {
    in_each_release(|release| {
        let devices = Devices::of(release);
        for deny in [NO_DENIALS, &["mul_mat"], &["GGML_OP_ADD", " Mul "]] {
            let (cpu, split) = (devices.cpu_alone(), devices.with_fallback(deny));
            let [on_cpu, on_split] = [&cpu, &split].map(|stream| Block::new(&memory_of(stream)).unwrap());
            for (past, tokens) in [(0, 5), (5, 1), (6, 1), (7, 3)] {
                let expected = on_cpu.step(&cpu, past, tokens).unwrap();
                let actual = on_split.step(&split, past, tokens).unwrap();
                assert_close(&actual, &expected, (deny, past));
            }
            let report = split.fallback_report().unwrap();
            let nodes = |op, reason| {
                report.fell_back.iter().find(|entry| (entry.op, entry.reason) == (op, reason)).map(|entry| entry.nodes)
            };
            assert_eq!(nodes("ROPE", FallbackReason::Unsupported), Some(16), "{report}");
            assert_eq!(nodes("TANH", FallbackReason::Unsupported), Some(8), "{report}");
            assert_eq!(nodes("MUL_MAT", FallbackReason::Denied), (deny == ["mul_mat"]).then_some(48), "{report}");
            assert_eq!(report.accelerator_nodes, [72, 24, 48][deny.len()], "{report}");
            assert!(report.bytes_to_cpu > 0 && report.bytes_to_accelerator > 0, "{report}");
        }
    });
}

/// Computes a chain of random operations, half of them in place and on views, over a tensor that outlives the graph.
fn random_graph(stream: &Stream, seed: u64) -> Result<Vec<f32>> {
    const SIDE: usize = 8;
    let (mut random, memory) = (Random(seed), memory_of(stream));
    let (lasting, c) = (Context::new(memory.core()), Context::new(memory.core()));
    let mut pool = vec![lasting.tensor(Type::F32, &[SIDE, SIDE])?, lasting.tensor(Type::F32, &[SIDE, SIDE])?];
    lasting.allocate_weights(&memory)?;
    pool.iter().try_for_each(|tensor| random.fill(tensor))?;
    let mut effects = Vec::new();
    for _ in 0..24 {
        let (a, b) = (pool[random.below(pool.len())].clone(), pool[random.below(pool.len())].clone());
        let offset = 4 * (random.below(5) + SIDE * random.below(5));
        let window = |tensor| c.view(tensor, &[4, 4], &[4 * SIDE], offset);
        let (choice, fresh) = (random.below(9), c.unary(Unary::Sin, &b)?);
        match choice {
            0 => pool.push(c.add(&a, &b)?),
            1 => pool.push(c.mul(&a, &fresh)?),
            2 => pool.push(c.scale(&c.mul_mat(&fresh, &a)?, 0.2, 0.0)?),
            3 => pool.push(c.add(&c.cont(&c.transpose(&a)?)?, &fresh)?),
            4 => effects.push(c.in_place().add(&window(&a)?, &window(&fresh)?)?),
            5 => effects.push(c.in_place().sub(&window(&a)?, &window(&fresh)?)?),
            6 => effects.push(c.cpy(&window(&fresh)?, &window(&a)?)?),
            7 => effects.push(c.in_place().mul(&a, &fresh)?),
            _ => effects.push(c.in_place().unary(Unary::Tanh, &a)?),
        }
    }
    let sum = pool.iter().try_fold(pool[0].clone(), |sum, tensor| c.add(&sum, tensor))?;
    let graph = Graph::new(&effects.iter().chain([&sum]).collect::<Vec<_>>())?;
    graph.allocate(&memory)?;
    let mut results = Vec::new();
    for _ in 0..3 {
        stream.compute(&graph)?;
        results.extend(sum.read_f32()?.into_iter().chain(pool[0].read_f32()?));
        pool[1].write_bytes(4 * random.below(SIDE * SIDE), &0.25_f32.to_ne_bytes())?;
    }
    Ok(results)
}

#[test]
fn random_graphs_with_aliasing_match_the_cpu_alone() {
    in_releases(&[OLDEST, NEWEST], |release| {
        let devices = Devices::of(release);
        // With matmuls forced to the CPU, both backends compute every operation identically, so the results must be
        // bit-exact.
        let (cpu, split) = (devices.cpu_alone(), devices.with_fallback(&["MUL_MAT"]));
        for seed in 0..200 {
            assert_eq!(random_graph(&split, seed).unwrap(), random_graph(&cpu, seed).unwrap(), "seed {seed}");
        }
        let report = split.fallback_report().unwrap();
        assert!(report.accelerator_nodes > 5000 && report.cpu_nodes() > 5000, "{report}");
    });
}

/// A matmul with quantized weights, which the example accelerator does not support, so it runs on the CPU.
struct Product {
    weights: Tensor,
    output: Tensor,
    graph: Graph,
}

impl Product {
    fn new(stream: &Stream, value: f32) -> Result<Self> {
        let memory = memory_of(stream);
        let (model, c) = (Context::new(memory.core()), Context::new(memory.core()));
        let (weights, input) = (model.tensor(Type::Q8_0, &[64, 2])?, c.tensor(Type::F32, &[64])?);
        model.allocate_weights(&memory)?;
        weights.write_f32(&[value; 128])?;
        let output = c.mul_mat(&weights, &input)?;
        let graph = Graph::new(&[&output])?;
        graph.allocate(&memory)?;
        input.write(&[127.0_f32; 64])?;
        Ok(Self { weights, output, graph })
    }

    /// Computes the matmul. Returns each row's mean weight, and the number of bytes that this run copied to the CPU.
    fn run(&self, stream: &Stream) -> (Vec<f32>, u64) {
        let before = stream.fallback_report().unwrap().bytes_to_cpu;
        stream.compute(&self.graph).unwrap();
        let means = self.output.read_f32().unwrap().iter().map(|sum| sum / (64.0 * 127.0)).collect();
        (means, stream.fallback_report().unwrap().bytes_to_cpu - before)
    }
}

#[test]
fn weights_are_copied_once_and_again_whenever_they_change() {
    in_releases(&[NEWEST], |release| {
        let stream = Devices::of(release).with_fallback(NO_DENIALS);
        let product = Product::new(&stream, 127.0).unwrap();
        let (weights, input) = (product.weights.bytes() as u64, 4 * 64);
        assert_eq!(product.run(&stream), (vec![127.0; 2], weights + input));
        assert_eq!(product.run(&stream), (vec![127.0; 2], 0));

        product.weights.write_f32(&[254.0; 128]).unwrap();
        assert_eq!(product.run(&stream), (vec![254.0; 2], weights));
        product.weights.fill_bytes(0, product.weights.bytes() / 2, 0).unwrap();
        assert_eq!(product.run(&stream), (vec![0.0, 254.0], weights));

        // The next model's tensors reuse the same addresses, so a cache keyed by address would be stale.
        drop(product);
        assert_eq!(Product::new(&stream, -127.0).unwrap().run(&stream), (vec![-127.0; 2], weights + input));
    });
}

#[test]
fn the_report_names_each_reason_and_a_misspelt_denial() {
    in_releases(&[NEWEST], |release| {
        let devices = Devices::of(release);
        let stream = devices.with_fallback(&["mul", "soft-max", ""]);
        let (system, c) = (Context::new(devices.cpu.core()), Context::new(devices.cpu.core()));
        let (outside, input) = (system.tensor(Type::F32, &[2]).unwrap(), c.tensor(Type::F32, &[2]).unwrap());
        system.allocate(&devices.cpu.buffer_type().unwrap()).unwrap();
        let squared = c.mul(&c.add(&input, &input).unwrap(), &input).unwrap();
        let output = c.unary(Unary::Neg, &c.add(&squared, &outside).unwrap()).unwrap();
        let graph = Graph::new(&[&output]).unwrap();
        graph.allocate(&memory_of(&stream)).unwrap();
        input.write(&[1.0_f32, 2.0]).unwrap();
        outside.write(&[10.0_f32, 20.0]).unwrap();
        stream.compute(&graph).unwrap();

        assert_eq!(output.read_f32().unwrap(), [-12.0, -28.0]);
        let expected = "1 nodes on the accelerator and 3 on the CPU; 16 bytes copied to the CPU and 0 back
  MUL x1: on the deny list
  ADD x1: a tensor is out of the accelerator's reach
  NEG x1: not supported
  denied, but never seen: \"SOFT-MAX\"";
        assert_eq!(stream.fallback_report().unwrap().to_string(), expected);
        assert_eq!(devices.with_fallback(NO_DENIALS).fallback_report().unwrap().cpu_nodes(), 0);
        assert_eq!(devices.cpu_alone().fallback_report(), None);
    });
}
