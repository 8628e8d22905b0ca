//! Cases for convolution, pooling and upscaling.

use super::Cases;
use crate::check::compare::Tolerance;
use crate::{Pool, Resample, Type, Window};

const F32: Type = Type::F32;

pub(super) fn add(cases: &mut Cases) {
    for (size, stride, padding) in [([3, 3], [1, 1], [1, 1]), ([2, 2], [2, 2], [0, 0]), ([5, 3], [3, 2], [2, 0])] {
        let window = Window { stride, padding };
        let pair = |[across, down]: [usize; 2]| format!("{across}x{down}");
        let name = format!("size={},stride={},padding={}", pair(size), pair(stride), pair(padding));
        for ty in [F32, Type::F16] {
            cases.add("IM2COL", format!("type={ty},{name}"), move |s| {
                s.im2col(&s.input(ty, &[size[0], size[1], 3, 4])?, &s.input(F32, &[19, 12, 3, 2])?, window)
            });
        }
        for pool in [Pool::Max, Pool::Average] {
            cases.add("POOL_2D", format!("pool={pool:?},{name}"), move |s| {
                s.pool_2d(&s.input(F32, &[19, 12, 3, 2])?, pool, size, window)
            });
        }
    }
    for size in [[16, 12], [32, 6], [4, 3]] {
        for (resample, tolerance) in [(Resample::Nearest, Tolerance::EXACT), (Resample::Bilinear, Tolerance::ROUNDED)] {
            let name = format!("mode={resample:?},to={}x{}", size[0], size[1]);
            cases
                .add("UPSCALE", name, move |s| s.interpolate(&s.input(F32, &[8, 6, 3, 2])?, size, resample))
                .within(tolerance);
        }
    }
    for (taps, tokens, channels) in [(4, 1, 256), (4, 37, 128), (3, 5, 67)] {
        cases.add("SSM_CONV", format!("taps={taps},tokens={tokens},channels={channels}"), move |s| {
            s.ssm_conv(&s.input(F32, &[taps - 1 + tokens, channels, 2])?, &s.input(F32, &[taps, channels])?)
        });
    }
}
