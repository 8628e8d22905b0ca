//! Tests every type that llama.cpp accepts for its KV cache.

use crate::rig::{SOFTWARE, with_plugin};
use ggml_device_testkit::{Job, bytes_of, noise, stream_on};
use ggml_host::Type;
use ggml_testkit::{App, Release, plugin, run, smollm2};

#[rustfmt::skip]
const TYPES: [Type; 10] = [
    Type::F32, Type::F16, Type::BF16, Type::F8_E4M3, Type::Q8_0, Type::Q4_0, Type::Q4_1, Type::IQ4_NL, Type::Q5_0,
    Type::Q5_1,
];

#[test]
fn each_type_is_stored_and_read_as_on_the_cpu() {
    with_plugin(&[""], |rig| {
        for ty in TYPES {
            println!("{ty}");
            rig.compare(1e-7, |c| {
                let (cache, rows) = (c.tensor(ty, &[96, 5])?, c.tensor(Type::F32, &[96, 3])?);
                c.cast(&c.set_rows(&cache, &rows, &c.tensor(Type::I64, &[3])?)?, Type::F32)
            });
        }
    });
}

/// At a boundary between two levels, the last bit of the block's scale and of its reciprocal decides the quant.
#[test]
fn values_halfway_between_levels_get_the_cpus_quants() {
    const BLOCKS: usize = 64;
    with_plugin(&[""], |rig| {
        for (ty, half_levels) in [(Type::IQ4_NL, 254), (Type::Q8_0, 254), (Type::Q4_1, 30), (Type::Q5_1, 62)] {
            let peaks = noise(BLOCKS, 5);
            let value = |index: usize| {
                let steps = [half_levels, 0].get(index % 32).copied().unwrap_or(index * 7 % half_levels);
                peaks[index / 32] * steps as f32 / half_levels as f32
            };
            let [actual, expected] = [&rig.gpu(), &rig.cpu].map(|device| {
                let job = Job::new(device, |c| c.cast(&c.tensor(Type::F32, &[32 * BLOCKS])?, ty));
                job.leaves[0].write(&Vec::from_iter((0..32 * BLOCKS).map(value))).unwrap();
                stream_on(device).compute(&job.graph).unwrap();
                // IQ4_NL's scale is a sum, whose rounding depends on its order.
                let bytes = bytes_of(&job.output);
                Vec::from_iter(bytes.chunks(bytes.len() / BLOCKS).map(|block| block[2..].to_vec()))
            });
            assert!(actual == expected, "{ty}");
        }
    });
}

#[test]
fn fp8_rounds_and_saturates_as_on_the_cpu() {
    with_plugin(&[""], |rig| {
        for (scale, width) in [(0.02, 256), (600.0, 256), (3.0, 255)] {
            rig.compare(0.0, |c| {
                let values = c.scale(&c.tensor(Type::F32, &[width, 4])?, scale, 0.0)?;
                c.cast(&c.cast(&values, Type::F8_E4M3)?, Type::F32)
            });
        }
    });
}

#[test]
fn llama_cpp_generates_and_shifts_keys_with_each_type() {
    let app = App::new(Release("1.0.0"), &["llama"]).with_env(SOFTWARE, "1").with_env("OMP_WAIT_POLICY", "passive");
    for (ty, flash_attention) in TYPES.into_iter().flat_map(|ty| [(ty, "on"), (ty, "off")]) {
        let name = ty.to_string().to_lowercase();
        // llama.cpp rejects a quantized V cache without flash attention.
        let values = if flash_attention == "off" && name.contains('q') { "f16" } else { &name };
        let mut command = app.completion_command(&smollm2("Q8_0"), "1, 2, 3, 4, 5,", 3);
        command.args(["-ctk", &name, "-ctv", values, "-fa", flash_attention, "-t", "1", "--no-warmup", "-fit", "off"]);
        // Self-Extend triggers a K-shift after 12 tokens. Offloading one layer is enough to exercise every kernel.
        command.args([
            "--grp-attn-n",
            "2",
            "--grp-attn-w",
            "12",
            "-ngl",
            "2",
            "-ot",
            "token_embd=CPU",
            "--no-op-offload",
        ]);
        let finished = run(command.env("GGML_BACKEND_PATH", plugin("webgpu"))).success();
        assert!(finished.stdout.contains("4, 5, 6,"), "{finished}");
        for sign in ["WebGPU0 KV buffer size", "applying K-shift", ", splits = 3,"] {
            assert!(finished.stderr.contains(sign), "no {sign:?} in {finished}");
        }
    }
}
