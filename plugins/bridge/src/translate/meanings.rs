//! The operations whose parameters or operands have changed their meaning between releases.
//!
//! The SDK has decoded the node, so every parameter and source is one that some known release defines.

use super::{Declined, Marker, Markers, Params, fields};
use ggml_plugin_sdk::op::{FlashAttention, Precision, RopeMode};
use ggml_plugin_sdk::{Node, Op};

type Converted = Result<(), Declined>;

/// The rows to which older releases pad a flash attention mask. Their kernels read that many.
const MASK_PADDING: usize = 64;
const BICUBIC: i32 = 2;
const ANTIALIAS: i32 = 512;

pub struct Releases {
    pub application: Markers,
    pub plugin: Markers,
}

impl Releases {
    pub fn convert(&self, node: &Node<'_>, params: &mut Params) -> Converted {
        let output = *node.output();
        match node.op() {
            Op::Rope(rope) | Op::RopeBack(rope) => {
                self.needs(Marker::Cumsum, matches!(rope.mode, RopeMode::Interleaved(_)), "lacks interleaved M-RoPE")?;
                self.needs(Marker::RopeOffset, rope.offset != 0, "ignores RoPE's offset")?;
                self.needs(Marker::RopeTruncation, params[3] != 0, "always rounds YaRN's ramp")
            }
            Op::FlashAttention(attention) => self.flash_attention(attention, params),
            Op::MulMat(matmul) => {
                self.drop_hint(Marker::MatmulHint, &mut params[1]);
                self.accumulator(&mut params[0]);
                self.input_precision(matmul.input_precision, &mut params[3])
            }
            Op::MulMatId(matmul) => {
                self.needs(Marker::Precisions, params[0] != 0, "ignores the precision of MUL_MAT_ID")?;
                self.input_precision(matmul.input_precision, &mut params[3]).and(self.expert_ids())
            }
            Op::HyperMerge(merge) => {
                params[0] = if self.plugin.has(Marker::GatedMerge) { merge.scale.to_bits() as i32 } else { 0 };
                self.needs(Marker::GatedMerge, merge.gated || merge.scale != 1.0, "lacks the gated form")
            }
            Op::HyperSpread(spread) => self.needs(Marker::GatedMerge, spread.mix.is_none(), "needs a mixing matrix"),
            Op::SsmScan(scan) => {
                // Older releases write no count and ignore it, and newer ones need at least 1.
                params[0] = scan.snapshots as i32;
                self.needs(Marker::RopeOffset, scan.snapshots > 1, "keeps only the last state")
            }
            _ => match node.name() {
                "ADD_ID" => self.expert_ids(),
                "GATED_DELTA_NET" => self.gated_delta_net(params[0]),
                "PAD" => self.needs(Marker::CircularPad, params[8] != 0, "lacks circular padding"),
                "UPSCALE" => {
                    let is_new = params[0] & 0xFF == BICUBIC || params[0] & ANTIALIAS != 0;
                    self.needs(Marker::CircularPad, is_new, "lacks this mode of resampling")
                }
                "CLAMP" => self.needs(Marker::ClampCopies, fields(output).view_src.is_null(), "clamps only in place"),
                _ => Ok(()),
            },
        }
    }

    /// Declines the node if it `uses` something that the plugin's core is too old for.
    fn needs(&self, marker: Marker, uses: bool, otherwise: Declined) -> Converted {
        if uses && !self.plugin.has(marker) { Err(otherwise) } else { Ok(()) }
    }

    /// Clears a parameter that does not change the result, for a core that does not know it.
    fn drop_hint(&self, marker: Marker, parameter: &mut i32) {
        if !self.plugin.has(marker) {
            *parameter = 0;
        }
    }

    /// An older core knows only the default and F32, which satisfies every request.
    fn accumulator(&self, parameter: &mut i32) {
        if *parameter != Precision::Default.to_raw() && !self.plugin.has(Marker::Precisions) {
            *parameter = Precision::F32.to_raw();
        }
    }

    /// An older core quantizes activations as it likes, which satisfies only the lowest request.
    fn input_precision(&self, precision: Precision, parameter: &mut i32) -> Converted {
        let is_demanding = !matches!(precision, Precision::Default | Precision::Q4);
        self.drop_hint(Marker::Precisions, parameter);
        self.needs(Marker::Precisions, is_demanding, "cannot keep the activations' precision")
    }

    fn flash_attention(&self, attention: &FlashAttention<'_>, params: &mut Params) -> Converted {
        self.accumulator(&mut params[3]);
        self.drop_hint(Marker::KeyLimit, &mut params[4]);
        let padded_rows = attention.q.shape()[1].next_multiple_of(MASK_PADDING);
        let is_unpadded = attention.mask.is_some_and(|mask| mask.shape()[1] < padded_rows);
        self.needs(Marker::ReserveSize, is_unpadded, "needs a padded mask")?;
        self.needs(Marker::IndirectKeys, attention.kv_rows.is_some(), "lacks indirect keys")
    }

    /// An expert id of -1 became legal after `AllocateList` and before `TopKMask`. The ids are data, so the node does
    /// not show whether it has one.
    fn expert_ids(&self) -> Converted {
        let may_skip = self.application.has(Marker::AllocateList) && self.application != self.plugin;
        self.needs(Marker::TopKMask, may_skip, "cannot skip an expert")
    }

    /// The state's layout changed twice before `LightningIndexer`. Which snapshots are written changed again later.
    fn gated_delta_net(&self, snapshots: i32) -> Converted {
        let both = |marker| self.application.has(marker) && self.plugin.has(marker);
        let neither = |marker| !self.application.has(marker) && !self.plugin.has(marker);
        let snapshots_agree = snapshots == 1 || both(Marker::TopKMask) || neither(Marker::AllocateList);
        if both(Marker::LightningIndexer) && snapshots_agree { Ok(()) } else { Err("lays out its state differently") }
    }
}
