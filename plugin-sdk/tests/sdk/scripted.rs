//! A test backend with every optional slot, which records each callback and panics in the one that the test selects.

use ggml_plugin_sdk::op::BinaryOp;
use ggml_plugin_sdk::*;
use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub struct Script {
    /// Leave every optional slot out.
    pub bare: bool,
    pub panic_in: Mutex<&'static str>,
    pub calls: Mutex<Vec<String>>,
}

#[derive(Clone, Default)]
pub struct Scripted(pub Arc<Script>);

impl Scripted {
    fn enter(&self, callback: &str) {
        self.0.calls.lock().unwrap().push(callback.into());
        let chosen = *self.0.panic_in.lock().unwrap();
        assert!(chosen != callback, "scripted fault");
    }

    pub fn panic_in(&self, callback: &'static str) {
        *self.0.panic_in.lock().unwrap() = callback;
    }

    pub fn count(&self, callback: &str) -> usize {
        self.0.calls.lock().unwrap().iter().filter(|call| *call == callback).count()
    }
}

/// Records a callback when it is dropped, for the slots that free an object.
pub struct OnDrop(Scripted, &'static str);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.enter(self.1);
    }
}

extern "C" fn answer() -> i32 {
    42
}

impl Backend for Scripted {
    type Device = Self;
    const NAME: &'static str = "Scripted";

    fn new(_: &'static Core) -> Result<Self> {
        Ok(Self::default())
    }

    fn devices(&self) -> Result<Vec<Self>> {
        Ok(vec![self.clone()])
    }

    fn features(&self) -> Vec<(String, String)> {
        if self.0.bare { Vec::new() } else { vec![("SCRIPTED".into(), "1".into())] }
    }

    fn proc_address(&self, name: &CStr) -> Option<ProcAddress> {
        self.enter("get_proc_address");
        // SAFETY: only these tests know the name, and they call it with this signature.
        (name == c"answer").then(|| unsafe { ProcAddress::new(answer as *const _) })
    }

    fn diagnose(&self, diagnostics: &mut Diagnostics) {
        diagnostics.counters.push(("graphs".into(), self.count("graph_compute") as u64));
    }
}

impl Device for Scripted {
    type Stream = Queue;

    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("Scripted0", "nul\0inside", DeviceType::Gpu);
        (info.second_name, info.id) = (Some("Scripted0-second".into()), Some("0000:01:00.0".into()));
        info
    }

    fn memory(&self) -> Memory {
        self.enter("get_memory");
        Memory { free: 3, total: 5 }
    }

    fn buffer_type(&self) -> AnyBufferType {
        AnyBufferType::device(self.clone())
    }

    fn can_access(&self, _: BufferTypeRef) -> bool {
        self.enter("supports_buft");
        false
    }

    fn supports(&self, node: &Node<'_>) -> bool {
        self.enter("supports_op");
        matches!(node.op(), Op::Binary { op: BinaryOp::Add, .. })
    }

    fn open_stream(&self, _: Option<&str>) -> Result<Queue> {
        self.enter("init_backend");
        Ok(Queue { owner: OnDrop(self.clone(), "free"), reads: Vec::new() })
    }

    fn declare(&self, slots: &mut Slots<Self>) {
        if !self.0.bare {
            slots.async_transfers().async_copies().events().plans().optimize().offload().threads().abort_callback();
            slots.import_host_memory().host_buffer_type(AnyBufferType::host(Pinned));
            slots.extra_buffer_type(AnyBufferType::device(self.clone()));
        }
    }
}

impl Offload for Scripted {
    fn wants(&self, _: &Node<'_>) -> bool {
        self.enter("offload_op");
        true
    }
}

impl Events for Scripted {
    type Event = OnDrop;

    fn new_event(&self) -> Result<OnDrop> {
        self.enter("event_new");
        Ok(OnDrop(self.clone(), "event_free"))
    }

    fn record(&self, _: &mut Queue, _: &OnDrop) -> Result<()> {
        self.enter("event_record");
        Ok(())
    }

