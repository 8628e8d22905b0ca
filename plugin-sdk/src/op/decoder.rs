//! Reads a node's sources and parameters, and records which of them were read, so that a node with others is declined.

use super::Op;
use crate::Tensor;
use ggml_plugin_abi::Core;
use std::ffi::{c_char, c_int};

/// Why a node could not be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unknown {
    /// This SDK does not know the name of the operation, or of its unary or GLU function.
    #[error("an unknown operation")]
    Operation,
    /// The word of `op_params` with this index is unexpectedly set, or has a value that this SDK does not know.
    #[error("an unknown value in parameter {0}")]
    Parameter(usize),
    /// The source with this index is present but unexpected, or required but missing.
    #[error("an unexpected or missing source {0}")]
    Source(usize),
    /// The shapes or index types do not fit the operation.
    #[error("operands that do not fit each other")]
    Operands,
}

pub(super) type Decoded<'a> = Result<Op<'a>, Unknown>;
pub(super) type Decode = for<'a> fn(&mut Decoder<'a>) -> Decoded<'a>;

/// Fails with [`Unknown::Operands`] unless a condition that kernels rely on holds.
pub(super) fn require(fits: bool) -> Result<(), Unknown> {
    if fits { Ok(()) } else { Err(Unknown::Operands) }
}

/// One node being decoded, with a bit mask of the parameters and of the sources that have been read so far.
pub(super) struct Decoder<'a> {
    pub output: Tensor<'a>,
    read_parameters: u32,
    read_sources: u32,
}

impl<'a> Decoder<'a> {
    /// Decodes a node, and refuses it if it has a source or a non-zero parameter that `decode` did not read.
    pub fn run(output: Tensor<'a>, decode: Decode) -> Decoded<'a> {
        let mut decoder = Self { output, read_parameters: 0, read_sources: 0 };
        let op = decode(&mut decoder)?;
        let fields = output.fields();
        let unread = |read: u32, index: usize| read >> index & 1 == 0;
        let mut parameters = fields.op_params.iter().enumerate();
        if let Some((index, _)) = parameters.find(|&(index, &word)| word != 0 && unread(decoder.read_parameters, index))
        {
            return Err(Unknown::Parameter(index));
        }
        let mut sources = fields.src.iter().enumerate();
        match sources.find(|&(index, source)| !source.is_null() && unread(decoder.read_sources, index)) {
            Some((index, _)) => Err(Unknown::Source(index)),
            None => Ok(op),
        }
    }

    pub fn core(&self) -> &'static Core {
        self.output.core()
    }

    pub fn optional(&mut self, index: usize) -> Option<Tensor<'a>> {
        self.read_sources |= 1 << index;
        self.output.related(self.output.fields().src[index])
    }

    pub fn source(&mut self, index: usize) -> Result<Tensor<'a>, Unknown> {
        self.optional(index).ok_or(Unknown::Source(index))
    }

    pub fn sources<const N: usize>(&mut self, indices: [usize; N]) -> Result<[Tensor<'a>; N], Unknown> {
        let mut sources = [self.output; N];
        for (source, index) in sources.iter_mut().zip(indices) {
            *source = self.source(index)?;
        }
        Ok(sources)
    }

    /// Reads a source that must have the result's shape.
    pub fn same_shape(&mut self, index: usize) -> Result<Tensor<'a>, Unknown> {
        let source = self.source(index)?;
        require(source.shape() == self.output.shape())?;
        Ok(source)
    }

    pub fn int(&mut self, index: usize) -> i32 {
        self.read_parameters |= 1 << index;
        self.output.fields().op_params[index]
    }

    pub fn float(&mut self, index: usize) -> f32 {
        f32::from_bits(self.int(index) as u32)
    }

    pub fn count(&mut self, index: usize) -> Result<usize, Unknown> {
        usize::try_from(self.int(index)).map_err(|_| Unknown::Parameter(index))
    }

    pub fn positive(&mut self, index: usize) -> Result<usize, Unknown> {
        self.count(index).ok().filter(|&count| count > 0).ok_or(Unknown::Parameter(index))
    }

    pub fn flag(&mut self, index: usize) -> Result<bool, Unknown> {
        self.choice(index, &[(0, false), (1, true)])
    }

    /// Reads a parameter that must be one of the numbers in `choices`, and returns the value paired with it.
    pub fn choice<T: Copy>(&mut self, index: usize, choices: &[(i32, T)]) -> Result<T, Unknown> {
        let value = self.int(index);
        choices.iter().find(|(number, _)| *number == value).map(|&(_, choice)| choice).ok_or(Unknown::Parameter(index))
    }

    /// Reads a parameter that must be the encoding, by `to_raw`, of one of `values`.
    pub fn one_of<T: Copy>(&mut self, index: usize, values: &[T], to_raw: fn(T) -> i32) -> Result<T, Unknown> {
        let raw = self.int(index);
        values.iter().copied().find(|&value| to_raw(value) == raw).ok_or(Unknown::Parameter(index))
    }

    /// The name of the function in parameter 0, from the core's `ggml_unary_op_name` or `ggml_glu_op_name`.
    pub fn function_name(&mut self, name_of: unsafe extern "C-unwind" fn(c_int) -> *const c_char) -> &'static [u8] {
        // SAFETY: the core's own graph builder wrote the number, so it is in range for `name_of`, which returns a
        // string literal in the core.
        unsafe { ggml_plugin_abi::c_text(name_of(self.int(0))) }.to_bytes()
    }
}
