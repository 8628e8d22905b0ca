//! The two steps of an aclnn operator.
//!
//! Step 1 (`aclnnXGetWorkspaceSize`) validates the arguments and stores a plan in an executor. Step 2 (`aclnnX`)
//! validates the memory of the operands and the workspace, and enqueues the kernel.

use super::{Tensor, Type, View};
use crate::error::{Result, Rule, code};
use crate::gate::Out;
use crate::runtime::{Access, JUNK, Task, overlap};
use crate::settings::Chip;
use crate::state::{Handle, State};
use std::ops::Range;
use std::sync::Arc;

/// The padding that ACL requires after each tensor or workspace that is suballocated from a larger block.
const SPARE_BYTES: usize = 32;

type Kernel = dyn Fn(&[View], &[View]) -> Result + Send + Sync;

/// A validated operator call: its operands, its CPU kernel and the workspace size that it asks for.
#[derive(Clone)]
pub struct Plan {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    kernel: Arc<Kernel>,
    workspace: usize,
}

impl Plan {
    /// `kernel` is later called with views of `inputs` and of `outputs`, in the order given here.
    pub fn new(
        inputs: Vec<Tensor>,
        outputs: Vec<Tensor>,
        kernel: impl Fn(&[View], &[View]) -> Result + Send + Sync + 'static,
    ) -> Self {
        // The kernels need no workspace. Asking for an odd size that varies exposes bugs in the caller's memory pool.
        let workspace = 1000 + 4 * outputs[0].count().min(1 << 18);
        Self { inputs, outputs, kernel: Arc::new(kernel), workspace }
    }

    pub fn without_workspace_if_contiguous(mut self) -> Self {
        if self.inputs.iter().chain(&self.outputs).all(|tensor| tensor.is_contiguous()) {
            self.workspace = 0;
        }
        self
    }
}

#[derive(Clone)]
pub struct Executor {
    operation: &'static str,
    device: usize,
    plan: Plan,
    descriptors: Vec<Handle>,
    repeatable: bool,
}

/// Resolves the handles passed to step 1. It keeps the handles, so that step 2 can check that none
/// was destroyed in between.
pub struct Arguments<'a> {
    state: &'a mut State,
    descriptors: Vec<Handle>,
}

impl Arguments<'_> {
    pub fn is_310p(&self) -> bool {
        self.state.settings.chip == Chip::Ascend310P
    }

    fn note(&mut self, handle: Handle) -> Result {
        require!(handle != 0, Handle(code::NN_NULL), "a required argument is null");
        self.descriptors.push(handle);
        Ok(())
    }

    /// Resolves a tensor of any type, including INT4.
    pub fn maybe_packed(&mut self, handle: Handle) -> Result<Tensor> {
        self.note(handle)?;
        let tensor = self.state.tensors.get(handle)?.clone();
        require!(tensor.rank() <= 8, Operation, "a tensor has rank {}, above 8", tensor.rank());
        require!(!self.is_310p() || tensor.kind != Type::Bf16, Operation, "a 310P has no bf16");
        Ok(tensor)
    }

    pub fn tensor(&mut self, handle: Handle) -> Result<Tensor> {
        let tensor = self.maybe_packed(handle)?;
        require!(tensor.kind != Type::I4, Operation, "only a quantized weight can be INT4");
        Ok(tensor)
    }

    pub fn float(&mut self, handle: Handle) -> Result<Tensor> {
        let tensor = self.tensor(handle)?;
        require!(tensor.kind.is_float(), Operation, "{:?} where f32, f16 or bf16 is needed", tensor.kind);
        Ok(tensor)
    }

    pub fn scalar(&mut self, handle: Handle) -> Result<f64> {
        self.note(handle)?;
        Ok(self.state.scalars.get(handle)?.0)
    }

    pub fn integers(&mut self, handle: Handle) -> Result<Vec<i64>> {
        self.note(handle)?;
        Ok(self.state.int_arrays.get(handle)?.0.clone())
    }

    /// Resolves a tensor list to the handles of its tensors.
    pub fn list(&mut self, handle: Handle) -> Result<Vec<Handle>> {
        self.note(handle)?;
        Ok(self.state.tensor_lists.get(handle)?.0.clone())
    }
}

impl State {
    /// Step 1: builds the plan, and returns its workspace size and a new executor through the output parameters.
    pub fn prepare(
        &mut self,
        operation: &'static str,
        workspace: Out<u64>,
        executor: Out<Handle>,
        plan: impl FnOnce(&mut Arguments) -> Result<Plan>,
    ) -> Result {
        let device = self.current_device()?;
        let null = || Rule::Argument.broken("an output pointer is null").with_code(code::NN_NULL);
        let (workspace, executor) = workspace.zip(executor).ok_or_else(null)?;
        let mut arguments = Arguments { state: self, descriptors: Vec::new() };
        let plan = plan(&mut arguments)?;
        let descriptors = arguments.descriptors;
        workspace.write(plan.workspace as u64);
        executor.write(self.executors.add(Executor { operation, device, plan, descriptors, repeatable: false }));
        Ok(())
    }