    fn wait_in_stream(&self, _: &mut Queue, _: &OnDrop) -> Result<()> {
        self.enter("event_wait");
        Ok(())
    }

    /// Deliberately leaves queued reads incomplete, to test how the SDK handles that.
    fn wait(&self, _: &OnDrop) -> Result<()> {
        self.enter("event_synchronize");
        Ok(())
    }
}

impl ImportHostMemory for Scripted {
    type Buffer = Bytes;

    fn import(&self, memory: NonNull<[u8]>, _: usize) -> Result<Bytes> {
        self.enter("buffer_from_host_ptr");
        Ok(Bytes(OnDrop(self.clone(), "free_buffer"), Mutex::new(unsafe { memory.as_ref() }.to_vec())))
    }
}

impl BufferType for Scripted {
    type Buffer = Bytes;

    fn name(&self) -> String {
        "Scripted0".into()
    }

    fn allocate(&self, size: usize) -> Result<Bytes> {
        self.enter("alloc_buffer");
        Ok(Bytes(OnDrop(self.clone(), "free_buffer"), Mutex::new(vec![0; size])))
    }

    fn declare(&self, slots: &mut BufferSlots<Self>) {
        if !self.0.bare {
            slots.max_size(1 << 20).alloc_size().init_tensor().copy_tensor().serves(c"MUL_MAT", &[Type::Q4_0]);
        }
    }
}

impl AllocSize for Scripted {
    fn alloc_size(&self, tensor: Tensor<'_>) -> usize {
        self.enter("get_alloc_size");
        tensor.byte_len()
    }
}

pub struct Bytes(OnDrop, Mutex<Vec<u8>>);

impl Buffer for Bytes {
    fn write(&self, region: Region<'_>, data: &[u8]) -> Result<()> {
        self.0.0.enter("set_tensor");
        self.1.lock().unwrap()[region.range()].copy_from_slice(data);
        Ok(())
    }

    fn read(&self, region: Region<'_>, data: &mut [u8]) -> Result<()> {
        self.0.0.enter("get_tensor");
        data.copy_from_slice(&self.1.lock().unwrap()[region.range()]);
        Ok(())
    }

    fn fill(&self, region: Region<'_>, value: u8) -> Result<()> {
        self.0.0.enter("memset_tensor");
        self.1.lock().unwrap()[region.range()].fill(value);
        Ok(())
    }

    fn clear(&self, value: u8) -> Result<()> {
        self.0.0.enter("clear");
        self.1.lock().unwrap().fill(value);
        Ok(())
    }
}

impl InitTensor for Bytes {
    fn init_tensor(&self, _: Tensor<'_>, _: usize) -> Result<()> {
        self.0.0.enter("init_tensor");
        Ok(())
    }

    fn reset(&self) -> Result<()> {
        self.0.0.enter("reset");
        Ok(())
    }
}

impl CopyTensor for Bytes {
    fn copy_tensor(&self, source: Tensor<'_>, target: Region<'_>) -> Result<bool> {
        self.0.0.enter("cpy_tensor");
        let bytes = download(source)?;
        self.1.lock().unwrap()[target.range()].copy_from_slice(&bytes);
        Ok(true)
    }
}

fn download(tensor: Tensor<'_>) -> Result<Vec<u8>> {
    let (buffer, start) = tensor.locate::<Bytes>()?;
    Ok(buffer.1.lock().unwrap()[start..][..tensor.byte_len()].to_vec())
}

fn upload(tensor: Tensor<'_>, offset: usize, bytes: &[u8]) -> Result<()> {
    let (buffer, start) = tensor.locate::<Bytes>()?;
    buffer.1.lock().unwrap()[start + offset..][..bytes.len()].copy_from_slice(bytes);
    Ok(())
}

struct Pinned;

#[repr(align(64))]
struct Page(UnsafeCell<[u8; 4096]>);

struct PinnedPage(Box<Page>);

unsafe impl Sync for PinnedPage {}

