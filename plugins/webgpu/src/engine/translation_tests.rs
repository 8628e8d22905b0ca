//! Tests that the shaders for hardware that CI lacks are valid WGSL and translate to SPIR-V, MSL and HLSL, and
//! that there are few of them.

use super::bindings::Bindings;
use super::lowering::lower_unplaced;
use super::pipelines::Shader;
use super::{Capabilities, Tier, test_core};
use ggml_host::{Attention, Context, Glu, Result, Rope, RopeMode, SoftMax, SortOrder, Tensor, Type};
use ggml_plugin_sdk::Node;
use naga::back::{hlsl, msl, spv};
use naga::valid::{self, ValidationFlags, Validator};
use std::collections::{BTreeSet, HashSet};
use wgpu::Features;

fn capabilities(tier: Tier) -> Capabilities {
    let extras = tier > Tier::Portable;
    Capabilities {
        tier,
        features: if extras { Features::SHADER_F16 } else { Features::empty() },
        subgroup: extras.then_some(32),
        strict_wgsl: false,
        integer_dot: extras,
        immediate_bytes: if extras { 128 } else { 0 },
        workgroup_bytes: [16 << 10, 32 << 10, 48 << 10][tier as usize],
        bindings: 8,
        binding_bytes: 128 << 20,
        binding_alignment: 256,
        buffer_bytes: 256 << 20,
        submission_budget: u64::MAX,
    }
}

fn nodes(c: &Context) -> Result<Vec<Tensor>> {
    let floats = |shape: &[usize]| c.tensor(Type::F32, shape);
    let (x, positions) = (floats(&[64, 4, 5])?, c.tensor(Type::I32, &[5])?);
    let mut nodes = vec![
        c.norm(&x, 1e-5)?,
        c.glu(Glu::Swiglu, &x, &x)?,
        c.rope(&x, &positions, Rope::new(RopeMode::Neox, 64))?,
        c.soft_max(&x, SoftMax::new(1.0, None))?,
        c.cast(&x, Type::Q8_0)?,
        c.mul_mat_hadamard(&floats(&[64, 64])?, &x)?,
        c.concat(&x, &x, 1)?,
        c.cast(&c.transpose(&x)?, Type::F16)?,
        c.argsort(&floats(&[5000])?, SortOrder::Descending)?,
    ];
    for (ty, columns) in [
        (Type::F8_E4M3, 1),
        (Type::Q6_K, 3),
        (Type::F16, 20),
        (Type::BF16, 20),
        (Type::Q4_K, 512),
        (Type::MXFP4, 65),
        (Type::IQ2_S, 1),
        (Type::IQ3_S, 100),
        (Type::IQ4_XS, 64),
        (Type::IQ4_XS, 512),
    ] {
        nodes.push(c.mul_mat(&c.tensor(ty, &[512, 4096])?, &floats(&[512, columns])?)?);
        let ids = c.tensor(Type::I32, &[2, columns])?;
        nodes.push(c.mul_mat_id(&c.tensor(ty, &[512, 100, 4])?, &floats(&[512, 1, columns])?, &ids)?);
    }
    for (ty, width, queries) in [
        (Type::IQ4_NL, 192, 70),
        (Type::Q4_0, 128, 70),
        (Type::F16, 128, 1),
        (Type::F16, 72, 3),
        (Type::Q8_0, 64, 70),
        (Type::F16, 256, 70),
    ] {
        let (cache, mask) = (c.tensor(ty, &[width, 4096, 2])?, c.tensor(Type::F16, &[4096, c.mask_rows(queries)])?);
        nodes.push(c.flash_attention(
            &floats(&[width, queries, 8])?,
            &cache,
            &cache,
            Attention::new(1.0, Some(&mask)),
        )?);
    }
    Ok(nodes)
}