    pub fn take_executor(&mut self, operation: &str, handle: Handle) -> Result<Executor> {
        require!(handle != 0, Handle(code::NN_NULL), "the executor is null");
        let used = |_| Rule::ExecutorReuse.broken("the executor has been used or destroyed");
        let executor = self.executors.get(handle).map_err(used)?;
        require!(executor.operation == operation, Handle, "the executor is for {}", executor.operation);
        if executor.repeatable { Ok(executor.clone()) } else { self.executors.remove(handle) }
    }

    /// Step 2: checks the operands' memory and the workspace, and enqueues the kernel on `stream`.
    pub fn launch(&mut self, executor: Executor, workspace: usize, size: u64, stream: Handle) -> Result {
        let Executor { operation, device, plan, descriptors, .. } = executor;
        let stream = self.own_stream(stream)?;
        self.require_current(device, "the executor")?;
        let live = |handle| {
            self.tensors.0.contains_key(handle)
                || self.scalars.0.contains_key(handle)
                || self.int_arrays.0.contains_key(handle)
                || self.tensor_lists.0.contains_key(handle)
        };
        require!(descriptors.iter().all(live), Handle, "a descriptor was destroyed before the second step");

        let mut accesses = Vec::new();
        let mut views = |tensors: &[Tensor], writes| -> Result<Vec<View>> {
            tensors.iter().map(|tensor| self.bind(tensor, writes, &mut accesses)).collect()
        };
        let (inputs, outputs) = (views(&plan.inputs, false)?, views(&plan.outputs, true)?);
        require!(size >= plan.workspace as u64, Workspace, "{size} bytes given, {} needed", plan.workspace);
        let scratch = self.bind_workspace(workspace, plan.workspace, &mut accesses)?;
        let run = Box::new(move || {
            if !scratch.is_empty() {
                // SAFETY: `bind_workspace` checked that this range is within a live allocation, and `require_unused`
                // refuses to free it while the task is queued or captured.
                unsafe { std::ptr::write_bytes(scratch.start as *mut u8, JUNK, scratch.len()) };
            }
            if outputs[0].count() == 0 { Ok(()) } else { (plan.kernel)(&inputs, &outputs) }
        });
        self.submit(stream, Task { name: operation, is_kernel: true, accesses, run })
    }

    /// Checks that a range is in the current device's memory, and is padded if it is a suballocation. Returns the host
    /// address that backs it, and its size including any padding.
    fn check_device_range(&mut self, what: &str, address: usize, size: usize) -> Result<(usize, usize)> {
        let place = self.memory.locate(address, size)?;
        let owner = place.device.ok_or_else(|| Rule::Bounds.broken(format!("{what} is in host memory")))?;
        self.require_current(owner, what)?;
        let padded = size.next_multiple_of(32) + SPARE_BYTES;
        if self.memory.locate(address, padded).is_ok() {
            return Ok((place.host_address, padded));
        }
        require!(
            place.starts_allocation,
            Padding,
            "{what} of {size} bytes at {address:#x} has no spare bytes in its block"
        );
        Ok((place.host_address, size))
    }

    /// Checks a tensor's memory, adds its range to `accesses` for race detection, and returns the kernel's view.
    fn bind(&mut self, tensor: &Tensor, writes: bool, accesses: &mut Vec<Access>) -> Result<View> {
        let size = tensor.end().saturating_mul(tensor.kind.bits()).div_ceil(8);
        let mut host_address = 0;
        if size > 0 {
            (host_address, _) = self.check_device_range("a tensor", tensor.data, size)?;
            let first = tensor.offset * tensor.kind.bits() / 8;
            accesses.push(Access { range: tensor.data + first..tensor.data + size, writes });
        }
        // SAFETY: `aclCreateTensor` checked the alignment, and `check_device_range` the bounds. `require_unused`
        // refuses to free the memory while the task is queued or captured, and tasks run one at a time under the state
        // lock.
        Ok(unsafe { View::new(tensor.layout.clone(), host_address) })
    }

    /// Checks the workspace, and returns the range of host addresses that the task fills with junk.
    fn bind_workspace(&mut self, address: usize, size: usize, accesses: &mut Vec<Access>) -> Result<Range<usize>> {
        if size == 0 {
            return Ok(0..0);
        }
        require!(address != 0, Workspace(code::NN_NULL), "the workspace is null");
        require!(address.is_multiple_of(64), Alignment, "the workspace at {address:#x} is not aligned to 64 bytes");
        let (host_address, padded) = self.check_device_range("the workspace", address, size)?;
        let is_clear = |size| !accesses.iter().any(|access| overlap(&access.range, &(address..address + size)));
        require!(is_clear(size), Workspace, "the workspace overlaps an operand");
        require!(is_clear(padded), Padding, "an operand lies in the workspace's spare bytes");
        accesses.push(Access { range: address..address + padded, writes: true });
        Ok(host_address..host_address + padded)
    }
}

export! { "base":
    fn aclSetAclOpExecutorRepeatable(executor: Handle) = attempt(|state| {
        state.executors.get(executor)?.repeatable = true;
        Ok(())
    });

    fn aclDestroyAclOpExecutor(executor: Handle) = always(|state| state.executors.remove(executor).map(drop));
}
