//! Cases for rotary position embeddings (RoPE).

use super::{Cases, Form, POSITIVE, SIGNED};
use crate::check::data::Fill;
use crate::{Rope, RopeMode, Type, Yarn};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Variant {
    Whole,
    InPlace,
    /// Rotates only the first half of each head.
    Partial,
    /// Rotates only the second half of each head.
    Offset,
    Factors,
    Yarn,
}

pub(super) fn add(cases: &mut Cases) {
    use Variant::*;
    for (head, tokens) in cases.pick(&[(64, 1), (128, 7), (80, 33)], &[(256, 3), (96, 130)]) {
        let sections = RopeMode::Sections([head / 8, head / 16, head / 16, 0]);
        for (mode_name, mode) in [("normal", RopeMode::Normal), ("neox", RopeMode::Neox), ("sections", sections)] {
            for ty in [Type::F32, Type::F16] {
                for variant in [Whole, InPlace, Partial, Offset, Factors, Yarn] {
                    let form = if tokens == 7 { Form::Window } else { Form::Plain };
                    let name = format!("type={ty},head={head},tokens={tokens},mode={mode_name},variant={variant:?}");
                    cases.add("ROPE", name, move |s| {
                        let a = form.input(s, ty, [head, 5, tokens, 1], SIGNED)?;
                        let count = if mode == sections { 4 * tokens } else { tokens };
                        let positions = s.filled(Type::I32, &[count], Fill::Indices(512))?;
                        let factors =
                            (variant == Factors).then(|| s.filled(Type::F32, &[head / 2], POSITIVE)).transpose()?;
                        let rope = Rope { factors: factors.as_ref(), ..variant.settings(mode, head) };
                        if variant == InPlace {
                            s.in_place().rope(&a, &positions, rope)
                        } else {
                            s.rope(&a, &positions, rope)
                        }
                    });
                }
            }
        }
    }
    let threads = cases.some_threads();
    let case = cases.add("ROPE", "type=F32,head=64,tokens=11".into(), |s| {
        let positions = s.filled(Type::I32, &[11], Fill::Indices(512))?;
        s.rope(&s.input(Type::F32, &[64, 3, 11])?, &positions, Rope::new(RopeMode::Neox, 64))
    });
    case.threads(&threads).twice();
}

impl Variant {
    fn settings(self, mode: RopeMode, head: usize) -> Rope<'static> {
        let whole = Rope::new(mode, head);
        match self {
            Self::Whole | Self::InPlace => whole,
            Self::Partial => Rope { dimensions: head / 2, ..whole },
            Self::Offset => Rope { dimensions: head / 2, offset: head / 2, ..whole },
            Self::Factors => Rope { base: 500_000.0, ..whole },
            Self::Yarn => {
                let yarn = Yarn { original_context: 4096, extrapolation: 0.75, attention_factor: 1.2, ..whole.yarn };
                Rope { scale: 0.25, yarn, ..whole }
            }
        }
    }
}
