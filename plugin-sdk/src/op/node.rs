//! One node of a graph, and the table that picks its decoder.

use super::decoder::{Decode, Decoder, Unknown};
use super::{
    Op, attention, convolution, custom, elementwise, hyper_connection, image, layout, matrix, normalize, pattern,
    recurrent, reduce, rope, sparse_attention, training,
};
use crate::{Output, Tensor};
use ggml_plugin_abi::c_text;
use std::fmt;
use std::sync::OnceLock;

const FAMILIES: &[&[(&str, Decode)]] = &[
    attention::DECODERS,
    convolution::DECODERS,
    custom::DECODERS,
    elementwise::DECODERS,
    hyper_connection::DECODERS,
    image::DECODERS,
    layout::DECODERS,
    matrix::DECODERS,
    normalize::DECODERS,
    pattern::DECODERS,
    recurrent::DECODERS,
    reduce::DECODERS,
    rope::DECODERS,
    sparse_attention::DECODERS,
    training::DECODERS,
];

/// Leaves and views, which compute nothing: they only describe memory that something else fills.
const NO_WORK: [&str; 5] = ["NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"];

#[derive(Clone, Copy)]
enum Kind {
    NoWork,
    Known(Decode, Effect),
    Unknown,
}

/// What an operation does to memory, besides reading its sources.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    Nothing,
    /// The operation writes every element of its result.
    FillsResult,
    /// The operation may leave some elements of its result unchanged.
    UpdatesResult,
    /// The operation runs the application's own code, which may read any tensor.
    CallsApplication,
}

impl Effect {
    /// Classifies a node by its operation alone, which is far cheaper than decoding it.
    pub(crate) fn of(result: Tensor<'_>) -> Self {
        match classify(result).1 {
            Kind::NoWork => Self::Nothing,
            Kind::Known(_, effect) => effect,
            Kind::Unknown => Self::UpdatesResult,
        }
    }

    fn of_known(name: &str) -> Self {
        match name {
            "CUSTOM" | "MAP_CUSTOM1" | "MAP_CUSTOM2" | "MAP_CUSTOM3" => Self::CallsApplication,
            "SET_ROWS" | "SLEEP" => Self::UpdatesResult,
            _ => Self::FillsResult,
        }
    }
}

/// Returns the name and kind of a tensor's operation.
///
/// `ggml_op_name` has no bounds check, so the table is filled lazily, only for numbers seen on real tensors. A process
/// has one core, so the cached answers never go stale.
fn classify(tensor: Tensor<'_>) -> (&'static str, Kind) {
    static SEEN: [OnceLock<(&str, Kind)>; 512] = [const { OnceLock::new() }; 512];
    let number = tensor.fields().op;
    let Some(seen) = SEEN.get(number as usize) else { return ("?", Kind::Unknown) };
    *seen.get_or_init(|| {
        // SAFETY: the number comes from a real tensor, so it is in range, and the name is a string literal in the core.
        let name = unsafe { c_text((tensor.core().api().ggml_op_name)(number)) }.to_str().unwrap_or("?");
        let decode = FAMILIES.iter().copied().flatten().find(|(known, _)| *known == name);
        let otherwise = if NO_WORK.contains(&name) { Kind::NoWork } else { Kind::Unknown };
        (name, decode.map_or(otherwise, |&(_, decode)| Kind::Known(decode, Effect::of_known(name))))
    })
}

/// A decoded operation and the tensor that receives its result. `supports` and `compute` see the same decoding.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    name: &'static str,
    op: Op<'a>,
    output: Output<'a>,
}

impl<'a> Node<'a> {
    /// Decodes one of the core's tensors. Returns `None` for NULL, a leaf or a view.
    ///
    /// # Safety
    /// The tensor, the tensors that it refers to and their buffers are live for `'a`, and their fields do not change.
    /// The caller may write the tensor's memory.
    pub unsafe fn from_raw(core: &'static crate::Core, raw: *const crate::abi::sys::ggml_tensor) -> Option<Self> {
        // SAFETY: the caller keeps the tensor, those that it refers to and their buffers live and unchanged for `'a`.
        unsafe { Tensor::from_raw(core, raw) }.and_then(Self::decode)
    }

    /// Returns `None` for a leaf or a view, which needs no computation.
    pub(crate) fn decode(tensor: Tensor<'a>) -> Option<Self> {
        let (name, kind) = classify(tensor);
        let op = match kind {
            Kind::NoWork => return None,
            Kind::Known(decode, _) => Decoder::run(tensor, decode).unwrap_or_else(Op::Unknown),
            Kind::Unknown => Op::Unknown(Unknown::Operation),
        };
        Some(Self { name, op, output: Output(tensor) })
    }

    /// ggml's name for the operation, such as `MUL_MAT`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The operation, with its operands and parameters.
    pub fn op(&self) -> &Op<'a> {
        &self.op
    }

    /// The tensor that receives the result. Its memory may overlap that of the sources.
    pub fn output(&self) -> Output<'a> {
        self.output
    }

    /// The result and every source.
    pub fn tensors(&self) -> impl Iterator<Item = Tensor<'a>> + use<'a> {
        std::iter::once(*self.output).chain(self.output.sources())
    }

    /// Hashes everything that determines what this node does: its operation and parameters, and each tensor's type,
    /// shape, strides, buffer and address. A hasher that just collects the bytes gives an exact cache key.
    ///
    /// A new buffer can have the same address as a freed one, so drop cached work whenever one of your buffers is
    /// dropped.
    pub fn fingerprint(&self, hasher: &mut impl std::hash::Hasher) {
        use std::hash::Hash;
        let fields = self.output.fields();
        (fields.op, fields.op_params, fields.src.map(|source| source.is_null())).hash(hasher);
        for tensor in self.tensors() {
            (tensor.ty(), tensor.shape(), tensor.strides(), tensor.raw_buffer(), tensor.address()).hash(hasher);
        }
    }
}

impl fmt::Display for Node<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources: Vec<_> = self.output.sources().map(|source| source.geometry()).collect();
        write!(formatter, "{} {:?} from {sources:?}", self.name, *self.output)?;
        match self.op {
            Op::Unknown(why) => write!(formatter, " ({why})"),
            _ => Ok(()),
        }
    }
}
