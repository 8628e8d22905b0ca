//! The supported Ascend chip families, and the differences between their operators.

use crate::acl::Operator;
use ggml_plugin_sdk::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chip {
    /// The Atlas A2 series, and the A3 series, which has the same limits.
    Ascend910B,
    /// The Atlas inference series.
    Ascend310P,
}

impl Chip {
    /// Identifies the family from the name that `aclrtGetSocName` returns. Other chips are refused, because their
    /// operator limits are unknown.
    pub fn named(name: &str) -> Result<Self> {
        // A model suffix is required: a bare `Ascend910B` names a grade of the first-generation 910, not an A2 chip.
        // `Ascend910_93` is the A3 series, while `Ascend910_95` is the 950, a different architecture.
        let is_model_of = |family| name.strip_prefix(family).is_some_and(|model| !model.is_empty());
        if is_model_of("Ascend910B") || is_model_of("Ascend910_93") {
            Ok(Self::Ascend910B)
        } else if name.starts_with("Ascend310P") {
            Ok(Self::Ascend310P)
        } else {
            Err(Error::Failed(format!(
                "the chip {name:?} is not supported: only the Ascend 910B and 310P families are"
            )))
        }
    }

    pub fn has_bf16(self) -> bool {
        self == Self::Ascend910B
    }

    /// Whether matmul can compute in F32. On other chips it rounds F32 operands to F16.
    pub fn has_f32_matmul(self) -> bool {
        self == Self::Ascend910B
    }

    /// Whether the plugin supports operations on Q4_0 and Q8_0 tensors on this chip.
    pub fn has_quantized_types(self) -> bool {
        self == Self::Ascend910B
    }

    /// Whether the chip can run the operator. The 310P lacks those that ggml's own CANN backend avoids on it, and those
    /// that neither that backend nor Huawei's documentation shows to work there.
    pub fn has(self, operator: Operator) -> bool {
        use Operator::{Floor, FusedInferAttentionScoreV2, Gather, LtScalar, RotaryPositionEmbedding};
        self == Self::Ascend910B
            || !matches!(operator, Floor | FusedInferAttentionScoreV2 | Gather | LtScalar | RotaryPositionEmbedding)
    }

    /// Huawei documents graph capture for the 310P too, but ggml's own CANN backend refuses it there.
    pub fn can_capture(self) -> bool {
        self == Self::Ascend910B
    }

    /// Whether two devices may copy to each other directly. ggml's own CANN backend turns that off on the 310P.
    pub fn has_peer_copies(self) -> bool {
        self == Self::Ascend910B
    }

    /// The rows that `aclnnSwiGlu` writes must have a multiple of this many bytes.
    pub fn swiglu_row_multiple(self) -> usize {
        match self {
            Self::Ascend910B => 1,
            Self::Ascend310P => 64,
        }
    }

    /// The smallest row that `aclnnRmsNorm` accepts, in bytes.
    pub fn min_norm_row_bytes(self) -> usize {
        match self {
            Self::Ascend910B => 1,
            Self::Ascend310P => 32,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chips_are_told_apart_by_name() {
        for name in ["Ascend910B1", "Ascend910B4-1", "Ascend910B2C", "Ascend910_9391"] {
            assert_eq!(Chip::named(name), Ok(Chip::Ascend910B));
        }
        assert_eq!(Chip::named("Ascend310P3"), Ok(Chip::Ascend310P));
        for name in ["Ascend910A", "Ascend910B", "Ascend910_95", "Ascend910_9599", "Ascend310B1", ""] {
            assert!(Chip::named(name).unwrap_err().to_string().contains(&format!("{name:?}")));
        }
    }
}
