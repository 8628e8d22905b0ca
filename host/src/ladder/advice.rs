//! Asks a device, through `supports_op`, which tensor types it supports for weights and for the KV cache.

use crate::{Attention, Context, Device, Result, Type};

/// A dimension that is a multiple of every backend's tile size and padding.
const TYPICAL_LENGTH: usize = 256;

impl Device {
    /// The first of BF16, F16 and F32 that this device supports for matmul weights.
    pub fn best_weight_type(&self) -> Result<Option<Type>> {
        let memory = self.buffer_type()?;
        first_of([Type::BF16, Type::F16, Type::F32], |ty| self.multiplies(ty, &[TYPICAL_LENGTH; 2], &memory))
    }

    /// The first of F16, BF16 and F32 that this device supports for the KV cache in flash attention with this head
    /// size. `None` means that attention has to be built from matmuls.
    pub fn flash_attention_type(&self, head_size: usize) -> Result<Option<Type>> {
        crate::error::require!("flash_attention_type", head_size > 0, "a head cannot be empty");
        let context = Context::new(self.core());
        let supports = |ty, queries| {
            let query = context.tensor(Type::F32, &[head_size, queries, 8])?;
            let cache = context.tensor(ty, &[head_size, TYPICAL_LENGTH, 8])?;
            let mask = context.tensor(Type::F16, &[TYPICAL_LENGTH, TYPICAL_LENGTH])?;
            self.supports(&context.flash_attention(&query, &cache, &cache, Attention::new(1.0, Some(&mask)))?)
        };
        // One KV cache serves both prompt processing and token generation, for which devices have different kernels.
        first_of([Type::F16, Type::BF16, Type::F32], |ty| Ok(supports(ty, 1)? && supports(ty, 64)?))
    }
}

fn first_of(types: [Type; 3], suits: impl Fn(Type) -> Result<bool>) -> Result<Option<Type>> {
    types.into_iter().find_map(|ty| suits(ty).map(|suits| suits.then_some(ty)).transpose()).transpose()
}
