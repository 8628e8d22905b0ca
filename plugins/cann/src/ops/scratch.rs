//! A stream's scratch device memory: the workspace pool, constants and RoPE tables. Captured graphs hold addresses in
//! all three.

use crate::acl::{DataType, DeviceMemory};
use crate::device::Shared;
use crate::pool::{self, Pool};
use std::collections::HashMap;

/// Identifies a constant array, which is uploaded once per stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Constant {
    Ones {
        ty: DataType,
        len: usize,
    },
    /// The ALiBi slope of each attention head.
    Slopes {
        heads: usize,
        max_bias_bits: u32,
    },
    /// The lookup table from a byte of Q4_0 quants to its two F32 values.
    Nibbles,
}

pub struct Scratch {
    pub(super) pool: Box<dyn Pool>,
    pub(super) constants: HashMap<Constant, DeviceMemory>,
    /// The RoPE cosine and sine tables, rewritten before each graph segment that has a ROPE node.
    pub(super) rope_tables: Option<DeviceMemory>,
}

impl Scratch {
    pub fn new(device: &Shared) -> Self {
        Self { pool: pool::open(device.npu, device.settings.pool), constants: HashMap::new(), rope_tables: None }
    }
}
