//! Float matmuls, with operands rounded as the math mode (`cubeMathType`) and the chip require.

use super::{gemm, require_contiguous, require_shape, require_type};
use crate::error::{Result, Rule};
use crate::nn::{Arguments, Number, Plan, Type, View, broadcast, round_to};
use crate::state::Handle;

/// Which operator was called: `aclnnMm` (`Plain`), `aclnnBatchMatMul` (`Batched`) or `aclnnMatmul` (`General`).
#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    Plain,
    Batched,
    General,
}

#[derive(Clone, Copy)]
enum Precision {
    Kept,
    Half,
    Hf32,
}

impl Precision {
    fn of(math: i8, kind: Type, is_310p: bool) -> Result<Self> {
        let wide = kind == Type::F32;
        require!(
            !is_310p || !(math == 3 || (math == 0 && wide)),
            Operation,
            "a 310P has no math mode {math} for {kind:?}"
        );
        match math {
            2 => Ok(Self::Half),
            1 if wide && is_310p => Ok(Self::Half),
            1 | 3 if wide => Ok(Self::Hf32),
            0 | 1 | 3 => Ok(Self::Kept),
            _ => Err(Rule::Operation.broken(format!("unknown math mode {math}"))),
        }
    }

    fn load(self, view: &View) -> Vec<f32> {
        let mut values = f32::load(view);
        match self {
            Self::Half if view.kind != Type::F16 => round_to(Type::F16, &mut values),
            Self::Hf32 if view.kind == Type::F32 => values.iter_mut().for_each(|value| *value = to_hf32(*value)),
            _ => {}
        }
        values
    }
}

/// Rounds to HF32, Ascend's reduced-precision f32 with 10 fraction bits. Ties round to even.
fn to_hf32(value: f32) -> f32 {
    let bits = value.to_bits();
    if value.is_nan() { value } else { f32::from_bits((bits + 0xfff + (bits >> 13 & 1)) & !0x1fff) }
}

pub fn matmul(arguments: &mut Arguments, flavour: Flavour, [a, b, out]: [Handle; 3], math: i8) -> Result<Plan> {
    let (a, b, out) = (arguments.float(a)?, arguments.float(b)?, arguments.float(out)?);
    let ranks = match flavour {
        Flavour::Plain => 2..=2,
        Flavour::Batched => 3..=3,
        Flavour::General => 1..=6,
    };
    require!(ranks.contains(&a.rank()) && ranks.contains(&b.rank()), Operation, "the ranks must be in {ranks:?}");
    require!((a.kind == Type::Bf16) == (b.kind == Type::Bf16), Operation, "bf16 mixes with no other type");
    let kind = a.kind.promote(b.kind);
    let precision = Precision::of(math, kind, arguments.is_310p())?;
    if flavour == Flavour::Plain {
        require_type("the output", &out, kind)?;
    }

    // A rank-1 `a` is treated as one row and a rank-1 `b` as one column. The result omits that added dimension.
    let (a_batch, a_matrix) = a.shape.split_at(a.rank().saturating_sub(2));
    let (b_batch, b_matrix) = b.shape.split_at(b.rank().saturating_sub(2));
    let ((rows, k), columns) = (a_matrix.split_at(a_matrix.len() - 1), &b_matrix[1..]);
    require!(k[0] == b_matrix[0], Operation, "{:?} cannot be multiplied by {:?}", a.shape, b.shape);
    let batch = broadcast(a_batch, b_batch)?;
    require_shape("the output", &out, &[&batch, rows, columns].concat())?;
    require_contiguous("the output", &out)?;
    let (m, k, n) = (rows.iter().product(), k[0], columns.iter().product());

    Ok(Plan::new(vec![a, b], vec![out], move |inputs, outputs| {
        let b = if inputs[1].rank() == 1 { inputs[1].insert_dimension(1) } else { inputs[1].clone() };
        let (a, b) = (inputs[0].stretch(&[&batch[..], &[m, k]].concat()), b.stretch(&[&batch[..], &[k, n]].concat()));
        for index in 0..batch.iter().product() {
            let [a, b, out] = [&a, &b, &outputs[0]].map(|view| view.select(0..batch.len(), index));
            let b = b.swap(0, 1);
            let mut products = gemm::multiply(&precision.load(&a), m, n, |rows| precision.load(&b.narrow(0, rows)));
            round_to(kind, &mut products);
            f32::store(&out, &products);
        }
        Ok(())
    }))
}
