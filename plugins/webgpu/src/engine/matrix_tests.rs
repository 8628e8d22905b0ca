//! Tests the kernels of the matrix tier, on emulated cooperative matrices.

use super::emulation::Emulation;
use super::matrix_emulation::without_matrices;
use super::{Capabilities, Tier};
use ggml_device_testkit::{Job, assert_close, noise, stream_on};
use ggml_host::{Attention, Context, Device, Glu, Result, Rope, RopeMode, Tensor, Type};
use ggml_testkit::in_child;
use std::sync::Mutex;

/// The NMSE bound of `test-backend-ops` for matmuls and attention, where the CPU backend rounds its activations.
const ROUNDED: f64 = 5e-4;

/// The shaders that were compiled for the running case.
static SOURCES: Mutex<String> = Mutex::new(String::new());

fn with_matrices(test: impl FnOnce([&Device; 2])) {
    let adjust = |capabilities: &mut Capabilities| {
        (capabilities.tier, capabilities.workgroup_bytes) = (Tier::Matrix, 48 << 10);
        capabilities.features |= wgpu::Features::PASSTHROUGH_SHADERS;
    };
    let rewrite = |source: String| {
        SOURCES.lock().unwrap().push_str(&source);
        without_matrices(source)
    };
    in_child(&["matrices"], |_| test(Emulation { adjust, rewrite }.devices().each_ref()));
}

/// Compares the devices after `prepare` has changed the inputs, and checks that a shader with `sign` was compiled.
#[track_caller]
fn assert_right(
    devices: [&Device; 2],
    sign: &str,
    prepare: impl Fn(&[Tensor]),
    build: impl Fn(&Context) -> Result<Tensor>,
) {
    let [actual, expected] = devices.map(|device| {
        let job = Job::with_reused_memory(device, |c| c.cast(&build(c)?, Type::F32));
        prepare(&job.leaves);
        job.run(&stream_on(device))
    });
    assert_close(&actual, &expected, ROUNDED);
    assert!(std::mem::take(&mut *SOURCES.lock().unwrap()).contains(sign), "no shader has {sign:?}");
}

fn floats(c: &Context, shape: &[usize]) -> Result<Tensor> {
    c.tensor(Type::F32, shape)
}

fn normalized(c: &Context, x: &Tensor) -> Result<Tensor> {
    c.mul(&c.rms_norm(x, 1e-5)?, &floats(c, &x.shape()[..1])?)
}

fn project(c: &Context, ty: Type, rows: usize, x: &Tensor) -> Result<Tensor> {
    c.mul_mat(&c.tensor(ty, &[x.shape()[0], rows])?, x)
}

const SMALL_BATCH: &str = "fn add_to_totals(";

#[test]
fn a_small_batch_is_right_with_each_epilogue() {
    with_matrices(|devices| {
        assert_right(
            devices,
            SMALL_BATCH,
            |_| {},
            |c| {
                let x = normalized(c, &floats(c, &[768, 37])?)?;
                c.glu(Glu::Swiglu, &project(c, Type::Q6_K, 21, &x)?, &project(c, Type::Q6_K, 21, &x)?)
            },
        );
        assert_right(
            devices,
            SMALL_BATCH,
            |_| {},
            |c| {
                let keys = project(c, Type::IQ4_NL, 128, &floats(c, &[96, 9])?)?;
                let biased = c.reshape(&c.add(&keys, &floats(c, &[128])?)?, &[64, 2, 9])?;
                let rotated = c.rope(&biased, &c.tensor(Type::I32, &[9])?, Rope::new(RopeMode::Neox, 64))?;
                c.set_rows(
                    &c.tensor(Type::F16, &[128, 10])?,
                    &c.reshape(&rotated, &[128, 9])?,
                    &c.tensor(Type::I64, &[9])?,
                )
            },
        );
        assert_right(
            devices,
            SMALL_BATCH,
            |_| {},
            |c| c.add(&project(c, Type::F16, 4100, &floats(c, &[64, 16])?)?, &floats(c, &[4100, 16])?),
        );
    });
}

#[test]
fn a_prompts_feed_forward_layer_is_right() {
    with_matrices(|devices| {
        assert_right(
            devices,
            "sum_put_eight",
            |_| {},
            |c| {
                let sum = c.add(&floats(c, &[512, 70])?, &floats(c, &[512, 70])?)?;
                let x = normalized(c, &sum)?;
                let gated = c.glu(Glu::Swiglu, &project(c, Type::Q4_K, 104, &x)?, &project(c, Type::Q4_K, 104, &x)?)?;
                c.add(&project(c, Type::F16, 512, &gated)?, &sum)
            },
        );
    });
}

