//! `aclnnWeightQuantBatchMatmulV2`: the matmul of F16 or BF16 activations with INT8 or INT4 weights.

use super::{gemm, require_contiguous, require_like, require_type};
use crate::error::Result;
use crate::nn::{Arguments, Number, Plan, Type, View, round_to};
use crate::state::Handle;

const LARGEST_SIDE: usize = 65535;

pub fn matmul(arguments: &mut Arguments, required: [Handle; 4], optional: [Handle; 4], group: i32) -> Result<Plan> {
    let ([x, w, scale, y], [offset, out_scale, out_offset, bias]) = (required, optional);
    let (x, w, scale, y) =
        (arguments.float(x)?, arguments.maybe_packed(w)?, arguments.float(scale)?, arguments.float(y)?);
    require!(out_scale == 0 && out_offset == 0, NotModelled, "a quantized output");
    require!(x.kind != Type::F32, Operation, "x must be f16 or bf16");
    require!(!arguments.is_310p() || group == 0, Operation, "a 310P has no scales for groups");
    require!(matches!(w.kind, Type::I8 | Type::I4), Operation, "the weight is {:?}", w.kind);
    for (name, tensor) in [("x", &x), ("the weight", &w), ("the scale", &scale)] {
        require!(tensor.rank() == 2 && tensor.count() > 0, Operation, "{name} has shape {:?}", tensor.shape);
        require!(
            tensor.is_contiguous() || tensor.is_transposed(),
            Operation,
            "{name} is neither contiguous nor transposed"
        );
    }
    let (m, k, n) = (x.shape[0], x.shape[1], w.shape[1]);
    require!(w.shape[0] == k, Operation, "{:?} cannot be multiplied by {:?}", x.shape, w.shape);
    require!(k.max(n) <= LARGEST_SIDE, Operation, "k is {k} and n is {n}, but neither may exceed {LARGEST_SIDE}");
    let even_inside = (w.is_contiguous() && n.is_multiple_of(2)) || (w.is_transposed() && k.is_multiple_of(2));
    require!(w.kind != Type::I4 || even_inside, Operation, "an INT4 weight has an odd inner dimension");
    require!(
        group == 0 || (group % 32 == 0 && (32..k as i32).contains(&group)),
        Operation,
        "a group of {group} for k of {k}"
    );
    let group = if group == 0 { k } else { group as usize };
    require_like("the scale", &scale, x.kind, &[k.div_ceil(group), n])?;
    require_like("y", &y, x.kind, &[m, n])?;
    require_contiguous("y", &y)?;

    let mut inputs = vec![x, w, scale];
    if offset != 0 {
        inputs.push(arguments.float(offset)?);
        require_like("the offset", &inputs[3], y.kind, &inputs[2].shape)?;
    }
    if bias != 0 {
        let bias = arguments.float(bias)?;
        require!(bias.shape == [n] || bias.shape == [1, n], Operation, "the bias has shape {:?}", bias.shape);
        if bias.kind != Type::F32 {
            require_type("the bias", &bias, y.kind)?;
        }
        inputs.push(bias);
    }
    Ok(Plan::new(inputs, vec![y], move |inputs, outputs| {
        let mut products = gemm::multiply(&f32::load(&inputs[0]), m, n, |columns| {
            let load = |view: &View| f32::load(&view.swap(0, 1).narrow(0, columns.clone()));
            let (mut weights, scales) = (load(&inputs[1]), load(&inputs[2]));
            let offsets = if offset == 0 { vec![0.0; scales.len()] } else { load(&inputs[3]) };
            let groups = weights.chunks_mut(k).flat_map(|column| column.chunks_mut(group));
            for (group, (scale, offset)) in groups.zip(scales.into_iter().zip(offsets)) {
                group.iter_mut().for_each(|weight| *weight = (*weight + offset) * scale);
            }
            round_to(inputs[0].kind, &mut weights);
            weights
        });
        if bias != 0 {
            let bias = f32::load(&inputs[inputs.len() - 1].stretch(&[m, n]));
            products.iter_mut().zip(bias).for_each(|(product, bias)| *product += bias);
        }
        f32::store(&outputs[0], &products);
        Ok(())
    }))
}
