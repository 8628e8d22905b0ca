//! Checks that a C plugin can run on this machine, and was built for the same ggml release as the core.
//!
//! A stock plugin contains no version, and `api_version` stays the same across incompatible releases. Under ggml's own
//! loader there is no child process to test the plugin in, so these checks make only calls that cannot crash a plugin
//! of another release.

use super::scratch_graph::ScratchGraph;
use super::{Fallback, ForeignDevice};
use crate::graph::AbortCallback;
use crate::{Core, Error, Result, Type};
use ggml_plugin_abi::sys::{ggml_cgraph, ggml_context, ggml_tensor};
use ggml_plugin_abi::{Module, function_table};
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

type Context = *mut ggml_context;
type Tensor = *mut ggml_tensor;

function_table! {
    struct Builders {
        fn ggml_map_custom1(Context, Tensor, *const c_void, c_int, *mut c_void) -> Tensor;
        fn ggml_custom_4d(Context, c_int, i64, i64, i64, i64, *mut Tensor, c_int, *const c_void, c_int, *mut c_void)
            -> Tensor;
        fn ggml_rope(Context, Tensor, Tensor, c_int, c_int) -> Tensor;
    }
}

/// The start of `ggml_cplan`, with spare room for the fields that releases have appended. The struct is returned
/// through a hidden pointer, so a larger size is harmless.
#[repr(C)]
struct ComputePlan {
    work_size: usize,
    work_data: *mut u8,
    threads: c_int,
    rest: std::mem::MaybeUninit<[usize; 32]>,
}

type GraphPlan = unsafe extern "C" fn(*const ggml_cgraph, threads: c_int, pool: *mut c_void) -> ComputePlan;

/// Checks that the file holds all its ELF segments. The dynamic linker maps a truncated library without complaint, and
/// the process then dies of SIGBUS.
#[cfg(target_os = "linux")]
pub fn check_complete(path: &std::path::Path) -> Result<()> {
    use object::read::elf::{FileHeader, ProgramHeader};
    #[cfg(target_pointer_width = "32")]
    type Header = object::elf::FileHeader32<object::NativeEndian>;
    #[cfg(target_pointer_width = "64")]
    type Header = object::elf::FileHeader64<object::NativeEndian>;

    let file = std::fs::File::open(path).map_err(Error::failed)?;
    let (size, data) = (file.metadata().map_err(Error::failed)?.len(), object::ReadCache::new(file));
    let segments = Header::parse(&data).and_then(|header| header.program_headers(object::NativeEndian, &data));
    let segments = segments.map_err(|why| Error::Failed(format!("it is not a library for this machine: {why}")))?;
    let ends = segments.iter().map(|segment| segment.file_range(object::NativeEndian));
    match ends.map(|(start, len)| start.saturating_add(len)).max() {
        Some(needed) if needed > size => Err(Error::Failed(format!("it is truncated to {size} of {needed} bytes"))),
        _ => Ok(()),
    }
}

/// Checks that this CPU has every instruction set extension that a CPU plugin was compiled for. A plugin that was built
/// for one specific CPU has no score to tell that, but still exports `ggml_cpu_has_*`.
///
/// # Safety
/// The module is a ggml plugin whose code is trusted to run.
pub unsafe fn check_instructions(module: &Module) -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    let extensions = [
        (c"ggml_cpu_has_avx", is_x86_feature_detected!("avx")),
        (c"ggml_cpu_has_avx2", is_x86_feature_detected!("avx2")),
        (c"ggml_cpu_has_bmi2", is_x86_feature_detected!("bmi2")),
        (c"ggml_cpu_has_f16c", is_x86_feature_detected!("f16c")),
        (c"ggml_cpu_has_fma", is_x86_feature_detected!("fma")),
        (c"ggml_cpu_has_avx_vnni", is_x86_feature_detected!("avxvnni")),
        (c"ggml_cpu_has_avx512", is_x86_feature_detected!("avx512f")),
        (c"ggml_cpu_has_avx512_bf16", is_x86_feature_detected!("avx512bf16")),
        (c"ggml_cpu_has_avx512_vbmi", is_x86_feature_detected!("avx512vbmi")),
        (c"ggml_cpu_has_avx512_vnni", is_x86_feature_detected!("avx512vnni")),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let extensions: [(&std::ffi::CStr, bool); 0] = [];
    for (query, is_present) in extensions {
        // SAFETY: the `ggml_cpu_has_*` functions have this signature in every release, and only return a constant.
        if !is_present && unsafe { module.function::<extern "C" fn() -> c_int>(query) }.is_some_and(|has| has() != 0) {
            let extension = query.to_string_lossy().replace("ggml_cpu_has_", "").to_uppercase();
            return Err(Error::Failed(format!("it was built for {extension}, which this processor lacks")));
        }
    }
    Ok(())
}

