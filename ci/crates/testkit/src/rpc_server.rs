//! Upstream's RPC server, on a free loopback port.

use crate::App;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, Instant};

/// A running single-threaded `ggml-rpc-server`, which is killed on drop.
pub struct RpcServer {
    process: Child,
    /// The server's `HOST:PORT`.
    pub address: String,
    log: PathBuf,
    _app: App,
}

impl RpcServer {
    /// Starts the server of an application that was staged with `rpc`, and waits until it listens.
    pub fn start(app: App) -> Self {
        let free = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).expect("a free port");
        let log = app.path().join("server.log");
        let output = File::create(&log).expect("a log file");
        let mut command = app.command("ggml-rpc-server");
        command.args(["--host", "127.0.0.1", "--threads", "1", "--port", &free.port().to_string()]);
        let process = command.stdout(output.try_clone().expect("a second handle")).stderr(output).spawn();
        let mut server =
            Self { process: process.expect("the server starts"), address: free.to_string(), log, _app: app };
        let deadline = Instant::now() + Duration::from_secs(60);
        while TcpStream::connect(free).is_err() {
            assert!(matches!(server.process.try_wait(), Ok(None)) && Instant::now() < deadline, "{}", server.log());
            std::thread::sleep(Duration::from_millis(20));
        }
        server
    }

    /// The port that the server listens on.
    pub fn port(&self) -> &str {
        self.address.rsplit(':').next().expect("an address has a port")
    }

    /// Everything that the server has printed so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).expect("the log file")
    }
}

impl Drop for RpcServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
