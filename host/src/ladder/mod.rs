//! [`Ladder`], which picks a device and initializes its backend in one call, and helpers for running graphs on it.

mod advice;
mod attempts;
mod fallback;
mod names;

pub use fallback::{FallbackReason, FallbackReport, FellBack};

use crate::error::require;
use crate::loader::EnvDefaults;
use crate::{Device, Error, Host, LoadOptions, Result, Stream};
use ggml_plugin_abi::sys::GGML_MAX_N_THREADS;

/// Initializes a backend on the first device that works: the user's choice, the application's choice, the best
/// accelerator, then the CPU.
///
/// ```no_run
/// let ready = ggml_host::Ladder::new().threads(8).start()?;
/// eprintln!("{}", ready.summary);
/// let memory = ready.stream.device().buffer_type()?;
/// # Ok::<(), ggml_host::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Ladder {
    threads: usize,
    device: Option<String>,
    is_required: bool,
    variable: Option<String>,
    has_fallback: bool,
    deny: Vec<String>,
    env_defaults: EnvDefaults,
}

/// The backend that a [`Ladder`] initialized.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ready {
    /// The stream to run graphs on. Allocate tensors from the buffer type of its [device](Stream::device).
    pub stream: Stream,
    /// The chosen device. With a CPU fallback, the stream's own device is a different one that combines this device and
    /// the CPU.
    pub device: Device,
    /// A human-readable line that says which device was chosen and why, followed by the [`problems`](Self::problems).
    pub summary: String,
    /// Why the devices tried earlier were not used. Each problem was also logged as a warning.
    pub problems: Vec<String>,
}

impl Ladder {
    /// The environment variable with which the user picks a device, unless the application [names
    /// another](Self::variable).
    pub const VARIABLE: &str = "GGML_HOST_DEVICE";

    /// Creates a ladder with no preferred device.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of CPU threads, at most 512. The default, 0, means the number of CPUs available to the process.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Sets the application's preferred device, in any form that [`Host::select`] accepts. It is tried after the user's
    /// choice and before the best device.
    pub fn device(mut self, wanted: impl Into<String>) -> Self {
        self.device = Some(wanted.into()).filter(|wanted| !wanted.trim().is_empty());
        self
    }

    /// Makes the ladder fail, instead of trying other devices, when the [`device`](Self::device) is missing or fails to
    /// initialize.
    ///
    /// The user's environment variable can then choose only among the devices that match the application's choice. If
    /// the application names no device, the device that the variable names is required.
    pub fn required(mut self, is_required: bool) -> Self {
        self.is_required = is_required;
        self
    }

    /// Reads the user's choice from this environment variable instead of [`VARIABLE`](Self::VARIABLE).
    pub fn variable(mut self, name: impl Into<String>) -> Self {
        self.variable = Some(name.into()).filter(|name| !name.is_empty());
        self
    }

    /// Runs the operations that the accelerator does not support [on the CPU](Stream::with_fallback).
    ///
    /// Auxiliary backends such as BLAS, which cannot run a whole graph, then become candidates too.
    pub fn fallback(mut self, has_fallback: bool) -> Self {
        self.has_fallback = has_fallback;
        self
    }

    /// Always runs an operation such as `SOFT_MAX` on the CPU, which implies [`fallback`](Self::fallback). Repeatable.
    pub fn deny(mut self, op: impl Into<String>) -> Self {
        self.deny.push(op.into());
        self
    }

    /// Sets an environment variable before a backend such as `vulkan` is initialized. The variable is set once, and
    /// never overrides the user's value. Repeatable.
    ///
    /// # Safety
    /// No other thread may use the environment while the ladder starts: see [`std::env::set_var`].
    pub unsafe fn env_default(mut self, backend: &str, name: &str, value: &str) -> Self {
        // SAFETY: the variable is set only while the ladder starts, when the caller guarantees that no other thread
        // uses the environment.
        unsafe { self.env_defaults.push(backend, name, value) };
        self
    }

    /// Loads plugins from the default folders, with the options in [the environment](LoadOptions::from_env), and
    /// initializes a backend.
    pub fn start(&self) -> Result<Ready> {
        self.load_and_start(&Host::new(), &LoadOptions::from_env()?)
    }

    /// Loads plugins into `host`, with the environment defaults applied, and initializes one of its backends.
    pub fn load_and_start(&self, host: &Host, options: &LoadOptions) -> Result<Ready> {
        self.prepare()?;
        let problem = match host.load_more(&LoadOptions { env_defaults: self.env_defaults.clone(), ..options.clone() })
        {
            Ok(_) => None,
            // An unreachable RPC server is not fatal: record the problem and try the other devices.
            Err(error @ Error::Rpc { .. }) => {
                options.require.iter().try_for_each(|wanted| host.select(wanted).map(drop))?;
                Some(error)
            }
            Err(error) => return Err(error),
        };
        attempts::run(self, host, problem)
    }

    /// Initializes one of the backends that `host` has already loaded. An environment default then has no effect on a
    /// variable that the plugin reads at load time.
    pub fn start_on(&self, host: &Host) -> Result<Ready> {
        self.prepare()?;
        attempts::run(self, host, None)
    }

    /// Validates the settings, and applies the environment defaults of the backends that are linked into the program.
    #[doc(hidden)]
    pub fn prepare(&self) -> Result<()> {
        let threads = self.threads;
        require!("threads", threads <= GGML_MAX_N_THREADS, "{threads} is over the limit of {GGML_MAX_N_THREADS}");
        self.env_defaults.check()?;
        self.env_defaults.apply_to_linked();
        Ok(())
    }
}