fn translate(source: &str, capabilities: &Capabilities) {
    let module =
        naga::front::wgsl::parse_str(source).unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
    let standard = valid::Capabilities::default();
    let allowed = if capabilities.tier == Tier::Portable { standard } else { valid::Capabilities::all() };
    let validated = Validator::new(ValidationFlags::all(), allowed).validate(&module);
    let info = validated.unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));

    let bytes = super::spirv::workgroup_memory(&module);
    assert!(bytes as usize <= capabilities.workgroup_bytes, "{bytes} bytes of workgroup memory in {source}");

    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 6), ..Default::default() }, None).unwrap();
    if capabilities.tier < Tier::Matrix {
        let options = msl::Options { lang_version: (3, 0), ..Default::default() };
        msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        let (shader_model, immediates_target) = (hlsl::ShaderModel::V6_4, Some(Default::default()));
        let options = hlsl::Options { shader_model, immediates_target, ..Default::default() };
        hlsl::Writer::new(String::new(), &options, &Default::default()).write(&module, &info, None).unwrap();
    }
}

#[test]
fn each_tiers_shaders_are_valid_and_translate_for_its_apis() {
    let core = test_core();
    let nodes = nodes(&Context::new(core)).unwrap();
    for capabilities in Tier::ALL.map(capabilities) {
        let mut shaders = BTreeSet::new();
        for tensor in &nodes {
            // SAFETY: `nodes` keeps the tensor and its sources alive, and lowering never touches their data.
            let node = unsafe { Node::from_raw(core, tensor.as_raw()) }.unwrap();
            for kernel in lower_unplaced(&capabilities, &node).unwrap().kernels() {
                translate(&Shader::of(kernel, &capabilities).unwrap().source, &capabilities);
                shaders.insert(kernel.shader);
            }
        }
        let cooperative = shaders.iter().filter(|shader| shader.ends_with("_cooperative")).count();
        assert_eq!(cooperative, if capabilities.tier == Tier::Matrix { 2 } else { 0 });
    }
}

/// The nodes of a layer of an 8b model whose shaders could depend on the number of tokens.
fn layer(c: &Context, tokens: usize) -> Result<Vec<Tensor>> {
    let floats = |shape: &[usize]| c.tensor(Type::F32, shape);
    let (x, q, positions) = (floats(&[4096, tokens])?, floats(&[128, 32, tokens])?, c.tensor(Type::I32, &[tokens])?);
    let keys = tokens.next_multiple_of(256);
    let (cache, mask) = (c.tensor(Type::F16, &[128, keys, 8])?, c.tensor(Type::F16, &[keys, c.mask_rows(tokens)])?);
    let mut nodes = vec![
        c.rms_norm(&x, 1e-5)?,
        c.glu(Glu::Swiglu, &x, &x)?,
        c.rope(&q, &positions, Rope::new(RopeMode::Normal, 128))?,
        c.set_rows(&c.tensor(Type::F16, &[4096, keys])?, &x, &positions)?,
        c.flash_attention(&c.permute(&q, [0, 2, 1, 3])?, &cache, &cache, Attention::new(1.0, Some(&mask)))?,
    ];
    for rows in [1024, 4096, 14336] {
        nodes.push(c.mul_mat(&c.tensor(Type::Q4_K, &[4096, rows])?, &x)?);
    }
    Ok(nodes)
}

/// Real prompts never repeat their length, so a length may choose among a few tile sizes but must not be compiled in.
#[test]
fn prompts_of_a_few_lengths_compile_the_shaders_for_every_length() {
    let core = test_core();
    for capabilities in Tier::ALL.map(capabilities) {
        let variants_for = |lengths: &mut dyn Iterator<Item = usize>| {
            let mut variants = HashSet::new();
            for tensor in lengths.flat_map(|tokens| layer(&Context::new(core), tokens).unwrap()) {
                // SAFETY: the tensor keeps itself and its sources alive, and lowering never touches their data.
                let node = unsafe { Node::from_raw(core, tensor.as_raw()) }.unwrap();
                let lowered = lower_unplaced(&capabilities, &node).unwrap();
                variants.extend(lowered.kernels().map(|kernel| kernel.variant(&Bindings::of(kernel, &capabilities))));
            }
            variants
        };
        let warm = variants_for(&mut [1, 2, 4, 8, 12, 16, 32, 64, 128, 256, 512, 1024, 2048].into_iter());
        let new: Vec<_> = variants_for(&mut (1..70).chain((70..2048).step_by(13))).difference(&warm).cloned().collect();
        assert!(new.is_empty(), "{new:?}");
    }
}
