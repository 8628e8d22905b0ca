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

/// These only describe memory that something else fills.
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
    /// It writes every element of its result.
    FillsResult,
    /// It may leave elements of its result as they were.
    UpdatesResult,
    /// It runs a function of the application's.
    CallsApplication,
}

impl Effect {
    /// Far cheaper than decoding the node.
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

/// The name and kind of a tensor's operation. `ggml_op_name` has no bounds check, so it is asked only about
/// numbers seen on real tensors. A process has one core, so the answers hold for good.
fn classify(tensor: Tensor<'_>) -> (&'static str, Kind) {
    static SEEN: [OnceLock<(&str, Kind)>; 512] = [const { OnceLock::new() }; 512];
    let number = tensor.fields().op;
    let Some(seen) = SEEN.get(number as usize) else { return ("?", Kind::Unknown) };
    *seen.get_or_init(|| {
        // SAFETY: a real tensor has this number, and its name is a literal in the core.
        let name = unsafe { c_text((tensor.core().api().ggml_op_name)(number)) }.to_str().unwrap_or("?");
        let decode = FAMILIES.iter().copied().flatten().find(|(known, _)| *known == name);
        let otherwise = if NO_WORK.contains(&name) { Kind::NoWork } else { Kind::Unknown };
        (name, decode.map_or(otherwise, |&(_, decode)| Kind::Known(decode, Effect::of_known(name))))
    })
}

/// An operation and the tensor that gets its result. `supports` and `compute` see the same decoding.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    name: &'static str,
    op: Op<'a>,
    output: Output<'a>,
}

impl<'a> Node<'a> {
    /// Decodes one of the core's tensors. `None` for NULL, a leaf or a view.
    ///
    /// # Safety
    /// As for [`Tensor::from_raw`], and the caller may write the tensor's memory.
    pub unsafe fn from_raw(core: &'static crate::Core, raw: *const crate::abi::sys::ggml_tensor) -> Option<Self> {
        // SAFETY: the caller's contract.
        unsafe { Tensor::from_raw(core, raw) }.and_then(Self::decode)
    }

    /// `None` for a leaf or a view, which needs no work.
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

    /// What it computes, from which tensors.
    pub fn op(&self) -> &Op<'a> {
        &self.op
    }

    /// Where the result goes. It may overlap the sources.
    pub fn output(&self) -> Output<'a> {
        self.output
    }

    /// The result and every source.
    pub fn tensors(&self) -> impl Iterator<Item = Tensor<'a>> + use<'a> {
        std::iter::once(*self.output).chain(self.output.sources())
    }

    /// Feeds a hasher all that decides what this node does: its operation and parameters, and the type, shape,
    /// strides, buffer and address of each tensor. A hasher that keeps the bytes makes an exact cache key.
    ///
    /// A freed buffer's successor can look the same, so drop cached work when one of your buffers is dropped.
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