unsafe impl HostMemory for PinnedPage {
    fn memory(&self) -> NonNull<[u8]> {
        NonNull::new(self.0.0.get()).unwrap()
    }
}

impl HostBufferType for Pinned {
    type Memory = PinnedPage;

    fn name(&self) -> String {
        "Scripted_Host".into()
    }

    /// Returns one page whatever the size, to test that the SDK notices an allocation that is too small.
    fn allocate(&self, _: usize) -> Result<PinnedPage> {
        Ok(PinnedPage(Box::new(Page(UnsafeCell::new([0; 4096])))))
    }
}

pub struct Queue {
    owner: OnDrop,
    reads: Vec<(PendingRead, Vec<u8>)>,
}

impl Queue {
    fn enter(&self, callback: &str) -> Result<()> {
        self.owner.0.enter(callback);
        Ok(())
    }
}

fn add_all(graph: &Graph<'_>) -> Result<()> {
    for node in graph.nodes() {
        graph.check_abort()?;
        let Op::Binary { op: BinaryOp::Add, a, b } = *node.op() else { return Err(Error::unsupported(&node)) };
        let [a, b] = [download(a)?, download(b)?].map(|bytes| bytemuck::pod_collect_to_vec::<u8, f32>(&bytes));
        let sums: Vec<f32> = a.iter().zip(b).map(|(a, b)| a + b).collect();
        upload(*node.output(), 0, bytemuck::cast_slice(&sums))?;
    }
    Ok(())
}

impl Stream for Queue {
    fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()> {
        self.enter("graph_compute").and_then(|()| add_all(graph))
    }
}

impl Synchronize for Queue {
    fn synchronize(&mut self) -> Result<()> {
        self.enter("synchronize")?;
        self.reads.drain(..).for_each(|(target, bytes)| target.complete(&bytes));
        Ok(())
    }
}

impl AsyncTransfers for Queue {
    fn write_async(&mut self, region: Region<'_>, data: &[u8]) -> Result<()> {
        self.enter("set_tensor_async").and_then(|()| upload(region.tensor, region.offset, data))
    }

    fn read_async(&mut self, region: Region<'_>, target: PendingRead) -> Result<()> {
        self.enter("get_tensor_async")?;
        self.reads.push((target, download(region.tensor)?[region.offset..][..region.len].to_vec()));
        Ok(())
    }
}

impl AsyncCopy for Queue {
    fn copy_async(&mut self, _: Option<&mut Self>, source: Tensor<'_>, target: Tensor<'_>) -> Result<bool> {
        self.enter("cpy_tensor_async")?;
        upload(target, 0, &download(source)?).map(|()| true)
    }
}

impl Plans for Queue {
    type Plan = OnDrop;

    fn plan(&mut self, _: &Graph<'_>) -> Result<OnDrop> {
        self.enter("graph_plan_create").map(|()| OnDrop(self.owner.0.clone(), "graph_plan_free"))
    }

    fn run_plan(&mut self, _: &mut OnDrop, graph: &mut Graph<'_>) -> Result<()> {
        self.enter("graph_plan_compute").and_then(|()| add_all(graph))
    }
}

impl Optimize for Queue {
    /// Reverses the nodes, and records whether the SDK allowed that.
    fn optimize(&mut self, editor: &mut GraphEditor<'_>) -> Result<()> {
        self.enter("graph_optimize")?;
        let mut order: Vec<_> = editor.graph().tensors().collect();
        order.reverse();
        self.enter(if editor.reorder(&order).is_ok() { "reordered" } else { "order refused" })
    }
}

impl Threaded for Queue {
    fn set_thread_count(&mut self, count: usize) -> Result<()> {
        self.enter("set_n_threads").and_then(|()| self.enter(&format!("{count} threads")))
    }

    fn set_thread_pool(&mut self, settings: Option<&ThreadPoolSettings>) -> Result<()> {
        self.enter("set_threadpool")
            .and_then(|()| self.enter(&format!("pool on {:?}", settings.map(|settings| &settings.cpus))))
    }
}
