//! `check` and `bench` on upstream's RPC server. Every address is a loopback port that the test itself has bound.

use crate::{items, json, text};
use ggml_testkit::{App, Release, RpcServer, run};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

const RELEASE: Release = Release("1.0.0");
const ONE_WORKLOAD: [&str; 6] = ["--device", "RPC0", "-o", "FLASH_ATTN_EXT", "-p", "keys=512"];

fn server() -> RpcServer {
    RpcServer::start(App::new(RELEASE, &["rpc"]))
}

fn command(subcommand: &str, address: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ggml-host"));
    command.arg(subcommand).arg("--path").arg(RELEASE.bin()).args(["--rpc", address]).env_remove("GGML_BACKEND_PATH");
    command
}

#[derive(Clone, Copy)]
enum Link {
    /// Delays each reply by this long.
    Slow(Duration),
    /// Stops replying once the client has sent this many bytes.
    StallsAfter(usize),
    BreaksAfter(usize),
}

/// Starts a proxy in front of `server` that behaves as `link` says, and returns the proxy's address.
fn through(link: Link, server: &RpcServer) -> String {
    fn forward(mut from: TcpStream, mut to: TcpStream, mut pass: impl FnMut(&TcpStream, usize) -> bool) {
        let mut bytes = vec![0; 1 << 16];
        to.set_nodelay(true).unwrap();
        while let Ok(count @ 1..) = from.read(&mut bytes) {
            if pass(&to, count) && to.write_all(&bytes[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }

    let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.address.clone());
    let (address, sent) = (listener.local_addr().unwrap().to_string(), Arc::new(AtomicUsize::new(0)));
    std::thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(&target).unwrap();
            let (requests, counter) = ([&client, &server].map(|end| end.try_clone().unwrap()), sent.clone());
            let count = move |_: &TcpStream, count| counter.fetch_add(count, Ordering::Relaxed) < usize::MAX;
            let [from, to] = requests;
            std::thread::spawn(move || forward(from, to, count));
            let sent = sent.clone();
            let answer = move |client: &TcpStream, _| match link {
                Link::Slow(delay) => {
                    std::thread::sleep(delay);
                    true
                }
                Link::StallsAfter(limit) => sent.load(Ordering::Relaxed) < limit,
                Link::BreaksAfter(limit) => {
                    sent.load(Ordering::Relaxed) < limit || client.shutdown(Shutdown::Both).is_err()
                }
            };
            std::thread::spawn(move || forward(server, client, answer));
        }
    });
    address
}

#[test]
fn a_healthy_server_is_checked() {
    let server = server();
    let (report, finished) = json(command("check", &server.address).args(["-o", "CONTRACT,RMS_NORM,GET_ROWS"]));
    assert_eq!(Vec::from_iter(items(&report["devices"]).map(|device| text(&device["device"]))), ["RPC0"]);
    assert!(finished.status.success() && report["devices"][0]["passed"].as_u64() > Some(20), "{finished}");
    assert!(items(&report["devices"][0]["cases"]).all(|case| text(&case["buffer_type"]).contains(&server.address)));
}

#[test]
fn the_time_of_a_remote_graph_includes_an_answer_from_the_server() {
    let (server, delay) = (server(), Duration::from_millis(50));
    let (report, finished) = json(command("bench", &through(Link::Slow(delay), &server)).args(ONE_WORKLOAD));
    assert!(report["cases"][0]["timings"][0]["median_seconds"].as_f64() >= Some(delay.as_secs_f64()), "{finished}");
}

#[test]
fn a_server_that_stalls_is_an_error() {
    let server = server();
    // The server stalls first while its device is being queried, then in the middle of the cases.
    for limit in [150, 100_000] {
        for (subcommand, cases) in [("bench", &ONE_WORKLOAD[..]), ("check", &["-o", "MUL_MAT"])] {
            let address = through(Link::StallsAfter(limit), &server);
            let stalled = run(command(subcommand, &address).args(cases).args(["--timeout", "2", "--no-probe"]));
            let said = format!("{}{}", stalled.stdout, stalled.stderr);
            assert!(stalled.status.code() == Some(1) && said.contains(&format!("RPC server {address}")), "{stalled}");
            assert!(said.contains("no answer in 2s"), "{stalled}");
        }
    }
}

#[test]
fn a_lost_connection_is_an_error_and_the_command_shown_names_the_server() {
    let server = server();
    let lost = run(command("bench", &through(Link::BreaksAfter(100_000), &server)).args(ONE_WORKLOAD));
    assert!(lost.status.code() == Some(1) && lost.stderr.contains("RPC"), "{lost}");

    let address = through(Link::BreaksAfter(100_000), &server);
    let lost = run(command("check", &address).args(["-o", "MUL_MAT"]));
    assert!(lost.status.code() == Some(1) && lost.stdout.contains("cases were not run"), "{lost}");
    assert!(lost.stdout.contains(&format!("--rpc {address} --device RPC0")), "{lost}");
}
