//! Tests operands that overlap, which must share a binding. The plugin fails any graph whose writable bindings overlap,
//! as a browser does, so every other test checks that rule too.

use crate::rig::{Rig, TIERS, with_plugin};
use ggml_host::{Context, Glu, Result, Rope, RopeMode, SoftMax, Tensor, Type};

#[track_caller]
fn assert_shared(rig: &Rig, tolerance: f64, build: impl Fn(&Context) -> Result<Tensor>) {
    drop(rig.gpu().stream());
    let before = rig.counter("shared_bindings");
    rig.compare(tolerance, build);
    assert!(rig.counter("shared_bindings") > before);
}

#[test]
fn a_source_that_is_overwritten_in_place_shares_the_results_binding() {
    with_plugin(&TIERS, |rig| {
        // Rows of 64 elements are written in vectors, and rows of 50 one element at a time.
        for width in [64, 50] {
            let rows = |c: &Context, ty| c.tensor(ty, &[width, 3, 2]);
            assert_shared(rig, 1e-12, |c| c.in_place().rms_norm(&rows(c, Type::F32)?, 1e-5));
            assert_shared(rig, 1e-10, |c| c.in_place().soft_max(&rows(c, Type::F32)?, SoftMax::new(2.0, None)));
            for ty in [Type::F32, Type::F16] {
                assert_shared(rig, 0.0, |c| c.in_place().add(&rows(c, ty)?, &rows(c, ty)?));
                assert_shared(rig, 1e-7, |c| {
                    c.in_place().rope(&rows(c, ty)?, &c.tensor(Type::I32, &[2])?, Rope::new(RopeMode::Neox, width))
                });
            }
        }
    });
}

#[test]
fn sources_that_overlap_in_the_results_buffer_share_a_binding() {
    with_plugin(&TIERS, |rig| {
        assert_shared(rig, 1e-10, |c| c.glu_halves(Glu::Swiglu, &c.tensor(Type::F32, &[128, 3])?, false));
        assert_shared(rig, 1e-10, |c| {
            let x = c.tensor(Type::F32, &[64, 70])?;
            c.mul_mat(&x, &x)
        });
    });
}

/// The portable tier aligns bindings to 256 bytes, as browsers do, so these views overlap only as bindings.
#[test]
fn neighbouring_views_of_any_type_share_a_binding() {
    with_plugin(&["GGML_WEBGPU_TIER=portable"], |rig| {
        for (ty, bytes) in [(Type::F32, 4), (Type::F16, 2), (Type::BF16, 2), (Type::F8_E4M3, 1)] {
            for len in [16, 13] {
                assert_shared(rig, 0.0, |c| {
                    let whole = c.tensor(ty, &[32])?;
                    let copied = c.cpy(&c.view(&whole, &[len], &[], 0)?, &c.view(&whole, &[len], &[], len * bytes)?)?;
                    c.cast(&copied, Type::F32)
                });
            }
        }
    });
}