#[test]
fn matmuls_of_one_norm_share_a_dispatch() {
    with_matrices(|devices| {
        assert_right(
            devices,
            "own_columns",
            |_| {},
            |c| {
                let x = normalized(c, &floats(c, &[256, 70])?)?;
                let [q, k, v] = [2056, 504, 520].map(|rows| project(c, Type::Q4_0, rows, &x));
                let (q, k, v) = (q?, k?, v?);
                c.concat(&q, &c.concat(&k, &v, 0)?, 0)
            },
        );
        // The norm, the matmuls, two of CONCAT, and the two nodes that the test adds.
        assert_eq!(devices[0].backend().diagnostics().unwrap().unwrap().counter("dispatches"), Some(6));
    });
}

#[test]
fn large_tiles_and_experts_are_right() {
    with_matrices(|devices| {
        assert_right(devices, "own_columns", |_| {}, |c| project(c, Type::Q8_0, 1540, &floats(c, &[160, 130])?));
        let route =
            |leaves: &[Tensor]| leaves[2].write(&Vec::from_iter((0..40).map(|choice: i32| choice % 3))).unwrap();
        assert_right(devices, "own_columns", route, |c| {
            let (experts, x) = (c.tensor(Type::IQ4_XS, &[256, 70, 3])?, floats(c, &[256, 1, 20])?);
            c.mul_mat_id(&experts, &x, &c.tensor(Type::I32, &[2, 20])?)
        });
    });
}

#[test]
fn the_tile_of_the_largest_matrices_is_right() {
    with_matrices(|devices| {
        assert_right(devices, "sum3_3", |_| {}, |c| project(c, Type::Q4_0, 4100, &floats(c, &[4096, 128])?));
    });
}

#[test]
fn weights_beyond_the_range_of_f16_are_right() {
    with_matrices(|devices| {
        let enlarge = |leaves: &[Tensor]| {
            let mut weights = noise(leaves[0].elements(), 3);
            weights.iter_mut().step_by(100).for_each(|weight| *weight *= 2e5);
            leaves[0].write_f32(&weights).unwrap();
        };
        for (sign, columns) in [(SMALL_BATCH, 12), ("multiply_in_f32", 66)] {
            assert_right(devices, sign, enlarge, |c| {
                c.mul_mat(&c.tensor(Type::Q8_0, &[64, 20])?, &floats(c, &[64, columns])?)
            });
        }
    });
}

/// Four tiles of keys are masked out, some have a mask of zeros, and the last few are causal. Late keys are larger, so
/// that the accumulators must be rescaled.
fn write_attention_inputs(leaves: &[Tensor]) {
    let [keys, queries, ..] = leaves[3].shape();
    let value = |index: usize| match (index % keys, index / keys) {
        (key, query) if (32..160).contains(&key) || key + queries > keys + query => f32::NEG_INFINITY,
        (key, _) if key / 32 % 2 == 0 => 0.0,
        (key, _) => (key / 100) as f32 * 20.0,
    };
    leaves[3].write_f32(&Vec::from_iter((0..leaves[3].elements()).map(value))).unwrap();
}

#[test]
fn attention_is_right_for_prompts_and_for_a_long_cache() {
    with_matrices(|devices| {
        for (types, [key_width, value_width], queries, keys) in [
            ([Type::F16; 2], [40, 24], 30, 301),
            ([Type::Q8_0, Type::Q5_1], [32, 32], 7, 1280),
            ([Type::F16; 2], [8, 8], 1440, 1500),
            ([Type::Q4_0; 2], [32, 32], 50, 600),
        ] {
            assert_right(devices, "rescaled_tile", write_attention_inputs, |c| {
                let q = floats(c, &[key_width, queries, 6])?;
                let (k, v) = (c.tensor(types[0], &[key_width, keys, 2])?, c.tensor(types[1], &[value_width, keys, 2])?);
                let mask = c.tensor(Type::F16, &[keys, queries])?;
                let (sinks, mut settings) = (floats(c, &[6])?, Attention::new(0.5, Some(&mask)));
                settings.soft_max.sinks = Some(&sinks);
                c.flash_attention(&q, &k, &v, settings)
            });
        }
    });
}

#[test]
fn layers_share_the_classified_tiles_of_a_mask_until_another_mask_replaces_them() {
    with_matrices(|devices| {
        assert_right(devices, "classify_eight", write_attention_inputs, |c| {
            let (mut x, k, v) =
                (floats(c, &[8, 32, 2])?, c.tensor(Type::F16, &[8, 320])?, c.tensor(Type::F16, &[8, 320])?);
            let (causal, other) = (c.tensor(Type::F16, &[320, 32])?, c.tensor(Type::F16, &[320, 32])?);
            for mask in [&causal, &causal, &other, &causal] {
                x = c.permute(&c.flash_attention(&x, &k, &v, Attention::new(0.5, Some(mask)))?, [0, 2, 1, 3])?;
            }
            Ok(x)
        });
        // Four layers, three classifications, and the nodes that the test adds.
        assert_eq!(devices[0].backend().diagnostics().unwrap().unwrap().counter("dispatches"), Some(9));
    });
}
