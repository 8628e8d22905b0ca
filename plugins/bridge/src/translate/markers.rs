//! Placing a core in ggml's history by the functions that it exports.
//!
//! Applications ship commits between releases, so a version string says too little. A change that added no function is
//! marked by one that was added soon after it. A core between the two then counts as older, and more is declined.

use std::ffi::CStr;

macro_rules! markers {
    ($($marker:ident = $symbol:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Marker {
            $($marker,)*
        }

        impl Marker {
            pub const ALL: &[Self] = &[$(Self::$marker),*];

            pub fn symbol(self) -> &'static CStr {
                match self {
                    $(Self::$marker => $symbol,)*
                }
            }
        }
    };
}

// By the first release that has them.
markers! {
    Cumsum = c"ggml_cumsum",
    CircularPad = c"ggml_pad_circular",
    ReserveSize = c"ggml_backend_sched_reserve_size",
    GatedDeltaNet = c"ggml_gated_delta_net",
    MatmulHint = c"ggml_mul_mat_set_hint",
    LightningIndexer = c"ggml_lightning_indexer",
    RopeOffset = c"ggml_rope_set_offset",
    ClampCopies = c"ggml_clamp_inplace",
    KeyLimit = c"ggml_flash_attn_ext_set_n_kv_max",
    AllocateList = c"ggml_backend_buft_alloc_buffer_n",
    Precisions = c"ggml_prec_set_src",
    GatedMerge = c"ggml_dsv4_hc_pre_gated",
    IndirectKeys = c"ggml_flash_attn_ext_rows",
    TopKMask = c"ggml_top_k_mask",
    RopeTruncation = c"ggml_rope_set_truncate",
    SigmoidBack = c"ggml_sigmoid_back",
    Sleep = c"ggml_sleep",
}

/// The markers that one core has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Markers(u32);

impl Markers {
    pub fn of(exports: impl Fn(&CStr) -> bool) -> Self {
        Self(Marker::ALL.iter().filter(|marker| exports(marker.symbol())).map(|&marker| 1 << marker as u32).sum())
    }

    /// Whether the core has this marker and all that are listed before it.
    pub fn reaches(self, marker: Marker) -> bool {
        self.0.trailing_ones() > marker as u32
    }

    pub fn has(self, marker: Marker) -> bool {
        self.0 & 1 << marker as u32 != 0
    }
}
