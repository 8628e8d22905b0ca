//! Computing a graph from seeded inputs, and comparing results.

use ggml_host::{Context, Device, Graph, Result, Stream, Tensor, Type};

/// A graph allocated on a device, with its leaves filled: integer leaves count down to 0, and all others hold seeded
/// noise.
#[allow(missing_docs)]
pub struct Job {
    pub graph: Graph,
    pub leaves: Vec<Tensor>,
    pub output: Tensor,
}

impl Job {
    /// Builds and allocates the graph whose output `build` returns. Panics on failure.
    #[track_caller]
    pub fn new(device: &Device, build: impl Fn(&Context) -> Result<Tensor>) -> Self {
        Self::try_new(device, build).unwrap()
    }

    /// Like [`new`](Self::new), but returns the error, for tests in which the device may fail.
    pub fn try_new(device: &Device, build: impl Fn(&Context) -> Result<Tensor>) -> Result<Self> {
        let context = Context::new(device.core());
        let output = build(&context)?;
        context.allocate(&device.buffer_type()?)?;
        let leaves = leaves_of(&context);
        fill(&leaves)?;
        Ok(Self { graph: Graph::new(&[&output])?, leaves, output })
    }

    /// Like [`new`](Self::new), but adds a last node that overwrites every intermediate result, as a model's next layer
    /// would. Backends only fuse away results that are later overwritten.
    #[track_caller]
    pub fn with_reused_memory(device: &Device, build: impl Fn(&Context) -> Result<Tensor>) -> Self {
        let make = || -> Result<Self> {
            let (context, buffer_type) = (Context::new(device.core()), device.buffer_type()?);
            let output = build(&context)?;
            let mut results = context.tensors();
            results.retain(|tensor| tensor.is_computed() && !is_view(tensor) && tensor.as_raw() != output.as_raw());
            let step = results.iter().map(Tensor::bytes).fold(1, usize::max).next_multiple_of(buffer_type.alignment());
            let buffer = buffer_type.allocate(step * results.len())?;
            results.iter().enumerate().try_for_each(|(index, result)| result.place(&buffer, index * step))?;
            let last = context.scale(&context.tensor(Type::F32, &[buffer.size() / size_of::<f32>()])?, 2.0, 0.0)?;
            last.place(&buffer, 0)?;
            context.allocate(&buffer_type)?;
            let leaves = leaves_of(&context);
            fill(&leaves)?;
            Ok(Self { graph: Graph::new(&[&output, &last])?, leaves, output })
        };
        make().unwrap()
    }

    /// Computes the graph and returns its output. Panics on failure.
    #[track_caller]
    pub fn run(&self, stream: &Stream) -> Vec<f32> {
        self.try_run(stream).unwrap()
    }

    /// Like [`run`](Self::run), but returns the error, for tests in which the device may fail.
    pub fn try_run(&self, stream: &Stream) -> Result<Vec<f32>> {
        stream.compute(&self.graph)?;
        self.output.read_f32()
    }
}

/// Whether the tensor is a view of another tensor's memory, as the result of an in-place node is.
pub(crate) fn is_view(tensor: &Tensor) -> bool {
    // SAFETY: the `tensor` handle keeps the `ggml_tensor` alive while its field is read.
    unsafe { !(*tensor.as_raw()).view_src.is_null() }
}

pub(crate) fn leaves_of(context: &Context) -> Vec<Tensor> {
    context.tensors().into_iter().filter(|tensor| tensor.op_name() == "NONE").collect()
}

pub(crate) fn fill(leaves: &[Tensor]) -> Result<()> {
    leaves.iter().enumerate().try_for_each(|(seed, leaf)| match leaf.ty() {
        Type::I32 => leaf.write(&(0..leaf.elements() as i32).rev().collect::<Vec<_>>()),
        Type::I64 => leaf.write(&(0..leaf.elements() as i64).rev().collect::<Vec<_>>()),
        _ => leaf.write_f32(&noise(leaf.elements(), seed)),
    })
}

/// Opens a stream on the device, set to one thread.
#[track_caller]
pub fn stream_on(device: &Device) -> Stream {
    let stream = device.stream().unwrap();
    stream.set_threads(1).unwrap();
    stream
}

/// Pseudo-random values from -1 to 1, determined by `seed`.
pub fn noise(len: usize, seed: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..len).map(|_| 2.0 * random.f32() - 1.0).collect()
}

/// Asserts that the normalized mean squared error (NMSE), the measure that `test-backend-ops` uses, is within
/// `tolerance`.
#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    let error: f64 = actual.iter().zip(expected).map(|(&a, &b)| f64::from(a - b).powi(2)).sum();
    let energy: f64 = expected.iter().map(|&value| f64::from(value).powi(2)).sum();
    assert!(energy > 0.0 && error <= tolerance * energy, "the error is {:e} of the signal", error / energy);
}

/// Runs the graph from `build` on the device under test and on a reference device, in that order, with the same inputs,
/// and compares the results.
#[track_caller]
pub fn assert_same_on(devices: [&Device; 2], tolerance: f64, build: impl Fn(&Context) -> Result<Tensor>) {
    let [actual, expected] = devices.map(|device| Job::new(device, &build).run(&stream_on(device)));
    assert_close(&actual, &expected, tolerance);
}
