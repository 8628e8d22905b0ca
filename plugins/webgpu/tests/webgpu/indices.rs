//! Tests that an out-of-range row or expert index causes an error and no write outside the result.

use crate::rig::{Rig, with_plugin};
use ggml_device_testkit::{Job, assert_close, bytes_of, stream_on};
use ggml_host::{Context, Device, Result, Rope, RopeMode, Stream, Tensor, Type};
use ggml_plugin_sdk::abi::sys::{GGML_STATUS_SUCCESS, ggml_status};

const WIDTH: usize = 64;
/// The number of rows or experts that an index can select.
const CHOICES: usize = 4;
const ROTATED: &str = "SET_ROWS after a Hadamard transform";
const MIXTURE: &str = "MUL_MAT_ID with its weighted sum";

fn floats(c: &Context, shape: &[usize]) -> Result<Tensor> {
    c.tensor(Type::F32, shape)
}

/// SET_ROWS into a view in the middle of a larger tensor, so that an out-of-bounds write would be detected.
fn store(c: &Context, ty: Type, rows: &Tensor) -> Result<Tensor> {
    let whole = c.tensor(ty, &[WIDTH, 3 * CHOICES])?;
    let row = whole.strides()[1];
    let cache = c.view(&whole, &[WIDTH, CHOICES], &[row], row * CHOICES)?;
    c.set_rows(&cache, rows, &c.tensor(Type::I64, &[1])?)
}

fn experts(c: &Context, tokens: usize) -> Result<Tensor> {
    let (weights, x) = (c.tensor(Type::Q8_0, &[WIDTH, 8, CHOICES])?, floats(c, &[WIDTH, 1, tokens])?);
    c.mul_mat_id(&weights, &x, &c.tensor(Type::I32, &[1, tokens])?)
}

/// The weighted sum of one token's two experts, which is fused into their matvec.
fn mixture(c: &Context) -> Result<Tensor> {
    let (weights, x) = (c.tensor(Type::Q8_0, &[WIDTH, 8, CHOICES])?, floats(c, &[WIDTH, 2])?);
    let results = c.mul_mat_id(&weights, &x, &c.tensor(Type::I32, &[2])?)?;
    let weighted = c.mul(&results, &floats(c, &[1, 2])?)?;
    let [_, expert, token, _] = weighted.strides();
    c.add(&c.view(&weighted, &[8, 1], &[token], 0)?, &c.view(&weighted, &[8, 1], &[token], expert)?)
}

fn expert_biases(c: &Context) -> Result<Tensor> {
    c.add_id(&floats(c, &[WIDTH, 1, 2])?, &floats(c, &[WIDTH, CHOICES])?, &c.tensor(Type::I32, &[1, 2])?)
}

fn build(c: &Context, case: &str) -> Result<Tensor> {
    match case {
        "GET_ROWS" => c.get_rows(&floats(c, &[WIDTH, CHOICES])?, &c.tensor(Type::I32, &[2])?),
        "SET_ROWS" => store(c, Type::F16, &floats(c, &[WIDTH])?),
        "SET_ROWS after a matmul" => store(c, Type::F16, &c.mul_mat(&floats(c, &[8, WIDTH])?, &floats(c, &[8])?)?),
        "SET_ROWS after RoPE" => {
            let settings = Rope::new(RopeMode::Normal, WIDTH);
            store(c, Type::F16, &c.rope(&floats(c, &[WIDTH])?, &c.tensor(Type::I32, &[1])?, settings)?)
        }
        ROTATED => store(c, Type::Q8_0, &c.mul_mat_hadamard(&floats(c, &[WIDTH; 2])?, &floats(c, &[WIDTH])?)?),
        "MUL_MAT_ID" => experts(c, 2),
        "MUL_MAT_ID in tiles" => experts(c, 12),
        MIXTURE => mixture(c),
        _ => expert_biases(c),
    }
}

fn job_for(device: &Device, case: &str) -> Job {
    let build = |c: &Context| build(c, case);
    if [MIXTURE, ROTATED].contains(&case) { Job::with_reused_memory(device, build) } else { Job::new(device, build) }
}

/// Sets the job's first index to `index` and all others to 0.
fn set_index(job: &Job, index: i64) {
    let indices = job.leaves.iter().rfind(|leaf| matches!(leaf.ty(), Type::I32 | Type::I64)).unwrap();
    let size = indices.bytes() / indices.elements();
    indices.fill_bytes(0, indices.bytes(), 0).unwrap();
    indices.write_bytes(0, &index.to_le_bytes()[..size]).unwrap();
}

/// Computes and synchronizes through ggml's C API, because the host's safe API would reject the bad index first.
fn compute(rig: &Rig, stream: &Stream, job: &Job) -> ggml_status {
    // SAFETY: the stream and the graph are alive, and the graph is allocated on the stream's device. A bad index cannot
    // corrupt memory, because this backend bounds-checks indices itself.
    unsafe { (rig.core.api().ggml_backend_graph_compute)(stream.as_raw(), job.graph.as_raw()) }
}

#[test]
fn a_bad_index_is_reported_by_the_next_synchronize() {
    const CASES: [(&str, i64); 10] = [
        ("GET_ROWS", 4),
        ("SET_ROWS", 4),
        ("SET_ROWS", 1 << 32),
        ("SET_ROWS after a matmul", -1),
        ("SET_ROWS after RoPE", 5),
        (ROTATED, 4),
        ("MUL_MAT_ID", 4),
        ("MUL_MAT_ID in tiles", -2),
        (MIXTURE, 4),
        ("ADD_ID", i32::MAX as i64),
    ];
    ggml_testkit::in_child(&CASES.map(|(case, _)| case), |number| {
        let (rig, (case, index)) = (&Rig::load(""), CASES[number]);
        let (job, stream) = (job_for(&rig.gpu(), case), stream_on(&rig.gpu()));
        set_index(&job, 3);
        job.run(&stream);
        assert_eq!(rig.last_error(), None);

        set_index(&job, index);
        let leaves = || job.leaves.iter().map(bytes_of).collect::<Vec<_>>();
        let before = leaves();
        compute(rig, &stream, &job);
        let (error, operation) = (rig.last_error().expect("an error"), case.split(' ').next().unwrap());
        assert!(error.contains(operation) && error.contains(&format!(" {index}, but there are 4")), "{error}");
        assert!(leaves() == before, "a source or the cache has changed");
        // ggml's synchronize returns no status, so the next graph compute reports the failure.
        set_index(&job, 0);
        assert_ne!(compute(rig, &stream, &job), GGML_STATUS_SUCCESS);
    });
}

#[test]
fn the_id_minus_one_chooses_no_expert() {
    with_plugin(&[""], |rig| {
        for case in ["MUL_MAT_ID", "MUL_MAT_ID in tiles", MIXTURE, "ADD_ID"] {
            let [actual, expected] = [&rig.gpu(), &rig.cpu].map(|device| {
                let job = job_for(device, case);
                set_index(&job, -1);
                job.run(&stream_on(device))
            });
            assert_close(&actual, &expected, 5e-4);
        }
        assert_eq!(rig.last_error(), None);
    });
}
