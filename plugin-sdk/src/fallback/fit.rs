//! Whether a C plugin belongs to this machine and to this core's release.
//!
//! A stock plugin holds no version, and `api_version` stays the same across incompatible releases. Under a stock loader
//! there is no child process to try it in, so these checks use only calls that a plugin of another release survives.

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

/// `ggml_cplan`, which is returned through a pointer, with room for the fields that releases have added to it.
#[repr(C)]
struct ComputePlan {
    work_size: usize,
    work_data: *mut u8,
    threads: c_int,
    rest: std::mem::MaybeUninit<[usize; 32]>,
}

type GraphPlan = unsafe extern "C" fn(*const ggml_cgraph, threads: c_int, pool: *mut c_void) -> ComputePlan;

/// The dynamic linker maps a truncated library without complaint, and the process then dies of SIGBUS.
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

/// A CPU backend that was built for one processor has no score, but says which extensions it was compiled for.
///
/// # Safety
/// The module is a ggml plugin whose code may run.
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
        // SAFETY: these functions return a constant, and have this signature in every release.
        if !is_present && unsafe { module.function::<extern "C" fn() -> c_int>(query) }.is_some_and(|has| has() != 0) {
            let extension = query.to_string_lossy().replace("ggml_cpu_has_", "").to_uppercase();
            return Err(Error::Failed(format!("it was built for {extension}, which this processor lacks")));
        }
    }
    Ok(())
}

/// Compares the stream's layout, then for a CPU backend the operations' numbers, and then what one of them computes.
///
/// # Safety
/// The device is the module's, and has the core's `api_version`.
pub unsafe fn check_release(device: &ForeignDevice, module: &Module) -> Result<()> {
    let stale = |difference: &str| Error::Failed(format!("it is from another ggml release: {difference}"));
    // Opening and freeing a stream use slots that have never moved.
    let mut fallback = Fallback::new(device)?;
    if !has_cores_stream_layout(&fallback) {
        return Err(stale("its streams have another layout"));
    }
    // SAFETY: every stock CPU backend exports this function with this signature.
    let Some(plan) = (unsafe { module.function::<GraphPlan>(c"ggml_graph_plan") }) else { return Ok(()) };
    // SAFETY: the builders' signatures are the same in every release, and the core is never unloaded.
    let builders = unsafe { Builders::load(device.core.module()) };
    let builders = builders.map_err(|name| Error::Failed(format!("the core lacks {name}")))?;
    if !has_cores_numbering(device.core, &builders, plan)? {
        return Err(stale("it numbers the operations differently"));
    }
    // SAFETY: the stream and the operations' numbers were just found to be the core's.
    if !unsafe { computes_cores_rope(&mut fallback, &builders) }? {
        return Err(stale("it computes ROPE differently"));
    }
    Ok(())
}

/// A stream is its GUID, its vtable and then its device, so the device's position gives the vtable's size.
fn has_cores_stream_layout(fallback: &Fallback) -> bool {
    let (words, device) = (fallback.stream.as_ptr().cast::<usize>(), fallback.device.raw.addr().get());
    let expected = 1 + fallback.device.core.layout().measurement().stream_slots;
    // SAFETY: the search ends at the device, which lies inside the stream however long its vtable is.
    (0..=expected).find(|&word| unsafe { words.add(word).read() } == device) == Some(expected)
}

/// The four custom operations come late in ggml's list, so any insertion or removal before them moves them.
///
/// Only they take a thread count from their parameters. If the plugin reads both the first and the last as custom, its
/// numbers are the core's. Planning touches no data, and any operation that a plugin could take them for finds all its
/// sources present and 0 as its first parameter, which is valid for UNARY and GLU.
fn has_cores_numbering(core: &'static Core, builders: &Builders, plan: GraphPlan) -> Result<bool> {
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

/// ggml 0.21 gave RoPE an offset in the middle of a run of releases that look the same otherwise. A plugin has to
/// apply it exactly if the core has it. One that waits for a COMPUTE flag that the core never sets fails here too.
///
/// # Safety
/// The plugin has the core's stream layout and numbering.
unsafe fn computes_cores_rope(fallback: &mut Fallback, builders: &Builders) -> Result<bool> {
    const OFFSET_PARAMETER: usize = 15;
    let core = fallback.device.core;
    let (api, scratch) = (core.api(), ScratchGraph::with_tensors(core, 4, 3)?);
    let (mut input, mut position, mut output) = ([1f32, 0.0, 1.0, 0.0], [1i32], [f32::NAN; 4]);
    fallback.set_thread_count(1);
    // SAFETY: the context has room for the three tensors, and their data outlives the computation.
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
