//! The operations that `bench` times, with the sizes of a model of 8 billion parameters.

use crate::check::case::Case;
use crate::check::cases::attention::{Extra, Flash};
use crate::check::cases::matrix::{Experts, Product};
use crate::{Core, Result, Type, type_info};

const WIDTH: usize = 4096;
const HIDDEN: usize = 14_336;
const PROMPT: usize = 64;

pub struct Workload {
    pub case: Case,
    /// The floating-point operations in one run. A multiply-add counts as two.
    pub flops: usize,
    /// The least memory traffic of one run: every input read once, and the result written once.
    pub bytes: usize,
}

pub fn workloads(core: &'static Core) -> Result<Vec<Workload>> {
    let size = |ty, elements| type_info(core, ty).map(|info| info.row_bytes(elements));
    let mut workloads = Vec::new();
    // Generating one token is memory-bound, so it gets the large feed-forward matrix. A prompt is compute-bound.
    for (m, n) in [(HIDDEN, 1), (WIDTH, PROMPT)] {
        for ty in [Type::Q4_0, Type::Q8_0, Type::Q4_K, Type::Q6_K, Type::F16] {
            let product = Product::new(ty, WIDTH, m, n);
            let case = Case::new("MUL_MAT", product.to_string(), move |s| product.build(s));
            workloads.push(Workload {
                case,
                flops: 2 * WIDTH * m * n,
                bytes: size(ty, WIDTH * m)? + 4 * n * (WIDTH + m),
            });
        }
    }
    for n in [1, PROMPT] {
        let (k, m, experts, used) = (2048, 768, 32, 8);
        let mixture = Experts { product: Product::new(Type::Q4_K, k, m, n), experts, used, shared: true };
        let case = Case::new("MUL_MAT_ID", mixture.to_string(), move |s| mixture.build(s));
        let bytes = size(Type::Q4_K, k * m * experts.min(used * n))? + 4 * n * (k + used * m);
        workloads.push(Workload { case, flops: 2 * k * m * used * n, bytes });
    }
    for (queries, keys) in [(1, 4096), (PROMPT, 512)] {
        let (head, heads) = (128, [32, 8]);
        let flash = Flash { heads, extra: Extra::Unmasked, ..Flash::new(Type::F16, head, queries, keys) };
        let case = Case::new("FLASH_ATTN_EXT", flash.to_string(), move |s| flash.build(s));
        let bytes = 2 * size(Type::F16, head * keys * heads[1])? + 2 * 4 * head * queries * heads[0];
        workloads.push(Workload { case, flops: 4 * head * keys * queries * heads[0], bytes });
    }
    Ok(workloads)
}
