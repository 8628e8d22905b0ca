//! Graph capture and replay, in particular that a captured graph is never replayed after it has gone stale.

use crate::rig::{CAPTURE, Rig, on_stand_in};
use ggml_device_testkit::{Job, assert_close, noise, stream_on};
use ggml_host::{Context, Device, Graph, Result, Rope, RopeMode, Stream, Tensor, Type};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

fn scaling(device: &Device, factor: f32) -> Job {
    Job::new(device, |context| context.scale(&context.tensor(Type::F32, &[8])?, factor, 0.0))
}

fn counts(rig: &Rig) -> [u64; 3] {
    ["graphs_launched", "graphs_captured", "graphs_replayed"].map(|name| rig.counter(name))
}

#[test]
fn on_request_a_910b_captures_a_graph_that_comes_again_and_replays_it_on_new_data() {
    on_stand_in(&[CAPTURE, "", "GGML_CANN_ACL_GRAPH=on ACL_STANDIN_CHIP=310P"], |rig| {
        let (stream, job) = (stream_on(&rig.npu(0)), scaling(&rig.npu(0), 2.0));
        for value in 1..=5_u8 {
            job.leaves[0].write(&[f32::from(value); 8]).unwrap();
            assert_eq!(job.run(&stream), [f32::from(2 * value); 8]);
        }
        let [launched, captured, replayed] = if rig.setting == CAPTURE { [1, 1, 4] } else { [5, 0, 0] };
        assert_eq!(counts(rig), [launched, captured, replayed]);
        assert_eq!([rig.count("calls/aclnnMuls"), rig.count("replays")], [launched + captured, replayed]);
    });
}

#[test]
fn the_least_recently_used_graph_is_evicted_even_while_it_is_queued() {
    on_stand_in(&["GGML_CANN_ACL_GRAPH=on GGML_CANN_GRAPH_CACHE_CAPACITY=2"], |rig| {
        let (stream, jobs) = (rig.npu(0).stream().unwrap(), [1.0, 2.0, 3.0].map(|factor| scaling(&rig.npu(0), factor)));
        let run = |order: &[usize]| order.iter().for_each(|&job| stream.compute_async(&jobs[job].graph).unwrap());
        run(&[0, 0, 1, 1, 0, 2, 2]);
        assert_eq!((counts(rig), rig.count("live/graphs")), ([3, 3, 4], 2));
        run(&[0, 1]);
        assert_eq!(counts(rig), [4, 3, 5]);
    });
}

#[test]
fn freeing_a_buffer_destroys_the_captured_graphs() {
    on_stand_in(&[CAPTURE], |rig| {
        let stream = rig.npu(0).stream().unwrap();
        // Each iteration builds an identical graph, but its buffer has a new device address.
        for _ in 0..3 {
            let job = scaling(&rig.npu(0), 1.0);
            (0..3).for_each(|_| assert_eq!(job.run(&stream), noise(8, 0)));
            drop(job);
            assert_eq!(rig.count("live/graphs"), 0);
        }
        assert_eq!(counts(rig), [3, 3, 6]);
    });
}

/// A stream and eight graphs in the same memory: a baseline, and seven that each differ from it in one property.
struct Variants {
    stream: Stream,
    positions: Tensor,
    graphs: Vec<(Graph, Tensor)>,
}

impl Variants {
    fn on(device: &Device) -> Result<Self> {
        let context = Context::new(device.core());
        let (x, positions) = (context.tensor(Type::F32, &[1024])?, context.tensor(Type::I32, &[4])?);
        let arena = device.buffer_type()?.allocate(1 << 14)?;
        x.place(&arena, 0)?;
        positions.place(&arena, 4096)?;
        x.write(&noise(1024, 0))?;
        let build = |[offset, heads, gap, mode, base, factor, multiplies]: [bool; 7]| {
            let (context, pick) = (Context::new(device.core()), |flag: bool| 1 + usize::from(flag));
            let rows = context.view(&x, &[8, pick(heads), 4], &[32 * pick(gap), 256], 4 * pick(offset))?;
            let mut rope = Rope::new(if mode { RopeMode::Neox } else { RopeMode::Normal }, 8);
            rope.base *= pick(base) as f32;
            let rotated = context.rope(&rows, &positions, rope)?;
            let scaled = context.scale(&rotated, pick(factor) as f32, 0.0)?;
            let output = if multiplies { context.mul(&scaled, &rotated) } else { context.add(&scaled, &rotated) }?;
            for (index, tensor) in [&rotated, &scaled, &output].into_iter().enumerate() {
                tensor.place(&arena, 8192 + 1024 * index)?;
            }
            context.allocate(&device.buffer_type()?)?;
            Ok((Graph::new(&[&output])?, output))
        };
        // The baseline has two heads, so that changing the stride between heads changes the result.
        let graphs = (0..8).map(|changed| build(std::array::from_fn(|index| (index == changed) != (index == 1))));
        Ok(Self { stream: stream_on(device), graphs: graphs.collect::<Result<_>>()?, positions })
    }

