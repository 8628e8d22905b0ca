//! One call that brings up the best backend, and helpers for the application that drives it.

mod advice;
mod attempts;
mod fallback;
mod names;

pub use fallback::{FallbackReason, FallbackReport, FellBack};

use crate::error::require;
use crate::loader::EnvDefaults;
use crate::{Device, Error, Host, LoadOptions, Result, Stream};
use ggml_plugin_abi::sys::GGML_MAX_N_THREADS;

/// Brings up a backend: the user's choice, else the application's, else the best accelerator, else the CPU.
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

/// The backend that a [`Ladder`] brought up.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ready {
    /// Where graphs run. Allocate from the buffer type of its [device](Stream::device).
    pub stream: Stream,
    /// The device that was chosen. With a fallback, the stream's own device stands for this one and the CPU.
    pub device: Device,
    /// One line for people that says which device and why, with the [`problems`](Self::problems).
    pub summary: String,
    /// What was wrong with the rungs before it. Each was also logged as a warning.
    pub problems: Vec<String>,
}

impl Ladder {
    /// The variable with which a user picks the device, unless the application [names its own](Self::variable).
    pub const VARIABLE: &str = "GGML_HOST_DEVICE";

    /// A ladder with no preference.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many threads the CPU computes with, up to 512. At first 0, for as many as the process can run at once.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Tries a device before the best one: anything that [`Host::select`] takes. The user's variable comes first.
    pub fn device(mut self, wanted: impl Into<String>) -> Self {
        self.device = Some(wanted.into()).filter(|wanted| !wanted.trim().is_empty());
        self
    }

    /// Fails, in place of going down a rung, when the [`device`](Self::device) is missing or does not start.
    ///
    /// The user's variable can then pick only among the devices that it means. Where the application names no device,
    /// the one that the variable names is required.
    pub fn required(mut self, is_required: bool) -> Self {
        self.is_required = is_required;
        self
    }

    /// Reads the user's choice from this variable, in place of [`VARIABLE`](Self::VARIABLE).
    pub fn variable(mut self, name: impl Into<String>) -> Self {
        self.variable = Some(name.into()).filter(|name| !name.is_empty());
        self
    }

    /// Gives an accelerator [the CPU for what it does not support](Stream::with_fallback).
    ///
    /// That also makes a rung of helpers such as BLAS, which cannot run a graph alone.
    pub fn fallback(mut self, has_fallback: bool) -> Self {
        self.has_fallback = has_fallback;
        self
    }

    /// Sends an operation such as `SOFT_MAX` to the CPU, and so turns the [`fallback`](Self::fallback) on. Repeatable.
    pub fn deny(mut self, op: impl Into<String>) -> Self {
        self.deny.push(op.into());
        self
    }

    /// Sets a variable before a backend such as `vulkan` starts, once, and never over the user's own. Repeatable.
    ///
    /// # Safety
    /// No other thread uses the environment while the ladder starts: see [`std::env::set_var`].
    pub unsafe fn env_default(mut self, backend: &str, name: &str, value: &str) -> Self {
        // SAFETY: the caller's contract.
        unsafe { self.env_defaults.push(backend, name, value) };
        self
    }

    /// Loads what [the environment](LoadOptions::from_env) and the default places give, and brings up a backend.
    pub fn start(&self) -> Result<Ready> {
        self.load_and_start(&Host::new(), &LoadOptions::from_env()?)
    }

    /// Loads into a host, with the environment defaults in place, and brings up one of its backends.
    pub fn load_and_start(&self, host: &Host, options: &LoadOptions) -> Result<Ready> {
        self.prepare()?;
        let problem = match host.load_more(&LoadOptions { env_defaults: self.env_defaults.clone(), ..options.clone() })
        {
            Ok(_) => None,
            // A server that is down is one more rung that does not hold.
            Err(error @ Error::Rpc { .. }) => {
                options.require.iter().try_for_each(|wanted| host.select(wanted).map(drop))?;
                Some(error)
            }
            Err(error) => return Err(error),
        };
        attempts::run(self, host, problem)
    }

    /// Brings up one of the backends that a host has. An environment default comes too late for what a plugin reads
    /// while it is loaded.
    pub fn start_on(&self, host: &Host) -> Result<Ready> {
        self.prepare()?;
        attempts::run(self, host, None)
    }

    /// Checks the settings, and sets the defaults of the backends whose libraries the program links.
    #[doc(hidden)]
    pub fn prepare(&self) -> Result<()> {
        let threads = self.threads;
        require!("threads", threads <= GGML_MAX_N_THREADS, "{threads} is over the limit of {GGML_MAX_N_THREADS}");
        self.env_defaults.check()?;
        self.env_defaults.apply_to_linked();
        Ok(())
    }
}
