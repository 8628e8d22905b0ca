//! Tensors, graphs, allocators and the scheduler, in every release.

use crate::{device_of, stock_cpu};
use ggml_host::{Context, Device, Error, Graph, Result, Scheduler, SoftMax, Stream, Tensor, Type, Unary};
use ggml_testkit::{in_each_release, plugin};

pub fn one_thread(device: &Device) -> Stream {
    let stream = device.stream().unwrap();
    stream.set_threads(1).unwrap();
    stream
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

/// Builds `relu(weights * input)`. The weights' own context is dropped, so the tensors must keep it alive.
fn layer(device: &Device) -> (Tensor, Tensor) {
    let model = Context::new(device.core());
    let weights = model.tensor(Type::F32, &[2, 2]).unwrap();
    model.allocate_weights(&device.buffer_type().unwrap()).unwrap();
    weights.write(&[1.0_f32, 2.0, -3.0, 4.0]).unwrap();
    let context = Context::new(device.core());
    let input = context.tensor(Type::F32, &[2]).unwrap();
    let output = context.unary(Unary::Relu, &context.mul_mat(&weights, &input).unwrap()).unwrap();
    (input, output)
}

#[test]
fn a_graph_outlives_its_contexts_and_runs_again() {
    in_each_release(|release| {
        let cpu = stock_cpu(release);
        let (input, output) = layer(&cpu);
        let graph = Graph::new(&[&output]).unwrap();
        let stream = one_thread(&cpu);
        assert_refused(stream.compute(&graph), "has no memory yet");
        assert!(graph.allocate(&cpu.buffer_type().unwrap()).unwrap() > 0);
        input.write(&[10.0_f32, 1.0]).unwrap();
        for _ in 0..2 {
            stream.compute(&graph).unwrap();
            assert_eq!(output.read::<f32>().unwrap(), [12.0, 0.0]);
        }
    });
}

#[test]
fn the_scheduler_computes_where_the_weights_lie_and_says_so() {
    in_each_release(|release| {
        let (cpu, accelerator) = (stock_cpu(release), device_of(release, &plugin("example-rust")));
        let (input, hidden) = layer(&accelerator);
        let output = Context::new(cpu.core()).sum(&hidden).unwrap();
        let graph = Graph::new(&[&output]).unwrap();
        let streams = [one_thread(&accelerator), one_thread(&cpu)];
        assert_refused(Scheduler::new(&streams[..1], &graph), "must be a CPU's");
        assert_refused(Scheduler::with_placement(&streams, &graph, &[(&output, &accelerator)]), "support SUM");

        let scheduler = Scheduler::new(&streams, &graph).unwrap();
        drop(streams);
        input.write(&[1.0_f32, 10.0]).unwrap();
        scheduler.compute().unwrap();
        let splits = scheduler.splits();
        assert_eq!((&splits[0].device, splits[0].nodes[0].op_name().as_str()), (&accelerator, "MUL_MAT"));
        assert_eq!((scheduler.device_of(&output), scheduler.split_count()), (Some(&cpu), 2));
        drop((scheduler, graph));
        assert_eq!(output.read::<f32>().unwrap(), [58.0]);
    });
}

#[test]
fn what_ggml_would_abort_on_is_an_error() {
    in_each_release(|release| {
        let cpu = stock_cpu(release);
        let context = Context::new(cpu.core());
        let tensor = |ty, shape: &[usize]| context.tensor(ty, shape).unwrap();
        let (a, b, rows) = (tensor(Type::F32, &[4, 3]), tensor(Type::F32, &[5, 3]), tensor(Type::I32, &[1]));
        assert_refused(context.mul_mat(&a, &b), "the rows of F32[4, 3] and F32[5, 3] differ in length");
        assert_refused(context.mul_mat(&tensor(Type::F32, &[4, 3, 0]), &a), "cannot be repeated");
        assert_refused(context.add(&a, &b), "cannot be repeated");
        assert_refused(context.add(&rows, &rows), "must have a type of");
        assert_refused(context.view(&a, &[4, 3], &[20], 0), "reaches outside");
        assert_refused(context.reshape(&context.transpose(&a).unwrap(), &[12]), "must be contiguous");
        assert_refused(context.soft_max(&a, SoftMax::new(1.0, Some(&b))), "does not cover");
        assert_refused(context.tensor(Type::Q4_0, &[33]), "a multiple of 32");
        assert_refused(context.tensor(Type::F32, &[usize::MAX, 2]), "too large");
        assert_refused(context.tensor(Type(4), &[32]), "does not support");
        assert_refused(context.tensor(Type(1000), &[32]), "does not support");

        let picked = context.get_rows(&a, &rows).unwrap();
        context.allocate(&cpu.buffer_type().unwrap()).unwrap();
        assert_refused(a.write(&[0_i32; 12]), "does not hold elements of I32");
        assert_refused(a.write_bytes(41, &[0; 8]), "do not fit");
        assert_refused(a.copy_to(&b), "differ in");
        rows.write(&[3_i32]).unwrap();
        assert_refused(one_thread(&cpu).compute(&Graph::new(&[&picked]).unwrap()), "holds the index 3");
        assert!(matches!(cpu.buffer_type().unwrap().allocate(usize::MAX), Err(Error::OutOfMemory { .. })));
    });
}

#[test]
fn repacked_memory_refuses_what_would_crash_it() {
    in_each_release(|release| {
        let cpu = stock_cpu(release);
        let repack = cpu.extra_buffer_types().unwrap().into_iter().find(|extra| extra.name() == "CPU_REPACK").unwrap();
        let (context, other) = (Context::new(cpu.core()), Context::new(cpu.core()));
        other.tensor(Type::F32, &[64, 8]).unwrap();
        assert_refused(other.allocate(&repack), "CPU_REPACK does not support weights of F32[64, 8]");
        let weights = context.tensor(Type::Q4_0, &[64, 8]).unwrap();
        context.allocate_weights(&repack).unwrap();
        weights.write_f32(&[1.0; 512]).unwrap();
        assert_refused(weights.write_bytes(0, &[0; 18]), "writing part");

        let context = Context::new(cpu.core());
        let batches = context.tensor(Type::F32, &[64, 8, 1, 2]).unwrap();
        let every_other_row = context.view(&batches, &[64, 4], &[512], 0).unwrap();
        for (input, words) in [(&batches, "too many dimensions"), (&every_other_row, "gaps between its rows")] {
            let graph = Graph::new(&[&context.mul_mat(&weights, input).unwrap()]).unwrap();
            context.allocate(&cpu.buffer_type().unwrap()).unwrap();
            assert_refused(one_thread(&cpu).compute(&graph), words);
            assert_refused(Scheduler::new(&[one_thread(&cpu)], &graph), words);
        }
    });
}

#[test]
fn the_types_found_are_those_that_the_header_counts() {
    in_each_release(|release| {
        let header = std::fs::read_to_string(release.source().join("ggml/include/ggml.h")).unwrap();
        let count = header.split_once("GGML_TYPE_COUNT").and_then(|(_, rest)| rest.split_once(',')).unwrap().0;
        let last = ggml_host::tensor_types(stock_cpu(release).core()).pop().unwrap().ty();
        assert_eq!((last.0 + 1).to_string(), count.trim_start_matches([' ', '=']));
    });
}

#[test]
fn queued_transfers_keep_their_memory_and_arrive_in_order() {
    in_each_release(|release| {
        let cpu = stock_cpu(release);
        let (context, stream) = (Context::new(cpu.core()), one_thread(&cpu));
        let tensor = context.tensor(Type::I8, &[4]).unwrap();
        context.allocate(&cpu.buffer_type().unwrap()).unwrap();
        stream.write_async(&tensor, 0, vec![1, 2, 3, 4]).unwrap();
        let read = stream.read_async(&tensor, 1, 2).unwrap();
        drop((context, tensor, stream));
        assert_eq!(read.wait().unwrap(), [2, 3]);
    });
}

#[test]
fn a_very_deep_graph_does_not_overflow_the_stack() {
    in_each_release(|release| {
        let context = Context::new(stock_cpu(release).core());
        let input = context.tensor(Type::F32, &[1]).unwrap();
        let output = (0..30_000).fold(input, |sum, _| context.add(&sum, &sum).unwrap());
        assert_eq!(Graph::new(&[&output]).unwrap().nodes().count(), 30_000);
    });
}