    fn run(&self, variant: usize, positions: [i32; 4]) -> Result<Vec<f32>> {
        let (graph, output) = &self.graphs[variant];
        self.positions.write(&positions)?;
        self.stream.compute(graph)?;
        output.read()
    }
}

#[test]
fn a_changed_address_shape_stride_parameter_or_position_is_never_replayed_stale() {
    on_stand_in(&[CAPTURE, "GGML_CANN_ACL_GRAPH=on ACL_STANDIN_VMM=off GGML_CANN_GRAPH_CACHE_CAPACITY=3"], |rig| {
        let [npu, cpu] = [&rig.npu(0), &rig.cpu].map(|device| Variants::on(device).unwrap());
        let config = Config { cases: 600, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() };
        let runs = (0..npu.graphs.len(), prop::array::uniform4(-300..300));
        let outcome = TestRunner::new(config).run(&runs, |(variant, positions)| {
            assert_close(&npu.run(variant, positions).unwrap(), &cpu.run(variant, positions).unwrap(), 1e-8);
            prop_assert!(rig.count("live/graphs") <= 8);
            Ok(())
        });
        outcome.unwrap();
        assert!(rig.counter("graphs_replayed") > 200);
    });
}

#[test]
fn positions_that_the_graph_itself_computes_are_read_after_they_are_written() {
    on_stand_in(&[CAPTURE], |rig| {
        let build = |context: &Context| {
            let (list, picks) = (context.tensor(Type::I32, &[1, 3])?, context.tensor(Type::I32, &[3])?);
            let x = context.tensor(Type::F32, &[8, 2, 3])?;
            let positions = context.reshape(&context.get_rows(&list, &picks)?, &[3])?;
            context.rope(&x, &positions, Rope::new(RopeMode::Neox, 8))
        };
        let [npu, cpu] = [&rig.npu(0), &rig.cpu].map(|device| (Job::new(device, build), stream_on(device)));
        for round in 1..5 {
            let [actual, expected] = [&npu, &cpu].map(|(job, stream)| {
                job.leaves[0].write(&[round, 10 * round, 50 * round]).unwrap();
                job.run(stream)
            });
            assert_close(&actual, &expected, 1e-8);
        }
        assert_eq!(counts(rig), [2, 2, 6]);
    });
}

#[test]
fn a_longer_rope_table_does_not_leave_recordings_on_the_old_one() {
    on_stand_in(&[CAPTURE], |rig| {
        let stream = rig.npu(0).stream().unwrap();
        let [short, long] = [2, 200].map(|tokens| {
            let build = |context: &Context| {
                let (x, positions) =
                    (context.tensor(Type::F32, &[8, 1, tokens])?, context.tensor(Type::I32, &[tokens])?);
                context.rope(&x, &positions, Rope::new(RopeMode::Normal, 8))
            };
            Job::new(&rig.npu(0), build)
        });
        let expected = short.run(&stream);
        for job in [&short, &long, &short, &short] {
            job.run(&stream);
            assert_eq!(short.output.read::<f32>().unwrap(), expected);
        }
        assert_eq!(counts(rig), [3, 2, 2]);
    });
}

#[test]
fn a_graph_that_cannot_be_captured_still_runs_and_is_not_tried_again() {
    let failing = ["aclmdlRICaptureBegin:1+", "aclmdlRICaptureEnd:1+", "aclnnMuls:2"];
    on_stand_in(&[CAPTURE], |rig| {
        for (index, failure) in (1..).zip(failing) {
            rig.set("FAIL", failure);
            let (stream, job) = (rig.npu(0).stream().unwrap(), scaling(&rig.npu(0), 1.0));
            for seed in 0..4 {
                job.leaves[0].write(&noise(8, seed)).unwrap();
                assert_eq!(job.run(&stream), noise(8, seed));
            }
            assert_eq!((counts(rig), rig.count("calls/aclmdlRICaptureBegin")), ([4 * index, 0, 0], index));
        }
    });
}
