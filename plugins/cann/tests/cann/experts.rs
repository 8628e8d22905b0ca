//! MUL_MAT_ID, whose ids the device reads for one token and the host for a batch.

use crate::rig::{CAPTURE, CHIPS, on_stand_in};
use crate::samples::experts;
use ggml_device_testkit::{Job, assert_close, noise, stream_on};
use ggml_host::{Context, Type};

#[test]
fn each_way_of_routing_gives_the_cpus_result() {
    on_stand_in(&CHIPS, |rig| {
        let types = [Type::F32, Type::F16, Type::BF16, Type::Q8_0, Type::Q4_0];
        for &ty in &types[..if rig.is_310p() { 2 } else { 5 }] {
            for [rows, tokens] in [[1, 1], [2, 1], [1, 9], [2, 9]] {
                rig.compare(5e-4, |c| experts(c, ty, &c.tensor(Type::F32, &[64, rows, tokens])?));
            }
        }
    });
}

#[test]
fn a_batch_takes_one_matmul_for_each_expert() {
    on_stand_in(&[""], |rig| {
        rig.compare(5e-4, |c| experts(c, Type::F16, &c.tensor(Type::F32, &[64, 1, 100])?));
        assert_eq!(rig.count("calls/aclnnMatmul"), 4);
    });
}

#[test]
fn a_repeated_graph_follows_new_ids_and_is_captured_only_for_one_token() {
    on_stand_in(&[CAPTURE], |rig| {
        for (tokens, replays) in [(5, 0), (1, 5)] {
            let build = |c: &Context| experts(c, Type::Q8_0, &c.tensor(Type::F32, &[64, 1, tokens])?);
            let [npu, cpu] = [&rig.npu(0), &rig.cpu].map(|device| (Job::new(device, build), stream_on(device)));
            for seed in 0..6 {
                let [actual, expected] = [&npu, &cpu].map(|(job, stream)| {
                    let scores = &job.leaves[1];
                    scores.write(&noise(4 * tokens, seed)).unwrap();
                    job.run(stream)
                });
                assert_close(&actual, &expected, 5e-4);
            }
            assert_eq!((rig.count("replays"), rig.count("calls/aclmdlRICaptureBegin")), (replays, replays.min(1)));
        }
    });
}

/// This uses ggml's C API, because the safe API checks the ids before the plugin sees them.
#[test]
fn an_id_of_minus_1_gives_zeros_and_one_out_of_range_fails() {
    on_stand_in(&[""], |rig| {
        let stream = rig.npu(0).stream().unwrap();
        let compute = |ids: &[i32]| {
            let tokens = ids.len() / 2;
            let job = Job::new(&rig.npu(0), |c| {
                let (ids, input) = (c.tensor(Type::I32, &[2, tokens])?, c.tensor(Type::F32, &[32, 2, tokens])?);
                c.mul_mat_id(&c.tensor(Type::F16, &[32, 1, 4])?, &input, &ids)
            });
            job.leaves[0].write(ids).unwrap();
            let inputs: Vec<_> = ids.iter().flat_map(|&id| [if id < 0 { f32::NAN } else { 1.0 }; 32]).collect();
            job.leaves[1].write(&inputs).unwrap();
            // SAFETY: `stream` and `job` own the backend instance and the graph, and both outlive the call.
            let status = unsafe { (rig.core.api().ggml_backend_graph_compute)(stream.as_raw(), job.graph.as_raw()) };
            (status == 0).then(|| job.output.read::<f32>().unwrap())
        };
        let [one, three] = compute(&[1, 3]).unwrap()[..] else { panic!("two results") };
        assert!(one != 0.0 && three != 0.0);
        assert_eq!(compute(&[-1, 3]), Some(vec![0.0, three]));
        assert_close(&compute(&[3, -1, -1, 1]).unwrap(), &[three, 0.0, 0.0, one], 1e-10);
        assert_eq!(compute(&[0, 1, 2, 4]), None);
        assert!(rig.last_error().unwrap().contains("the id 4 is not one of the 4 experts"));
    });
}
