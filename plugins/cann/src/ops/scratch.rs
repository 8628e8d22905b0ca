//! The device memory that a stream's kernels use beside ggml's tensors. Recordings refer to all of it.

use crate::acl::{DataType, DeviceMemory};
use crate::device::Shared;
use crate::pool::{self, Pool};
use std::collections::HashMap;

/// Values that are uploaded once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Constant {
    Ones {
        ty: DataType,
        len: usize,
    },
    /// ALiBi's factor for each head.
    Slopes {
        heads: usize,
        max_bias_bits: u32,
    },
    /// The two values that each byte of Q4_0 quants stands for.
    Nibbles,
}

pub struct Scratch {
    pub(super) pool: Box<dyn Pool>,
    pub(super) constants: HashMap<Constant, DeviceMemory>,
    /// Rewritten before each graph that has RoPE.
    pub(super) rope_tables: Option<DeviceMemory>,
}

impl Scratch {
    pub fn new(device: &Shared) -> Self {
        Self { pool: pool::open(device.npu, device.settings.pool), constants: HashMap::new(), rope_tables: None }
    }
}
