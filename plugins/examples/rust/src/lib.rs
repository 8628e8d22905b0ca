//! A complete small accelerator. Its "device memory" is a `Vec` that ggml cannot reach,
//! and it adds, multiplies and does matrix products in F32. The scheduler sends the rest elsewhere.

#![forbid(unsafe_code)]

use ggml_plugin_sdk::op::{BinaryOp, MulMat};
use ggml_plugin_sdk::{
    AnyBufferType, Backend, Buffer, BufferType, Core, Device, DeviceInfo, DeviceType, Error, Graph, Node, Op, Region,
    Result, Stream, Tensor, Type, View, ViewMut,
};
use std::sync::{Mutex, MutexGuard, PoisonError};

ggml_plugin_sdk::export_backend!(Example);

const DEVICE_NAME: &str = "ExampleRust0";

struct Example;

impl Backend for Example {
    type Device = ExampleDevice;
    const NAME: &'static str = "ExampleRust";

    fn new(_core: &'static Core) -> Result<Self> {
        Ok(Self)
    }

    fn devices(&self) -> Result<Vec<ExampleDevice>> {
        Ok(vec![ExampleDevice])
    }
}

struct ExampleDevice;

impl Device for ExampleDevice {
    type Stream = ExampleStream;

    fn info(&self) -> DeviceInfo {
        DeviceInfo::new(DEVICE_NAME, "An example accelerator in safe Rust", DeviceType::Accelerator)
    }

    fn buffer_type(&self) -> AnyBufferType {
        AnyBufferType::device(ExampleBufferType)
    }

    fn supports(&self, node: &Node<'_>) -> bool {
        kernel_for(node).is_some()
    }

    fn open_stream(&self, _params: Option<&str>) -> Result<ExampleStream> {
        Ok(ExampleStream)
    }
}

struct ExampleBufferType;

impl BufferType for ExampleBufferType {
    type Buffer = ExampleBuffer;

    fn name(&self) -> String {
        DEVICE_NAME.into()
    }

    fn allocate(&self, size: usize) -> Result<ExampleBuffer> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size).map_err(|_| Error::OutOfMemory(format!("{size} bytes")))?;
        bytes.resize(size, 0);
        Ok(ExampleBuffer(Mutex::new(bytes)))
    }
}

struct ExampleBuffer(Mutex<Vec<u8>>);

impl ExampleBuffer {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Buffer for ExampleBuffer {
    fn write(&self, region: Region<'_>, data: &[u8]) -> Result<()> {
        self.bytes()[region.range()].copy_from_slice(data);
        Ok(())
    }

    fn read(&self, region: Region<'_>, data: &mut [u8]) -> Result<()> {
        data.copy_from_slice(&self.bytes()[region.range()]);
        Ok(())
    }

    fn clear(&self, value: u8) -> Result<()> {
        self.bytes().fill(value);
        Ok(())
    }
}

struct ExampleStream;

impl Stream for ExampleStream {
    fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()> {
        for node in graph.nodes() {
            let (kernel, a, b) = kernel_for(&node).ok_or_else(|| Error::unsupported(&node))?;
            // The sources are copied out first, since ggml may have put the result on top of one.
            let (a, b) = (load(a)?, load(b)?);
            let (buffer, start) = node.output().locate::<ExampleBuffer>()?;
            kernel(&a, &b, &mut ViewMut::new(node.output().geometry(), &mut buffer.bytes()[start..])?);
        }
        Ok(())
    }
}

fn load(tensor: Tensor<'_>) -> Result<View<'static>> {
    let (buffer, start) = tensor.locate::<ExampleBuffer>()?;
    Ok(View::new(tensor.geometry(), &buffer.bytes()[start..])?.to_copy())
}

type Kernel = fn(&View<'_>, &View<'_>, &mut ViewMut<'_>);

/// Both `supports` and `compute` ask this, so they cannot disagree.
fn kernel_for<'g>(node: &Node<'g>) -> Option<(Kernel, Tensor<'g>, Tensor<'g>)> {
    let plain = node.tensors().all(|tensor| tensor.ty() == Type::F32 && tensor.has_contiguous_rows());
    match *node.op() {
        _ if !plain => None,
        Op::Binary { op: BinaryOp::Add, a, b } => Some((|a, b, out| combine(a, b, out, |a, b| a + b), a, b)),
        Op::Binary { op: BinaryOp::Mul, a, b } => Some((|a, b, out| combine(a, b, out, |a, b| a * b), a, b)),
        Op::MulMat(MulMat { weights, input, .. }) => Some((multiply, weights, input)),
        _ => None,
    }
}

fn combine(a: &View<'_>, b: &View<'_>, out: &mut ViewMut<'_>, function: fn(f32, f32) -> f32) {
    for row in a.rows() {
        // `b` repeats along every dimension in which it is shorter.
        let operands = a.row::<f32>(row).iter().zip(b.row::<f32>(b.wrap(row)).iter().cycle());
        for (result, (&a, &b)) in out.row_mut::<f32>(row).iter_mut().zip(operands) {
            *result = function(a, b);
        }
    }
}

fn multiply(weights: &View<'_>, input: &View<'_>, out: &mut ViewMut<'_>) {
    // Neighbouring planes of the input share one matrix of weights.
    let shared = |dim: usize| input.shape()[dim] / weights.shape()[dim];
    for row @ [_, plane, volume] in input.rows() {
        for (index, result) in out.row_mut::<f32>(row).iter_mut().enumerate() {
            let weights = weights.row::<f32>([index, plane / shared(2), volume / shared(3)]);
            *result = weights.iter().zip(input.row::<f32>(row)).map(|(weight, value)| weight * value).sum();
        }
    }
}
