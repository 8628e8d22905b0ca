//! The child's side: it runs the proxy's commands on the real plugin, one after another.
//!
//! Any error ends the process with the cause as its last words, which the proxy reports as it does a crash.

mod buffers;
mod graph;
mod log;
mod plugin;
mod streams;
mod tensors;
mod transfers;

use crate::protocol::window::{self, HEARTBEAT, Window};
use crate::protocol::{self, Answer, Checked, Command, MAX_TENSORS, Record, Reply, require};
use buffers::Buffers;
use ggml_host_process::{Channel, SharedMemory, cpu_time};
use ggml_plugin_sdk::Core;
use ggml_plugin_sdk::abi::sys::{ggml_backend_device, ggml_backend_reg};
use plugin::Plugin;
use std::convert::Infallible;
use std::io::{Read, Write};
use std::sync::atomic::Ordering;
use std::time::Duration;
use streams::Streams;
use transfers::Transfers;

/// The first argument of the child's program. The plugin, its core and the indices of devices to leave out follow.
pub const ARGUMENT: &str = "--serve-bridge";

/// How long to spin for the next batch. An application takes less between two tokens.
const SPIN: Duration = Duration::from_millis(2);

/// The child's connection to the proxy.
pub struct Child {
    channel: Channel,
    window: &'static Window,
    /// The number of the current batch.
    batch: u32,
}

impl Child {
    /// Maps the window and starts the heartbeat. Call it before any of the plugin's code runs.
    pub fn connect(mut channel: Channel) -> Result<Self, String> {
        let memory = SharedMemory::receive(&mut channel, window::BYTES).map_err(|error| error.to_string())?;
        let window = &*Box::leak(Box::new(Window::new(memory)));
        let version = window.header().version.load(Ordering::Acquire);
        if version != protocol::VERSION {
            return Err(format!("the bridge speaks protocol {version}, and this ggml-host {}", protocol::VERSION));
        }
        std::thread::Builder::new().spawn(|| beat(window)).map_err(|error| error.to_string())?;
        Ok(Self { channel, window, batch: 0 })
    }

    /// Sends a core's log to the application from now on.
    pub fn forward_log(&self, core: &Core) {
        log::capture(core);
    }

    /// Serves the plugin's devices until the proxy hangs up or something fails.
    ///
    /// # Safety
    /// `reg` and `devices` belong to a plugin that was started in `core`, and live as long as the process.
    pub unsafe fn serve(
        mut self,
        core: &'static Core,
        reg: *mut ggml_backend_reg,
        devices: Vec<*mut ggml_backend_device>,
    ) -> Result<Infallible, String> {
        // SAFETY: the caller passes a started plugin of this core.
        let plugin = &*Box::leak(Box::new(unsafe { Plugin::new(core, reg, devices) }?));
        self.reply(Some(Answer::Ready(plugin.description.clone().into())))?;
        let spin = if plugin.description.is_worth_spinning() { SPIN } else { Duration::ZERO };
        let mut server = Server::new(plugin, self.window);
        loop {
            window::spin_while(&self.window.header().submitted, self.batch, spin);
            let answer = server.run_batch(&self.receive()?, &mut self)?;
            self.reply(answer)?;
            self.batch = self.batch.wrapping_add(1);
            self.window.header().completed.store(self.batch, Ordering::Release);
        }
    }

    fn receive(&mut self) -> Checked<Vec<u8>> {
        let mut len = [0; 4];
        self.channel.read_exact(&mut len).map_err(|error| format!("the channel was closed: {error}"))?;
        let len = u32::from_le_bytes(len) as usize;
        require(len <= window::COMMAND_BYTES, "a batch is too long")?;
        let mut bytes = vec![0; len];
        self.window.read_commands(self.batch, &mut bytes);
        Ok(bytes)
    }

    fn reply(&mut self, answer: Option<Answer>) -> Checked {
        let mut bytes = vec![0; 4];
        protocol::encode_into(&Reply { log: log::take(), answer }, &mut bytes);
        let len = (bytes.len() - 4) as u32;
        bytes[..4].copy_from_slice(&len.to_le_bytes());
        self.channel.write_all(&bytes).map_err(|error| format!("the channel was closed: {error}"))
    }
}

