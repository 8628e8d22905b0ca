//! Renders the WGSL source of a kernel variant.
//!
//! The shaders are Jinja templates in which a line that starts with `#` is a statement. A template sees the kernel's
//! settings and operands as variables, by the names that `ops` gives them. `lib/prelude.wgsl` describes the conventions
//! that all shaders share.

use super::capabilities::SMALLEST_SUBGROUP;
use super::cells::Cell;
use super::codebooks::Codebook;
use super::kernel::{BindingVariant, OperandVariant, Setting, Variant};
use super::{Capabilities, bad_index};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Value, context};
use std::collections::BTreeMap;
use std::sync::LazyLock;

macro_rules! sources {
    ($($name:literal)*) => { [$((concat!($name, ".wgsl"), include_str!(concat!("shaders/", $name, ".wgsl")))),*] };
}

const SOURCES: &[(&str, &str)] = &sources!(
    "attention" "attention_cooperative" "attention_join" "col2im" "convolution" "cumulative_sum" "delta_net"
    "expert_lists" "gather" "hadamard" "halve" "hyper_mix" "hyper_streams" "indexer" "linear_attention" "map"
    "mask_tiles" "matmul_cooperative" "matmul_integer" "matmul_tiled" "matvec" "norm" "pattern" "quantize_runs" "reduce"
    "rope" "routing" "rows" "soft_max" "solve" "sort" "ssm_scan" "sum_planes" "top_k_mask" "upscale" "window"
    "lib/activations" "lib/attention" "lib/cache_tile" "lib/codebook_units" "lib/cooperative" "lib/cooperative_results"
    "lib/dequantize" "lib/divide" "lib/f16_range" "lib/fp8" "lib/functions" "lib/gain" "lib/indices" "lib/int8"
    "lib/key_tiles" "lib/mask" "lib/matvec_cooperative" "lib/matvec_dots" "lib/order" "lib/prelude" "lib/quantize"
    "lib/quantized" "lib/read" "lib/reduce" "lib/register_tile" "lib/rotation" "lib/run" "lib/tile" "lib/units"
    "lib/write"
);

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().line_statement_prefix("#").build().expect("a valid syntax"));
    environment.set_keep_trailing_newline(true);
    for (name, source) in SOURCES {
        environment.add_template(name, source).unwrap_or_else(|error| panic!("{error:#}"));
    }
    environment
});

/// Renders the shader, except for the declaration of its parameters `p`, which depends on the rendered source.
pub fn render(variant: &Variant, capabilities: &Capabilities) -> Result<String, minijinja::Error> {
    let has_f16 = capabilities.features.contains(wgpu::Features::SHADER_F16);
    let operands: BTreeMap<_, _> =
        variant.operands.iter().map(|operand| (operand.name, describe(operand, variant))).collect();
    let settings = variant.settings.iter().map(|&(name, setting)| match setting {
        Setting::Number(number) => (name, Value::from(number)),
        Setting::Text(text) => (name, Value::from(text)),
    });
    let mut values: BTreeMap<_, _> = settings.chain(operands.clone()).collect();
    values.extend([
        ("threads", variant.threads.into()),
        ("f16", has_f16.into()),
        ("subgroups", capabilities.subgroup.is_some().into()),
        ("strict_wgsl", capabilities.strict_wgsl.into()),
        ("smallest_subgroup", SMALLEST_SUBGROUP.into()),
        ("checks_indices", variant.checks_indices.into()),
        ("bad_index_binding", first_slot(variant, variant.bindings.len()).into()),
        ("index_operations", bad_index::OPERATIONS.iter().map(|&(name, _)| name).collect()),
        ("operands", operands.values().cloned().collect()),
        ("tensors", operands.into_iter().collect()),
    ]);
    let body = TEMPLATES.get_template(&format!("{}.wgsl", variant.shader))?.render(&values)?;
    // The prelude searches the body's text, to generate only the accessors that the body calls.
    values.insert("body", body.as_str().into());
    let bindings = variant.bindings.iter().enumerate().map(|(index, &BindingVariant { pieces, writable })| {
        let (cell, cell_bytes) = Cell::of_binding(&operands_in(variant, index), &body, has_f16).layout();
        let (slot, piece_len) = (first_slot(variant, index), capabilities.binding_bytes / cell_bytes);
        context! { name => format!("memory{index}"), slot, pieces, piece_len, writable, cell, cell_bytes }
    });
    values.insert("bindings", bindings.collect());
    Ok(TEMPLATES.get_template("lib/prelude.wgsl")?.render(&values)? + &body)
}

/// The `@binding` number of a binding's first piece. Number 0 is reserved for the parameters.
fn first_slot(variant: &Variant, binding: usize) -> usize {
    1 + variant.bindings[..binding].iter().map(|earlier| earlier.pieces).sum::<usize>()
}

fn operands_in(variant: &Variant, binding: usize) -> Vec<&OperandVariant> {
    variant.operands.iter().filter(|operand| operand.binding == binding).collect()
}

fn describe(operand: &OperandVariant, variant: &Variant) -> Value {
    let &OperandVariant { name, format, aligned, repacked, indices, is_codebook, written, binding } = operand;
    context! {
        name, binding, aligned, repacked, indices, is_codebook, written,
        codebook => Codebook::of(format.ty).map(Codebook::name),
        has_own_array => operands_in(variant, binding).len() == 1 && variant.bindings[binding].pieces == 1,
        type => format.ty.name(),
        quantized => format.is_quantized(),
        bytes => format.block_bytes,
        block_len => format.block_len,
        body_at => format.body_at,
        body_bytes => format.body_bytes,
        gap => format.gap,
    }
}

#[cfg(test)]
mod tests {
    use super::SOURCES;

    /// Chromium's compiler does not zero a variable without an initializer again in each iteration of a loop.
    #[test]
    fn every_local_variable_has_an_initializer() {
        for (name, source) in SOURCES {
            let mut declarations = source.split("var ").skip(1).map(|rest| rest.split(';').next().unwrap());
            assert_eq!(declarations.find(|declaration| !declaration.contains(" = ")), None, "in {name}");
        }
    }
}
