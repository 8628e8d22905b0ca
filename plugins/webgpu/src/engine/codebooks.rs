//! The codebooks of the IQ1, IQ2 and IQ3 types, whose blocks hold indices of groups of four or eight magnitudes.
//!
//! A codebook is read out of the ggml core, by dequantizing one block for each index, so it cannot differ from the
//! core's. Shaders get it as one more operand, in which each magnitude is a byte.

use super::operand::{Operand, Storage};
use super::{Engine, Format, TENSOR_USAGE};
use crate::lock;
use ggml_plugin_sdk::half::f16;
use ggml_plugin_sdk::{Result, Type, TypeInfo};
use rustc_hash::FxHashMap;
use std::sync::Mutex;

pub struct Codebook {
    ty: Type,
    entries: usize,
    entry_len: usize,
    /// Where in a block the first index has its bits above the low eight, which follow the scale.
    high_bits_at: usize,
    /// In a block whose scale is 1 and whose other fields are 0, a weight `w` stands for the byte `w * factor + offset`.
    factor: f32,
    offset: f32,
}

const fn codebook(ty: Type, entries: usize, entry_len: usize, high_bits_at: usize, factor: f32) -> Codebook {
    Codebook { ty, entries, entry_len, high_bits_at, factor, offset: 0.0 }
}

static CODEBOOKS: [Codebook; 6] = [
    // Its weights are -1, 0 and 1, each plus an eighth. They become 0, 8 and 16.
    Codebook { offset: 7.0, ..codebook(Type::IQ1_S, 2048, 8, 34, 8.0) },
    codebook(Type::IQ2_XXS, 256, 8, 3, 8.0),
    codebook(Type::IQ2_XS, 512, 8, 3, 8.0),
    codebook(Type::IQ2_S, 1024, 8, 66, 8.0),
    codebook(Type::IQ3_XXS, 256, 4, 3, 4.0),
    codebook(Type::IQ3_S, 512, 4, 66, 1.0),
];

impl Codebook {
    pub fn of(ty: Type) -> Option<&'static Self> {
        let owner = if ty == Type::IQ1_M { Type::IQ1_S } else { ty };
        CODEBOOKS.iter().find(|codebook| codebook.ty == owner)
    }

    /// The operand's name in shaders.
    pub fn name(&self) -> &'static str {
        self.ty.name().expect("a known type")
    }

    /// The codebook as an operand with one integer for each entry.
    pub fn operand(&self) -> Operand {
        let format = Format::of(if self.entry_len == 8 { Type::I64 } else { Type::I32 }).expect("a known type");
        Operand::contiguous(Storage::Codebook(self.ty), 0, format, [self.entries, 1, 1, 1])
    }

    fn read_from(&self, info: TypeInfo) -> Vec<u8> {
        // Words, because the dequantizer needs an aligned block.
        let mut words = vec![0_u32; info.block_bytes().div_ceil(4)];
        let block = &mut bytemuck::cast_slice_mut(&mut words)[..info.block_bytes()];
        block[..2].copy_from_slice(&f16::ONE.to_le_bytes());
        let (mut weights, mut bytes) = (vec![0.0; info.block_len()], Vec::new());
        for index in 0..self.entries as u16 {
            [block[2], block[self.high_bits_at]] = index.to_le_bytes();
            info.decode(block, &mut weights);
            bytes.extend(weights[..self.entry_len].iter().map(|weight| (weight * self.factor + self.offset) as u8));
        }
        bytes
    }
}

/// The codebooks that are on the GPU.
#[derive(Default)]
pub struct Codebooks(Mutex<FxHashMap<Type, wgpu::Buffer>>);

impl Codebooks {
    /// Uploads the codebook of `ty`, which must have one, unless it is already there.
    pub async fn upload(&self, engine: &Engine, ty: Type) -> Result<()> {
        if !lock(&self.0).contains_key(&ty) {
            // SAFETY: the types that have a codebook are numbered below MXFP4, so every core has them.
            let info = unsafe { TypeInfo::new(engine.core, ty) };
            let bytes = Codebook::of(ty).expect("a type with a codebook").read_from(info);
            let buffer = engine.allocate(bytes.len(), TENSOR_USAGE).await?;
            engine.queue.write_buffer(&buffer, 0, &bytes);
            lock(&self.0).insert(ty, buffer);
        }
        Ok(())
    }

    /// The buffer of a codebook that has been uploaded.
    pub fn buffer(&self, ty: Type) -> wgpu::Buffer {
        lock(&self.0)[&ty].clone()
    }
}