/// Shows the proxy that this process still runs, and whether it is working.
fn beat(window: &Window) {
    let mut used = cpu_time();
    loop {
        std::thread::sleep(HEARTBEAT);
        // This thread and a driver's idle threads use far less than this.
        let is_busy = cpu_time() > std::mem::replace(&mut used, cpu_time()) + HEARTBEAT / 50;
        window.header().beats.fetch_add(1, Ordering::Relaxed);
        window.header().busy_beats.fetch_add(is_busy.into(), Ordering::Relaxed);
    }
}

/// Everything that the proxy has created in the child.
struct Server {
    plugin: &'static Plugin,
    buffers: Buffers,
    streams: Streams,
    transfers: Transfers,
    /// The tensors of the graph that is being sent.
    tensors: Vec<Record>,
}

impl Server {
    fn new(plugin: &'static Plugin, window: &'static Window) -> Self {
        let (buffers, streams) = (Buffers::new(plugin), Streams::new(plugin, window));
        Self { plugin, buffers, streams, transfers: Transfers::new(plugin, window), tensors: Vec::new() }
    }

    fn run_batch(&mut self, bytes: &[u8], child: &mut Child) -> Checked<Option<Answer>> {
        let mut answer = None;
        for command in Command::decode_batch(bytes) {
            let command = command?;
            command.check(&self.plugin.description)?;
            // The reads that follow a graph are queued behind it, so that one wait covers both.
            if !matches!(command, Command::Read(_)) {
                self.streams.finish();
            }
            answer = self.run(command, child)?.or(answer);
        }
        self.streams.finish();
        Ok(answer)
    }

    fn run(&mut self, command: Command, child: &mut Child) -> Checked<Option<Answer>> {
        let Self { plugin, buffers, streams, transfers, tensors } = self;
        match command {
            Command::Memory { device } => return Ok(Some(plugin.memory(device))),
            Command::Ask { buffer_type, tensors } => {
                return Ok(Some(Answer::Support(plugin.ask(buffer_type, &buffers.build(&tensors)?))));
            }
            Command::Allocate { buffer, buffer_type, size } => {
                return Ok(Some(Answer::Succeeded(buffers.allocate(buffer, buffer_type, size, &mut child.channel)?)));
            }
            Command::Open { stream, device, params } => {
                return Ok(Some(Answer::Succeeded(streams.open(stream, device, params)?)));
            }
            Command::Compute { stream, graph } => {
                return Ok(Some(Answer::Status(streams.compute(stream, graph, buffers)?)));
            }
            Command::Optimize { stream, nodes } => {
                return Ok(Some(Answer::Order(streams.optimize(stream, std::mem::take(tensors), nodes, buffers)?)));
            }
            Command::Free { buffer } => buffers.free(buffer)?,
            Command::SetUsage { buffer, usage } => buffers.set_usage(buffer, usage)?,
            Command::Reset { buffer } => buffers.reset(buffer)?,
            Command::Clear { buffer, value } => buffers.clear(buffer, value)?,
            Command::Fill { span, value } => transfers.fill(&span, value, buffers)?,
            Command::Write(piece) => transfers.write(&piece, child.batch, buffers)?,
            Command::Read(piece) => transfers.read(&piece, child.batch, buffers, streams)?,
            Command::Copy { source, target } => transfers.copy(&source, &target, buffers)?,
            Command::Close { stream } => streams.close(stream)?,
            Command::SetThreads { stream, count } => streams.set_threads(stream, count)?,
            Command::Tensors(more) => {
                tensors.extend(more);
                require(tensors.len() <= MAX_TENSORS, "a graph has too many tensors")?;
            }
            Command::Define { stream, graph, nodes } => {
                streams.define(stream, graph, std::mem::take(tensors), nodes)?
            }
            Command::ForgetGraphs { stream } => streams.forget_graphs(stream)?,
        }
        Ok(None)
    }
}
