//! Rewriting the application's nodes for the plugin's core. A node keeps exactly its meaning, or is declined.

mod dialect;
mod kernels;
mod markers;
mod meanings;

pub use dialect::{build_of, describe};

use crate::protocol::{Dialect, Record};
use ggml_plugin_sdk::abi::{c_text, sys};
use ggml_plugin_sdk::{Core, Node, Op, Tensor, Type};
use markers::{Marker, Markers};
use rustc_hash::FxHashMap;

/// Why a node cannot cross, as the end of a sentence about the plugin's release.
pub type Declined = &'static str;

type Params = [i32; sys::GGML_MAX_OP_PARAM_WORDS];

/// The fields that every release's tensors share.
pub fn fields<'a>(tensor: Tensor<'a>) -> &'a sys::ggml_tensor {
    // SAFETY: a `Tensor` stands for a tensor that is live and unchanged for `'a`.
    unsafe { &*tensor.as_raw() }
}

/// Each source with its position, since a node may leave one out.
pub fn indexed_sources<'a>(tensor: Tensor<'a>) -> impl Iterator<Item = (usize, Tensor<'a>)> {
    let positions = fields(tensor).src.iter().enumerate().filter(|(_, source)| !source.is_null());
    positions.map(|(position, _)| position).zip(tensor.sources())
}

pub struct Translator {
    core: &'static Core,
    target: Dialect,
    numbers: FxHashMap<String, u32>,
    application: Markers,
    plugin: Markers,
    /// Both cores are one build, so even a node that we do not understand means the same to both.
    is_same_build: bool,
}

impl Translator {
    pub fn new(core: &'static Core, target: Dialect) -> Self {
        Self {
            core,
            numbers: target.operations.iter().cloned().zip(0..).collect(),
            application: Markers::of(|symbol| core.has(symbol)),
            plugin: Markers::of(|symbol| target.markers.contains(&*symbol.to_string_lossy())),
            is_same_build: target.build.is_some() && target.build == build_of(core.path()),
            target,
        }
    }

    pub fn is_same_build(&self) -> bool {
        self.is_same_build
    }

    /// Describes a tensor's data alone. A type that the plugin's core lacks becomes plain bytes, which can be stored.
    pub fn leaf(&self, tensor: Tensor<'_>) -> Record {
        let flags = self.flags(fields(tensor).flags);
        if self.has_type_of(tensor) {
            let (shape, strides) = (tensor.shape(), tensor.strides());
            return Record { ty: tensor.ty().0 as u32, shape, strides, flags, ..Record::default() };
        }
        let len = tensor.byte_len();
        Record { ty: Type::I8.0 as u32, shape: [len, 1, 1, 1], strides: [1, len, len, len], flags, ..Record::default() }
    }

    /// Describes a node's result and its operation. The caller adds the sources.
    pub fn node(&self, tensor: Tensor<'_>) -> Result<Record, Declined> {
        if !self.has_type_of(tensor) || !tensor.sources().all(|source| self.has_type_of(source)) {
            return Err("lacks one of its types");
        }
        let name = self.name_of(self.core.api().ggml_op_name, fields(tensor).op);
        let op = *self.numbers.get(name).ok_or("lacks the operation")?;
        let mut record = Record { op, params: fields(tensor).op_params, ..self.leaf(tensor) };
        if let Some(node) = self.decode(tensor) {
            self.convert(&node, &mut record.params)?;
        }
        if !self.core.quirks().compute_flag && !record.is_leaf() {
            record.flags |= self.flags(sys::GGML_TENSOR_FLAG_COMPUTE);
        }
        Ok(record)
    }

    /// `None` for a leaf or a view.
    pub fn decode<'a>(&self, tensor: Tensor<'a>) -> Option<Node<'a>> {
        // SAFETY: a `Tensor` is live for `'a`, and the bridge never writes through a node's output.
        unsafe { Node::from_raw(self.core, tensor.as_raw()) }
    }

    /// Whether the application wants a node of its graph to be computed.
    pub fn is_selected(&self, tensor: Tensor<'_>) -> bool {
        !self.core.quirks().compute_flag || fields(tensor).flags & sys::GGML_TENSOR_FLAG_COMPUTE != 0
    }

    /// Whether the plugin skips a node that is not selected.
    pub fn skips_unselected(&self) -> bool {
        self.target.has_compute_flag
    }

    fn flags(&self, flags: i32) -> i32 {
        if self.target.has_compute_flag { flags } else { flags & !sys::GGML_TENSOR_FLAG_COMPUTE }
    }

    /// Type numbers are stored in models, so they never change. But a fork may use a free number for its own type.
    fn has_type_of(&self, tensor: Tensor<'_>) -> bool {
        let ours = tensor.geometry().type_info();
        self.target.types.get(tensor.ty().0 as usize).is_some_and(|theirs| {
            (theirs.block_len, theirs.block_bytes, &*theirs.name) == (ours.block_len(), ours.block_bytes(), ours.name())
        })
    }

    fn convert(&self, node: &Node<'_>, params: &mut Params) -> Result<(), Declined> {
        if node.name().contains("CUSTOM") {
            return Err("cannot call a function of the application");
        }
        if self.is_same_build {
            return Ok(());
        }
        if let Op::Unknown(_) = node.op() {
            return Err(
                "may read it differently, since it has an operand or a parameter that the bridge does not know",
            );
        }
        if let Some(functions) = self.target.functions_of(node.name()) {
            let api = self.core.api();
            let name_of = if node.name() == "GLU" { api.ggml_glu_op_name } else { api.ggml_unary_op_name };
            let name = self.name_of(name_of, params[0]);
            params[0] = functions.iter().position(|known| known == name).ok_or("lacks the function")? as i32;
        }
        if kernels::oldest_that_runs(node).is_some_and(|marker| !self.plugin.reaches(marker)) {
            return Err("has no kernel for its types or strides");
        }
        meanings::Releases { application: self.application, plugin: self.plugin }.convert(node, params)
    }

    /// `number` must come from one of the application's tensors, since ggml does not check it.
    fn name_of(&self, name_of: dialect::NameOf, number: i32) -> &'static str {
        // SAFETY: the core's own graph builder wrote the number, so it is in range. The name is a literal in the core.
        unsafe { c_text(name_of(number)) }.to_str().unwrap_or_default()
    }
}