/// Checks that a plugin is from the core's release. Compares the stream layout, and for a CPU backend also the
/// numbering of the operations and the result of ROPE.
///
/// # Safety
/// `device` comes from `module`, and has the core's `api_version`.
pub unsafe fn check_release(device: &ForeignDevice, module: &Module) -> Result<()> {
    let wrong_release = |difference: &str| Error::Failed(format!("it is from another ggml release: {difference}"));
    // Opening and freeing a stream is safe with a plugin of any release, because those slots have never moved.
    let mut fallback = Fallback::new(device)?;
    if !stream_layout_matches(&fallback) {
        return Err(wrong_release("its streams have another layout"));
    }
    // SAFETY: every stock CPU backend exports this function with this signature.
    let Some(plan) = (unsafe { module.function::<GraphPlan>(c"ggml_graph_plan") }) else { return Ok(()) };
    // SAFETY: the builders' signatures are the same in every release, and the core is never unloaded.
    let builders = unsafe { Builders::load(device.core.module()) };
    let builders = builders.map_err(|name| Error::Failed(format!("the core lacks {name}")))?;
    if !op_numbers_match(device.core, &builders, plan)? {
        return Err(wrong_release("it numbers the operations differently"));
    }
    // SAFETY: the two checks above found that the plugin has the core's stream layout and operation numbers.
    if !unsafe { rope_matches(&mut fallback, &builders) }? {
        return Err(wrong_release("it computes ROPE differently"));
    }
    Ok(())
}

/// Whether the plugin's streams have the core's layout. A stream holds its GUID, its vtable and then its device
/// pointer, so the position of that pointer gives the vtable's size.
fn stream_layout_matches(fallback: &Fallback) -> bool {
    let (words, device) = (fallback.stream.as_ptr().cast::<usize>(), fallback.device.raw.addr().get());
    let expected = 1 + fallback.device.core.layout().measurement().stream_slots;
    // SAFETY: the search stops at the device pointer, which lies inside the stream whatever the vtable's length, so it
    // never reads past the stream.
    (0..=expected).find(|&word| unsafe { words.add(word).read() } == device) == Some(expected)
}

/// Whether the plugin numbers the operations as the core does.
///
/// The four custom operations come late in ggml's enum, so adding or removing any earlier operation shifts them. They
/// are also the only operations that take their thread count from their parameters. So if `ggml_graph_plan` returns
/// that count for both the first and the last of them, the numbering matches.
///
/// The test is safe if the plugin mistakes the nodes for other operations: planning touches no tensor data, every
/// source is present, and the first parameter is 0, which is valid for UNARY and GLU.
fn op_numbers_match(core: &'static Core, builders: &Builders, plan: GraphPlan) -> Result<bool> {
    const TASKS: c_int = 3;
    let (api, scratch) = (core.api(), ScratchGraph::with_tensors(core, 1, 3)?);
    // SAFETY: the context has room for the three tensors, and the nodes are planned but never computed.
    unsafe {
        let x = (api.ggml_new_tensor)(scratch.context, Type::F32.0, 1, &1);
        let first = (builders.ggml_map_custom1)(scratch.context, x, null(), TASKS, null_mut());
        let last = (builders.ggml_custom_4d)(
            scratch.context,
            Type::F32.0,
            1,
            1,
            1,
            1,
            null_mut(),
            0,
            null(),
            TASKS,
            null_mut(),
        );
        Ok([first, last].into_iter().all(|node| {
            (*node).src.fill(x);
            (api.ggml_graph_clear)(scratch.graph);
            (api.ggml_graph_add_node)(scratch.graph, node);
            plan(scratch.graph, TASKS + 1, null_mut()).threads == TASKS
        }))
    }
}

/// Whether the plugin applies ROPE's offset parameter exactly if the core has that parameter.
///
/// ggml 0.21 added the offset, in the middle of a range of releases that the other checks cannot tell apart. This check
/// also rejects a plugin that computes only nodes with the COMPUTE flag, if the core never sets that flag.
///
/// # Safety
/// The plugin has the core's stream layout and operation numbers.
unsafe fn rope_matches(fallback: &mut Fallback, builders: &Builders) -> Result<bool> {
    const OFFSET_PARAMETER: usize = 15;
    let core = fallback.device.core;
    let (api, scratch) = (core.api(), ScratchGraph::with_tensors(core, 4, 3)?);
    let (mut input, mut position, mut output) = ([1f32, 0.0, 1.0, 0.0], [1i32], [f32::NAN; 4]);
    fallback.set_thread_count(1);
    // SAFETY: the context has room for the three tensors, and their data is in local arrays that outlive the
    // computation. The caller guarantees that the plugin reads the node as ROPE, which every CPU backend computes.
    unsafe {
        let x = (api.ggml_new_tensor)(scratch.context, Type::F32.0, 1, &4);
        let positions = (api.ggml_new_tensor)(scratch.context, Type::I32.0, 1, &1);
        let rotated = (builders.ggml_rope)(scratch.context, x, positions, 2, 0);
        (*rotated).op_params[OFFSET_PARAMETER] = 2;
        (*x).data = input.as_mut_ptr().cast();
        (*positions).data = position.as_mut_ptr().cast();
        (*rotated).data = output.as_mut_ptr().cast();
        (api.ggml_build_forward_expand)(scratch.graph, rotated);
        fallback.execute(scratch.graph, AbortCallback::default())?;
    }
    let (sin, cos) = 1f32.sin_cos();
    let expected = if core.has(c"ggml_rope_set_offset") { [1.0, 0.0, cos, sin] } else { [cos, sin, 1.0, 0.0] };
    Ok(output.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() < 1e-3))
}
