//! Remote devices, through ggml's own RPC backend.

use crate::ggml::runtime::call;
use crate::{Backend, Error, Result};
use ggml_plugin_abi::sys::ggml_backend_reg;
use std::ffi::{CStr, CString, c_char, c_void};
use std::fmt;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::num::NonZeroU16;
use std::sync::mpsc;
use std::time::Duration;

const ADD_SERVER: &CStr = c"ggml_backend_rpc_add_server";

type AddServer = unsafe extern "C-unwind" fn(*const c_char) -> *mut ggml_backend_reg;

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// In lower case, since ggml would treat two spellings of one name as two servers.
    host: String,
    port: NonZeroU16,
}

/// Parses `HOST:PORT` addresses, and skips blank ones.
pub fn parse_all(servers: &[String]) -> Result<Vec<Server>> {
    servers.iter().filter(|text| !text.trim().is_empty()).map(|text| Server::parse(text)).collect()
}

impl Server {
    fn parse(text: &str) -> Result<Self> {
        let wrong = |why| Error::Setting { name: "rpc".into(), reason: format!("{text:?} is not HOST:PORT: {why}") };
        let (host, port) = text.trim().rsplit_once(':').ok_or_else(|| wrong("it has no port"))?;
        let port = port.parse().map_err(|_| wrong("a port is a number from 1 to 65535"))?;
        if host.is_empty() || !host.chars().all(|letter| letter.is_alphanumeric() || "-._".contains(letter)) {
            return Err(wrong("ggml takes a host's name or its IPv4 address"));
        }
        Ok(Self { host: host.to_ascii_lowercase(), port })
    }

    /// Connects through the RPC plugin among `backends`, and returns the backend that has the server's devices.
    ///
    /// Neither ggml's client nor a name lookup has a timeout, so both run on a thread that can be abandoned.
    pub fn reach(&self, backends: Vec<Backend>, timeout: Duration) -> Result<Backend, String> {
        let offers = |backend: &Backend| backend.proc_address(ADD_SERVER).is_ok_and(|address| address.is_some());
        let (server, client) = (self.clone(), backends.into_iter().find(offers));
        let (connected, has_connected) = mpsc::channel();
        let (finished, outcome) = mpsc::channel();
        let work = move || {
            let greeted = server.connect(timeout).and_then(|()| {
                let _ = connected.send(());
                server.greet(client)
            });
            let _ = finished.send(greeted);
        };
        std::thread::Builder::new().spawn(work).map_err(|error| error.to_string())?;
        outcome.recv_timeout(timeout).map_err(|_| match has_connected.try_recv() {
            Ok(()) => format!("it is connected but gave no answer in {timeout:?}; a server takes one client at a time"),
            Err(_) => format!("it is unreachable: no connection in {timeout:?}"),
        })?
    }

    /// Checks that the server accepts a connection. ggml's client does not say why a connection failed, and in some
    /// releases it aborts.
    fn connect(&self, timeout: Duration) -> Result<(), String> {
        let unreachable = |error| format!("it is unreachable: {error}");
        let mut addresses = (self.host.as_str(), self.port.get()).to_socket_addrs().map_err(unreachable)?;
        let address = addresses.find(SocketAddr::is_ipv4).ok_or("it has no IPv4 address, which ggml needs")?;
        TcpStream::connect_timeout(&address, timeout).map(drop).map_err(unreachable)
    }

    /// Has ggml's RPC plugin, `client`, do the handshake and create a backend for the server's devices.
    fn greet(&self, client: Option<Backend>) -> Result<Backend, String> {
        let found = client.and_then(|client| Some((client.core(), client.proc_address(ADD_SERVER).ok()??)));
        let (core, add_server) = found.ok_or("ggml's RPC plugin (ggml-rpc) is not among those loaded")?;
        let endpoint = CString::new(self.to_string()).map_err(|error| error.to_string())?;
        // SAFETY: `AddServer` is this extension's signature in every release that has it, and `endpoint` is a C string.
        // It returns NULL or a registry entry that is never freed.
        let remote = unsafe {
            let add_server = std::mem::transmute::<*mut c_void, AddServer>(add_server.as_ptr());
            match call("greeting a server", || add_server(endpoint.as_ptr())) {
                Ok(raw) if raw.is_null() => {
                    let version = core.version();
                    return Err(format!("it has no device, or does not speak the RPC protocol of ggml {version}"));
                }
                raw => raw.and_then(|raw| Backend::from_raw(core, raw)),
            }
        };
        remote.map_err(|error| error.to_string())
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_people_type_it() {
        let servers = parse_all(&[" LocalHost:050052 ".into(), " ".into()]).unwrap();
        assert_eq!(Vec::from_iter(servers.iter().map(Server::to_string)), ["localhost:50052"]);
    }

    #[test]
    fn junk_is_refused_with_the_cause() {
        let cases = [("box", "no port"), ("box:0", "65535"), ("box:65536", "65535"), ("box:80x", "65535")];
        for (text, cause) in cases.into_iter().chain([":1", "[::1]:1", "tcp://box:1", "a b:1"].map(|t| (t, "IPv4"))) {
            let error = Server::parse(text).unwrap_err().to_string();
            assert!(error.contains(text) && error.contains(cause), "{error}");
        }
    }
}
