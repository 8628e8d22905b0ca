//! Tests that NaN propagates to exactly the same result elements as on the stock CPU backend.

use crate::rig::{Rig, TIERS, with_plugin};
use ggml_device_testkit::{Job, noise, stream_on};
use ggml_host::{Attention, Context, Glu, Result, Rope, RopeMode, SoftMax, Tensor, Type, Unary};

/// Puts NaN in one element of one leaf, and returns which result elements are NaN on the GPU and on the CPU.
fn nans(rig: &Rig, leaf: usize, build: impl Fn(&Context) -> Result<Tensor>) -> [Vec<bool>; 2] {
    [&rig.gpu(), &rig.cpu].map(|device| {
        let job = Job::new(device, &build);
        let mut values: Vec<_> = noise(job.leaves[leaf].elements(), 9).iter().map(|value| value.abs()).collect();
        values[5] = f32::NAN;
        job.leaves[leaf].write_f32(&values).unwrap();
        job.run(&stream_on(device)).iter().map(|value| value.is_nan()).collect()
    })
}

#[track_caller]
fn assert_kept(rig: &Rig, leaf: usize, build: impl Fn(&Context) -> Result<Tensor>) {
    let [actual, expected] = nans(rig, leaf, build);
    assert!(expected.contains(&true), "the CPU drops this NaN");
    let count = |nans: &[bool]| nans.iter().filter(|&&nan| nan).count();
    assert!(
        actual == expected,
        "NaN in leaf {leaf} gives {} of them, and {} on the CPU",
        count(&actual),
        count(&expected)
    );
}

fn rows(c: &Context) -> Result<Tensor> {
    c.tensor(Type::F32, &[64, 3])
}

#[test]
fn elementwise_operations_treat_nan_as_the_cpu_does() {
    with_plugin(&[""], |rig| {
        for &function in Unary::ALL {
            let [actual, expected] = nans(rig, 0, |c| c.unary(function, &rows(c)?));
            assert!(actual == expected, "{function:?}");
        }
        for leaf in 0..2 {
            for &function in Glu::ALL {
                let [actual, expected] = nans(rig, leaf, |c| c.glu(function, &rows(c)?, &rows(c)?));
                assert!(actual == expected, "{function:?} with NaN in leaf {leaf}");
            }
            assert_kept(rig, leaf, |c| c.swiglu_oai(&rows(c)?, &rows(c)?, 1.7, 7.0));
        }
        assert_kept(rig, 0, |c| {
            c.rope(&c.tensor(Type::F32, &[64, 2])?, &c.tensor(Type::I32, &[1])?, Rope::new(RopeMode::Neox, 4))
        });
        for ty in [Type::F16, Type::BF16, Type::F8_E4M3] {
            assert_kept(rig, 0, |c| c.cast(&c.cast(&rows(c)?, ty)?, Type::F32));
        }
    });
}

#[test]
fn reductions_keep_nan() {
    with_plugin(&TIERS, |rig| {
        assert_kept(rig, 0, |c| c.norm(&rows(c)?, 1e-5));
        assert_kept(rig, 0, |c| c.rms_norm(&rows(c)?, 1e-5));
        assert_kept(rig, 0, |c| c.sum_rows(&rows(c)?));
        assert_kept(rig, 0, |c| c.soft_max(&rows(c)?, SoftMax::new(1.0, None)));
    });
}

#[test]
fn attention_keeps_nan_in_a_query_a_key_or_a_value() {
    with_plugin(&TIERS, |rig| {
        for (queries, keys, softcap) in [(1, 40, 0.0), (17, 600, 30.0)] {
            for leaf in 0..3 {
                assert_kept(rig, leaf, |c| {
                    let q = c.tensor(Type::F32, &[64, queries, 2])?;
                    let (k, v) = (c.tensor(Type::F16, &[64, keys, 2])?, c.tensor(Type::F16, &[64, keys, 2])?);
                    let mask = c.tensor(Type::F16, &[keys, queries])?;
                    let mut settings = Attention::new(0.125, Some(&mask));
                    settings.softcap = softcap;
                    c.flash_attention(&q, &k, &v, settings)
                });
            }
        }
    });
}

/// The CPU backend loses NaN when it quantizes, so this test states the expected result instead of comparing.
#[test]
fn quantizing_keeps_nan_in_activations_and_in_a_cache() {
    with_plugin(&TIERS, |rig| {
        for (ty, columns) in [(Type::F16, 2), (Type::Q4_0, 2), (Type::Q4_0, 4), (Type::Q8_0, 40)] {
            let matmul = |c: &Context| c.mul_mat(&c.tensor(ty, &[64, 7])?, &c.tensor(Type::F32, &[64, columns])?);
            let [actual, _] = nans(rig, 1, matmul);
            assert_eq!(actual, (0..7 * columns).map(|index| index < 7).collect::<Vec<_>>(), "{ty}");
        }
        for ty in [Type::Q8_0, Type::Q4_1, Type::IQ4_NL] {
            let [actual, _] = nans(rig, 0, |c| c.cast(&c.cast(&rows(c)?, ty)?, Type::F32));
            assert_eq!(actual, (0..3 * 64).map(|index| index < 32).collect::<Vec<_>>(), "{ty}");
        }
    });
}
