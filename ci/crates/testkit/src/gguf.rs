//! GGUF files with a real header and no data. They are sparse, so even a huge one takes no room.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// A ggml type's number, and the elements and the bytes in one of its blocks.
pub type Type = (u32, u64, u64);
/// `GGML_TYPE_F32`
pub const F32: Type = (0, 1, 4);
/// `GGML_TYPE_Q4_0`
pub const Q4_0: Type = (2, 32, 18);
/// `GGML_TYPE_Q8_0`
pub const Q8_0: Type = (8, 32, 34);
/// The embedding length of the ready-made models.
pub const WIDTH: u64 = 64;

/// The header of a model with the architecture `llama`.
#[derive(Clone, Default)]
pub struct Header {
    /// The metadata. Each key has one value, or one for each layer.
    pub numbers: Vec<(String, Vec<u32>)>,
    /// The name, type and shape of each tensor.
    pub tensors: Vec<(String, Type, Vec<u64>)>,
}

impl Header {
    /// A model whose layers have attention with four query heads and two KV heads of 16 values, and nothing else.
    pub fn attention(layers: usize) -> Self {
        let square = [WIDTH, WIDTH];
        Self::default()
            .number("llama.attention.head_count", &[4])
            .number("llama.attention.head_count_kv", &[2])
            .tensor("token_embd", Q8_0, &[WIDTH, 96])
            .in_layers(layers, &["attn_q", "attn_output"], Q4_0, &square)
            .in_layers(layers, &["attn_k", "attn_v"], Q4_0, &[WIDTH, 32])
    }

    /// A model with attention and a feed-forward block in each layer.
    pub fn dense(layers: usize) -> Self {
        Self::attention(layers).in_layers(layers, &["ffn_gate", "ffn_up", "ffn_down"], Q4_0, &[WIDTH, WIDTH])
    }

    /// Adds a key of the metadata.
    pub fn number(mut self, key: &str, values: &[u32]) -> Self {
        self.numbers.push((key.into(), values.into()));
        self
    }

    /// Adds the tensor `NAME.weight`.
    pub fn tensor(mut self, name: &str, ty: Type, shape: &[u64]) -> Self {
        self.tensors.push((format!("{name}.weight"), ty, shape.into()));
        self
    }

    /// Adds these tensors to each of the first layers.
    pub fn in_layers(self, layers: usize, names: &[&str], ty: Type, shape: &[u64]) -> Self {
        let names = (0..layers).flat_map(|layer| names.iter().map(move |name| format!("blk.{layer}.{name}")));
        names.fold(self, |header, name| header.tensor(&name, ty, shape))
    }

    /// Writes the file, and returns its path.
    pub fn write(&self, file: impl AsRef<Path>) -> PathBuf {
        let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
        let counts = [self.tensors.len() as u64, self.numbers.len() as u64 + 1].map(u64::to_le_bytes);
        let mut bytes = [&b"GGUF\x03\0\0\0"[..], &counts.concat()].concat();
        bytes.extend([text("general.architecture"), vec![8, 0, 0, 0], text("llama")].concat());
        for (key, values) in &self.numbers {
            let array = [&[9, 0, 0, 0, 4, 0, 0, 0], &(values.len() as u64).to_le_bytes()[..]].concat();
            bytes.extend([text(key), if values.len() > 1 { array } else { vec![4, 0, 0, 0] }].concat());
            bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        }
        let mut offset = 0_u64;
        for (name, (number, block, block_bytes), shape) in &self.tensors {
            bytes.extend([text(name), (shape.len() as u32).to_le_bytes().into()].concat());
            bytes.extend(shape.iter().flat_map(|extent| extent.to_le_bytes()));
            bytes.extend([&number.to_le_bytes()[..], &offset.to_le_bytes()].concat());
            offset += (shape.iter().product::<u64>() / block * block_bytes).next_multiple_of(32);
        }
        let file = file.as_ref().to_owned();
        fs::create_dir_all(file.parent().expect("a folder"))
            .and_then(|()| fs::write(&file, &bytes))
            .expect("a new file");
        File::options()
            .write(true)
            .open(&file)
            .unwrap()
            .set_len(bytes.len().next_multiple_of(32) as u64 + offset)
            .unwrap();
        file
    }
}
