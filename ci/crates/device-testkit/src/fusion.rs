//! Checks that fusion is invisible: computing a whole graph leaves the same memory as computing its nodes one at a
//! time.

use crate::job::{fill, is_view, leaves_of, stream_on};
use crate::random_graph::random_outputs;
use fastrand::Rng;
use ggml_host::{Context, Device, Graph, Result, Stream, Tensor, Type};
use ggml_plugin_abi::sys::{GGML_STATUS_SUCCESS, ggml_init_params};
use std::ops::Range;

/// The NMSE bound. It is loose because a last-bit difference can change how an activation is quantized, while stale
/// memory gives an error of about 1.
const TOLERANCE: f64 = 1e-3;

/// Results are prefilled with this value. No node computes it, so it reveals memory that was not written.
const UNWRITTEN: f32 = 1e6;

#[derive(Clone, Copy, Debug)]
enum Memory {
    /// Every tensor has its own memory.
    Separate,
    /// ggml's graph allocator reuses a result's memory once its readers have run.
    Reused,
    /// Results overlap at random, even results that are still needed. A result only avoids its own node's sources.
    Crowded,
}

/// Computes a random graph for each seed and each allocation strategy, once whole and once node by node, and compares
/// every tensor, not only the outputs.
#[track_caller]
pub fn assert_fusion_is_invisible(device: &Device, seeds: Range<u64>) {
    let stream = stream_on(device);
    for seed in seeds {
        for memory in [Memory::Separate, Memory::Reused, Memory::Crowded] {
            let difference = first_difference(device, &stream, memory, &mut Rng::with_seed(seed)).unwrap();
            if let Some(difference) = difference {
                panic!("seed {seed}, {memory:?} memory: {difference}");
            }
        }
    }
}

fn first_difference(device: &Device, stream: &Stream, memory: Memory, rng: &mut Rng) -> Result<Option<String>> {
    let context = Context::new(device.core());
    let outputs = random_outputs(&context, rng)?;
    let graph = Graph::new(&outputs.iter().collect::<Vec<_>>())?;
    match memory {
        Memory::Separate => {}
        Memory::Reused => drop(graph.allocate(&device.buffer_type()?)?),
        Memory::Crowded => crowd(device, &graph, rng)?,
    }
    context.allocate(&device.buffer_type()?)?;

    let leaves = leaves_of(&context);
    let owners: Vec<_> = graph.tensors().iter().filter(|tensor| owns_memory(tensor)).collect();
    let memory_after = |compute: &dyn Fn() -> Result<()>| {
        for result in owners.iter().filter(|tensor| tensor.is_computed()) {
            result.write(&vec![UNWRITTEN; result.elements()])?;
        }
        fill(&leaves)?;
        compute()?;
        owners.iter().map(|tensor| tensor.read_f32()).collect::<Result<Vec<_>>>()
    };
    let whole = memory_after(&|| stream.compute(&graph))?;
    let node_by_node = memory_after(&|| graph.nodes().try_for_each(|node| compute_alone(stream, node)))?;

    let position = whole.iter().zip(&node_by_node).position(|(actual, expected)| !is_close(actual, expected));
    Ok(position.map(|at| format!("{:?} differs after {graph:?}", owners[at])))
}

/// Whether the tensor's memory is compared. Views are skipped, as are integers and quantized weights, which are never
/// written.
fn owns_memory(tensor: &Tensor) -> bool {
    !is_view(tensor) && matches!(tensor.ty(), Type::F32 | Type::F16)
}

fn is_close(actual: &[f32], expected: &[f32]) -> bool {
    let error: f64 = actual.iter().zip(expected).map(|(&a, &b)| f64::from(a - b).powi(2)).sum();
    error <= TOLERANCE * expected.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()
}

/// Places the results at random offsets in a buffer with room for only a few of them.
fn crowd(device: &Device, graph: &Graph, rng: &mut Rng) -> Result<()> {
    let (buffer_type, results) = (device.buffer_type()?, graph.nodes().filter(|node| owns_memory(node)));
    let results: Vec<_> = results.collect();
    let (alignment, largest) = (buffer_type.alignment(), results.iter().map(|node| node.bytes()).max().unwrap_or(1));
    let step = (largest / 4).next_multiple_of(alignment);
    let buffer = buffer_type.allocate(24 * step)?;
    let mut placed: Vec<(&Tensor, Range<usize>)> = Vec::new();
    for result in results {
        let sources = source_owners(result);
        let is_clear = |bytes: &Range<usize>| {
            let mut read = placed.iter().filter(|(other, _)| sources.contains(&other.as_raw().addr()));
            read.all(|(_, other)| other.end <= bytes.start || bytes.end <= other.start)
        };
        let mut places = std::iter::repeat_with(|| rng.usize(..=20) * step).map(|start| start..start + result.bytes());
        let bytes = places.find(is_clear).expect("the search has no end");
        result.place(&buffer, bytes.start)?;
        placed.push((result, bytes));
    }
    Ok(())
}

/// The addresses of the tensors that own the memory of a node's sources.
fn source_owners(node: &Tensor) -> Vec<usize> {
    // SAFETY: the `node` handle keeps the tensor and its sources alive, and null sources are filtered out.
    unsafe {
        let sources = (*node.as_raw()).src.into_iter().filter(|source| !source.is_null());
        sources.map(|source| if (*source).view_src.is_null() { source } else { (*source).view_src }.addr()).collect()
    }
}

/// Computes a single node. The host's `Graph` always includes a node's dependencies, so this builds a graph with ggml's
/// C API.
fn compute_alone(stream: &Stream, node: &Tensor) -> Result<()> {
    let api = node.core().api();
    // SAFETY: the context is sized for a graph of one node, and is freed only after the synchronous compute. The node
    // is alive, allocated and supported, since the stream has already computed it as part of the whole graph.
    let status = unsafe {
        let mem_size = (api.ggml_graph_overhead_custom)(1, false);
        let context = (api.ggml_init)(ggml_init_params { mem_size, mem_buffer: std::ptr::null_mut(), no_alloc: true });
        let graph = (api.ggml_new_graph_custom)(context, 1, false);
        (api.ggml_graph_add_node)(graph, node.as_raw());
        let status = (api.ggml_backend_graph_compute)(stream.as_raw(), graph);
        (api.ggml_free)(context);
        status
    };
    assert_eq!(status, GGML_STATUS_SUCCESS, "{node:?}");
    Ok(())
}
