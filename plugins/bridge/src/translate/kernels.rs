//! The types and strides that ggml's graph builder and kernels have come to allow over time.
//!
//! An older plugin relies on its own builder's checks, and the stock CPU plugin claims nearly every node. So its
//! `supports_op` accepts these nodes, and it then aborts or gives wrong numbers.

use super::{Marker, fields};
use ggml_plugin_sdk::{Node, Tensor, Type};

/// The last marker of each release whose kernels were read and tested.
const V0_9_7: Marker = Marker::GatedDeltaNet;
const V0_17: Marker = Marker::LightningIndexer;
const V0_23: Marker = Marker::KeyLimit;
const V0_29: Marker = Marker::TopKMask;
const V1_0: Marker = Marker::Sleep;

/// The marker that the plugin's core must reach for this node, if there is one.
pub fn oldest_that_runs(node: &Node<'_>) -> Option<Marker> {
    let output = *node.output();
    let [a, b] = [0, 1].map(|index| output.sources().nth(index).unwrap_or(output));
    let params = &fields(output).op_params;
    let (is_f32, is_bf16) = (a.ty() == Type::F32, a.ty() == Type::BF16);
    // Within an operation, the newest need comes first.
    Some(match node.name() {
        "TRI" | "DIAG" if !is_f32 => V1_0,
        "SCALE" if a.ty() == Type::F16 => V1_0,
        "LEAKY_RELU" | "RMS_NORM" | "ROPE" | "ROPE_BACK" | "SET_ROWS" | "CLAMP" | "GLU" if is_bf16 => V1_0,
        "UNARY" if is_bf16 => V0_29,
        "GLU" if !is_f32 && params[2..4] != [0, 0] => V0_29,
        "SCALE" if !is_f32 || !a.is_contiguous() || !output.is_contiguous() => V0_29,
        "CONCAT" if a.geometry().type_info().is_quantized() => V0_23,
        "FILL" | "SET_ROWS" | "CONV_2D_DW" if !is_f32 => V0_17,
        "NORM" | "L2_NORM" if !a.has_contiguous_rows() => V0_17,
        "IM2COL" | "IM2COL_3D" if output.ty() == Type::F16 && a.ty() != Type::F16 => V0_17,
        "IM2COL_BACK" if b.ty() != Type::F32 => V0_17,
        "CONV_TRANSPOSE_2D" if a.ty() != Type::F16 => V0_17,
        "IM2COL" if b.ty() != Type::F32 => V0_9_7,
        "UNARY" if !has_even_rows(a) || !has_even_rows(output) => V0_9_7,
        "ADD" | "SUB" | "MUL" | "DIV" if !b.has_contiguous_rows() && a.shape() != b.shape() => V0_9_7,
        "PAD" | "SUM" if !a.has_contiguous_rows() => V0_9_7,
        // The window must equal the stride, and there must be no padding.
        "POOL_1D" if params[1] != params[2] || params[3] != 0 => V0_9_7,
        _ => return None,
    })
}

/// Whether each row is contiguous, and all rows are the same distance apart.
fn has_even_rows(tensor: Tensor<'_>) -> bool {
    let (shape, strides) = (tensor.shape(), tensor.strides());
    let is_even = (2..4).all(|dimension| strides[dimension] == strides[dimension - 1] * shape[dimension - 1]);
    tensor.is_contiguous() || tensor.has_contiguous_rows() && is_even
}
