//! The model that `tune` measures when the user names none: the header of Llama 3.2 1B in Q4_K_M.

use super::Model;
use super::gguf::{Metadata, Weights};
use crate::{Core, Result, Type, type_info};

pub const TYPICAL: &str = "Llama 3.2 1B in Q4_K_M";

const LAYERS: usize = 16;
const WIDTH: usize = 2048;
const KEY_WIDTH: usize = 512;
const HIDDEN: usize = 8192;
const VOCABULARY: usize = 128_256;

impl Model {
    pub fn typical(core: &'static Core) -> Result<Self> {
        let matrix = |name: String, ty, columns, rows| {
            let bytes = type_info(core, ty)?.row_bytes(columns * rows) as u64;
            Ok(Weights { name: name + ".weight", ty, shape: [columns, rows, 1, 1], bytes, offset: 0 })
        };
        let mut tensors = vec![matrix("token_embd".into(), Type::Q6_K, WIDTH, VOCABULARY)];
        for layer in 0..LAYERS {
            // Q4_K_M gives two matrices more bits in half of the layers.
            let mixed = if layer % 2 == 0 { Type::Q6_K } else { Type::Q4_K };
            let matrices = [
                ("attn_q", Type::Q4_K, WIDTH, WIDTH),
                ("attn_k", Type::Q4_K, WIDTH, KEY_WIDTH),
                ("attn_v", mixed, WIDTH, KEY_WIDTH),
                ("attn_output", Type::Q4_K, WIDTH, WIDTH),
                ("ffn_gate", Type::Q4_K, WIDTH, HIDDEN),
                ("ffn_up", Type::Q4_K, WIDTH, HIDDEN),
                ("ffn_down", mixed, HIDDEN, WIDTH),
            ];
            tensors.extend(matrices.map(|(name, ty, k, m)| matrix(format!("blk.{layer}.{name}"), ty, k, m)));
        }
        let heads =
            [("llama.attention.head_count".into(), vec![32]), ("llama.attention.head_count_kv".into(), vec![8])];
        let metadata = Metadata { architecture: "llama".into(), numbers: heads.into() };
        Ok(Self { name: TYPICAL.into(), tensors: tensors.into_iter().collect::<Result<_>>()?, metadata })
    }
}
