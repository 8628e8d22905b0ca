//! Timeouts for RPC devices. ggml's RPC client has none, and waits forever for a stalled server.

use crate::ggml::runtime::calls_made;
use crate::loader::rpc;
use crate::{DeviceReport, Error, Host, LoadOptions, Report, Result};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// Loads plugins and reports the devices, without hanging on a server that completes the handshake and then stalls.
pub fn load(options: &LoadOptions) -> Result<(Arc<Host>, Report)> {
    let servers = rpc::parse_all(&options.rpc)?;
    let host = Arc::new(Host::load(&LoadOptions { rpc: Vec::new(), require: Vec::new(), ..options.clone() })?);
    let (timeout, mut report) = (options.timeout, None);
    for server in servers {
        let (host, name) = (host.clone(), server.to_string());
        let add = move || host.add_servers(&[server], timeout).map(|()| host.report());
        // Allow an extra second, so that the handshake's own timeout, which has a better message, fires first.
        let added = on_own_thread(timeout.saturating_add(Duration::from_secs(1)), add);
        report = Some(added.ok_or_else(|| stalled(&name, timeout))??);
    }
    options.require.iter().try_for_each(|wanted| host.select(wanted).map(drop))?;
    let report = report.unwrap_or_else(|| host.report());
    Ok((host, report))
}

/// Runs `work` on a new thread. Returns `None` on a timeout, and leaves the thread running.
fn on_own_thread<T: Send + 'static>(timeout: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (finished, outcome) = mpsc::channel();
    std::thread::spawn(move || finished.send(work()));
    outcome.recv_timeout(timeout).ok()
}

fn stalled(server: &str, timeout: Duration) -> Error {
    let reason = format!("it gave no answer in {timeout:?}; if it is only slow, raise --timeout");
    Error::Rpc { server: server.into(), reason }
}

/// A time limit for each call to a remote device.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    /// `None` for a local device, which gets no deadline.
    pub server: Option<&'a str>,
    pub timeout: Duration,
}

impl Deadline<'_> {
    /// Runs `work` under a watchdog. A hung call cannot be cancelled, so on a timeout the watchdog thread calls
    /// `give_up`, which must end the process.
    pub fn watch<T>(self, give_up: impl FnOnce(Error) + Send, work: impl FnOnce() -> T) -> T {
        let Some(server) = self.server else { return work() };
        let (working, done) = mpsc::channel::<()>();
        let watchdog = move || {
            let (mut calls, mut since) = (calls_made(), Instant::now());
            while done.recv_timeout(self.timeout / 16) == Err(mpsc::RecvTimeoutError::Timeout) {
                if calls != calls_made() {
                    (calls, since) = (calls_made(), Instant::now());
                } else if since.elapsed() >= self.timeout {
                    return give_up(stalled(server, self.timeout));
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(watchdog);
            let _working = working;
            work()
        })
    }
}

/// The RPC server that a device belongs to. `None` for a local device.
pub fn server_of(device: &DeviceReport) -> Option<&str> {
    device.backend.strip_prefix("RPC[")?.strip_suffix(']').filter(|_| device.plugin.is_none())
}
