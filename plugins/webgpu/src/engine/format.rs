//! The element types that shaders can read, and the repacked layout of quantized rows.
//!
//! A quantized block is split into a *body* of whole vectors or words (mostly the quants) and a *head* of a few bytes
//! before or after it (mostly the scales). In ggml's layout the heads misalign the bodies, so a repacked row stores all
//! its bodies first and then all its heads.

use ggml_plugin_sdk::Type;

/// The memory layout of one ggml type. A type that is not quantized has blocks of one element.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Format {
    pub ty: Type,
    pub block_len: usize,
    pub block_bytes: usize,
    pub body_at: usize,
    pub body_bytes: usize,
    /// The distance in columns between the two runs of 16 weights that shaders decode together, such as the low and the
    /// high nibbles of the same 16 bytes.
    pub gap: usize,
    /// The size of the loads that read a body: a 16-byte vector, or a word if 32 weights take less than a vector.
    pub load_bytes: usize,
}

const fn plain(ty: Type, bytes: usize) -> Format {
    Format { ty, block_len: 1, block_bytes: bytes, body_at: 0, body_bytes: bytes, gap: 0, load_bytes: 16 }
}

const fn head_first(ty: Type, block_len: usize, head: usize, body_bytes: usize) -> Format {
    Format { ty, block_len, block_bytes: head + body_bytes, body_at: head, body_bytes, gap: 16, load_bytes: 16 }
}

const fn body_first(ty: Type, body_bytes: usize, head: usize, gap: usize) -> Format {
    Format { ty, block_len: 256, block_bytes: body_bytes + head, body_at: 0, body_bytes, gap, load_bytes: 16 }
}

const fn in_words(ty: Type, block_len: usize, head: usize, body_bytes: usize) -> Format {
    Format { load_bytes: 4, ..head_first(ty, block_len, head, body_bytes) }
}

static FORMATS: [Format; 33] = [
    plain(Type::F32, 4),
    plain(Type::F16, 2),
    plain(Type::BF16, 2),
    plain(Type::F8_E4M3, 1),
    plain(Type::I8, 1),
    plain(Type::I16, 2),
    plain(Type::I32, 4),
    plain(Type::I64, 8),
    head_first(Type::Q4_0, 32, 2, 16),
    head_first(Type::Q4_1, 32, 4, 16),
    head_first(Type::Q5_0, 32, 6, 16),
    head_first(Type::Q5_1, 32, 8, 16),
    head_first(Type::Q8_0, 32, 2, 32),
    head_first(Type::IQ4_NL, 32, 2, 16),
    head_first(Type::MXFP4, 32, 1, 16),
    head_first(Type::NVFP4, 64, 4, 32),
    head_first(Type::IQ4_XS, 256, 8, 128),
    body_first(Type::Q2_K, 80, 4, 32),
    body_first(Type::Q3_K, 96, 14, 32),
    body_first(Type::Q4_K, 144, 0, 32),
    body_first(Type::Q5_K, 176, 0, 32),
    body_first(Type::Q6_K, 208, 2, 64),
    body_first(Type::TQ1_0, 48, 6, 16),
    body_first(Type::TQ2_0, 64, 2, 32),
    in_words(Type::Q1_0, 128, 2, 16),
    in_words(Type::Q2_0, 64, 2, 16),
    in_words(Type::IQ1_S, 256, 2, 48),
    in_words(Type::IQ1_M, 256, 0, 56),
    in_words(Type::IQ2_XXS, 256, 2, 64),
    in_words(Type::IQ2_XS, 256, 2, 72),
    in_words(Type::IQ2_S, 256, 2, 80),
    in_words(Type::IQ3_XXS, 256, 2, 96),
    in_words(Type::IQ3_S, 256, 2, 108),
];

impl Format {
    pub fn of(ty: Type) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.ty == ty)
    }

    pub fn is_quantized(&self) -> bool {
        self.block_len > 1
    }

    pub fn is_float(&self) -> bool {
        matches!(self.ty, Type::F32 | Type::F16 | Type::BF16 | Type::F8_E4M3)
    }

    pub fn row_bytes(&self, elements: usize) -> usize {
        elements / self.block_len * self.block_bytes
    }

    /// Whether repacking rows of `elements` elements aligns bodies that are misaligned in ggml's layout.
    pub fn gains_from_repacking(&self, elements: usize) -> bool {
        self.body_bytes < self.block_bytes && self.row_bytes(elements).is_multiple_of(self.load_bytes)
    }

    /// Converts whole rows, each `elements` long, from ggml's layout in `plain` to the repacked layout.
    pub fn repack(&self, elements: usize, plain: &[u8], repacked: &mut [u8]) {
        self.for_each_part(elements, plain.len(), |from, to, len| {
            repacked[to..to + len].copy_from_slice(&plain[from..from + len]);
        });
    }

    /// The inverse of [`repack`](Self::repack).
    pub fn restore(&self, elements: usize, repacked: &[u8], plain: &mut [u8]) {
        self.for_each_part(elements, plain.len(), |to, from, len| {
            plain[to..to + len].copy_from_slice(&repacked[from..from + len]);
        });
    }

    /// Calls `visit` for each body and head with its offset in ggml's layout, its repacked offset and its length.
    fn for_each_part(&self, elements: usize, bytes: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let (blocks, head_bytes) = (elements / self.block_len, self.block_bytes - self.body_bytes);
        let head_at = if self.body_at == 0 { self.body_bytes } else { 0 };
        for row in (0..bytes).step_by(self.row_bytes(elements)) {
            for block in 0..blocks {
                let start = row + block * self.block_bytes;
                visit(start + self.body_at, row + block * self.body_bytes, self.body_bytes);
                visit(start + head_at, row + blocks * self.body_bytes + block * head_bytes, head_bytes);
            }
        }
    }
}
