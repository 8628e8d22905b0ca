//! Chooses the element type, or *cell*, of the array that a shader declares for each binding.

use super::kernel::OperandVariant;
use ggml_plugin_sdk::Type;

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Vector,
    Pair,
    Word,
    /// For cooperative stores, which take their type from the array.
    Float,
    Half,
    /// For elements smaller than a word, since other threads may be writing the rest of that word.
    Atomic,
}

impl Cell {
    /// The cell of a binding that holds `operands`. `body` is the shader's text, whose calls show how each is written.
    pub fn of_binding(operands: &[&OperandVariant], body: &str, has_f16: bool) -> Self {
        let results = operands.iter().filter(|operand| operand.written);
        let wanted: Vec<_> = results.map(|result| Self::for_writing(result, body, has_f16)).collect();
        match wanted[..] {
            [] if operands[0].is_codebook && operands[0].format.block_bytes == 8 => Self::Pair,
            [] if operands[0].is_codebook => Self::Word,
            [only] if operands.len() == 1 => only,
            _ if wanted.iter().all(|&cell| cell == Self::Vector) => Self::Vector,
            _ if wanted.iter().any(|cell| matches!(cell, Self::Half | Self::Atomic)) => Self::Atomic,
            _ => Self::Word,
        }
    }

    fn for_writing(result: &OperandVariant, body: &str, has_f16: bool) -> Self {
        let calls = |accessor: &str| body.contains(&format!("{}_{accessor}(", result.name));
        let by_eights = calls("put_eight") && result.aligned;
        match result.format.block_bytes {
            1 if by_eights => Self::Pair,
            _ if by_eights => Self::Vector,
            _ if result.format.ty == Type::F16 && has_f16 && !calls("put_bits") => Self::Half,
            _ if body.contains(&format!("&memory{}_piece0", result.binding)) => Self::Float,
            4 => Self::Word,
            _ => Self::Atomic,
        }
    }

    /// The WGSL type and its size in bytes.
    pub fn layout(self) -> (&'static str, usize) {
        match self {
            Self::Vector => ("vec4u", 16),
            Self::Pair => ("vec2u", 8),
            Self::Word => ("u32", 4),
            Self::Float => ("f32", 4),
            Self::Half => ("f16", 2),
            Self::Atomic => ("atomic<u32>", 4),
        }
    }
}
