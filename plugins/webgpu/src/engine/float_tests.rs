//! Tests on an emulated GPU that takes the liberties that WGSL allows: it truncates when it converts to F16, and an
//! infinity becomes 1 when it is unpacked or read as a scalar.

use super::emulation::{Emulation, replaced};
use ggml_device_testkit::{Job, assert_close, bytes_of, noise, stream_on};
use ggml_host::{Attention, Context, Device, Result, SoftMax, Tensor, Type};
use ggml_testkit::in_child;

const CARELESS: &str = "
    fn without_infinity(bits: u32) -> f32 { return select(bitcast<f32>(bits), 1.0, bits << 1u == 0xff000000u); }
    fn truncated(value: f32) -> f32 { return without_infinity(bitcast<u32>(value) & 0xffffe000u); }
    fn careless_pack(v: vec2f) -> u32 { return pack2x16float(vec2f(truncated(v.x), truncated(v.y))); }
    fn careless_unpack(word: u32) -> vec2f {
        let bits = bitcast<vec2u>(unpack2x16float(word));
        return vec2f(without_infinity(bits.x), without_infinity(bits.y));
    }";

fn careless(source: String) -> String {
    assert!(!source.contains(" f16("), "a conversion is not emulated in {source}");
    let replacements = [
        ("unpack2x16float(", "careless_unpack("),
        ("pack2x16float(", "careless_pack("),
        ("bitcast<f32>(", "without_infinity("),
    ];
    replacements.into_iter().fold(source, |source, (old, new)| replaced(&source, old, new)) + CARELESS
}

fn on_a_careless_gpu(test: impl FnOnce([&Device; 2])) {
    in_child(&["careless"], |_| test(Emulation { adjust: |_| {}, rewrite: careless }.devices().each_ref()));
}

#[test]
fn stored_halves_and_scales_have_the_cpus_bits() {
    // Ties, subnormals, the edge of the range, and infinities.
    const EDGES: [f32; 12] = [
        2049.0,
        -2051.0,
        2.9802322e-8,
        8.940697e-8,
        -6.1e-5,
        1e-9,
        65504.0,
        65519.9,
        65520.0,
        -1e30,
        f32::INFINITY,
        f32::NEG_INFINITY,
    ];
    on_a_careless_gpu(|devices| {
        // Rows of 63 elements are converted one at a time, which on this GPU loses a source's infinity.
        for (ty, width, edges) in [(Type::F16, 64, 12), (Type::F16, 63, 10), (Type::Q8_0, 64, 0), (Type::Q4_1, 64, 0)] {
            let mut values = noise(width * 16, 1);
            values[..edges].copy_from_slice(&EDGES[..edges]);
            let [actual, expected] = devices.map(|device| {
                let job = Job::new(device, |c| c.cast(&c.tensor(Type::F32, &[width, 16])?, ty));
                job.leaves[0].write(&values).unwrap();
                stream_on(device).compute(&job.graph).unwrap();
                bytes_of(&job.output)
            });
            assert!(actual == expected, "{ty} in rows of {width}");
        }
    });
}

/// Compares the devices after setting every third element of the first `leaves` leaves to minus infinity.
#[track_caller]
fn assert_masks(devices: [&Device; 2], leaves: usize, tolerance: f64, build: impl Fn(&Context) -> Result<Tensor>) {
    let [actual, expected] = devices.map(|device| {
        let job = Job::new(device, &build);
        for leaf in &job.leaves[..leaves] {
            let mut values = noise(leaf.elements(), 7);
            values.iter_mut().step_by(3).for_each(|value| *value = f32::NEG_INFINITY);
            leaf.write_f32(&values).unwrap();
        }
        job.run(&stream_on(device))
    });
    assert_close(&actual, &expected, tolerance);
}

#[test]
fn minus_infinity_masks_a_key() {
    on_a_careless_gpu(|devices| {
        assert_masks(devices, 1, 1e-10, |c| c.soft_max(&c.tensor(Type::F32, &[50, 4])?, SoftMax::new(0.5, None)));
        for (ty, leaves) in [(Type::F16, 1), (Type::F32, 1), (Type::F16, 2)] {
            assert_masks(devices, leaves, 1e-10, |c| {
                let mask = c.tensor(ty, &[50, 4])?;
                let mut settings = SoftMax::new(0.5, Some(&mask));
                settings.max_bias = 8.0;
                c.soft_max(&c.tensor(Type::F32, &[50, 4, 3])?, settings)
            });
        }
        for (queries, keys) in [(1, 40), (5, 601)] {
            assert_masks(devices, 1, 5e-4, |c| {
                let (mask, cache) = (c.tensor(Type::F16, &[keys, queries])?, || c.tensor(Type::F16, &[64, keys, 1]));
                let q = c.tensor(Type::F32, &[64, queries, 2])?;
                c.flash_attention(&q, &cache()?, &cache()?, Attention::new(0.125, Some(&mask)))
            });
        }
    });
}
