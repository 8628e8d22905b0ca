//! Remote devices. Every address here is a loopback port that the test itself has bound.

use crate::NEWEST;
use crate::product::{shipped_command, under_run, utf8};
use crate::support::options;
use ggml_host::{Host, Ladder};
use ggml_testkit::{App, Finished, RpcServer, in_child, plugin, run, smollm2};
use std::io::Read;
use std::net::{TcpListener, TcpStream};

pub fn llama() -> App {
    App::new(NEWEST, &["llama", "rpc"]).with_env("OMP_WAIT_POLICY", "passive")
}

fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// Returns the address of a port that refuses connections, and a guard that keeps it reserved. The port is the client
/// end of an open connection, so nothing can listen on it.
fn closed_port() -> (impl Sized, String) {
    let (listener, address) = listener();
    let client = TcpStream::connect(address).unwrap();
    let address = client.local_addr().unwrap().to_string();
    ((listener, client), address)
}

/// Upstream's server, with our CPU plugin installed in its folder.
pub fn server() -> RpcServer {
    let app = llama();
    // Remove the stock CPU plugins, so that only ours can do the work.
    app.keep_cpu_plugins(&[]);
    plugin("cpu");
    run(shipped_command().args(["install", "cpu", "--into"]).arg(app.path())).success();
    RpcServer::start(app)
}

fn list(app: &App, more: &[&str]) -> Finished {
    run(shipped_command().args(["--list-devices", "--path", utf8(app.path())]).args(more))
}

#[test]
fn llama_cpp_generates_text_on_our_cpu_plugin_behind_upstreams_server() {
    let (server, client) = (server(), llama());
    let completion = || {
        let mut command = client.completion_command(&smollm2("Q8_0"), "The capital of France is", 4);
        command.args(["-t", "1", "-ngl", "99", "--no-warmup"]);
        command
    };
    let stock = run(completion().args(["--rpc", &server.address])).success();
    for remote in [stock, run(&mut under_run(&["--rpc", &server.address], &completion())).success()] {
        assert!(remote.stdout.contains("The capital of France is Paris"), "{remote}");
        assert!(remote.stderr.contains("offloaded 31/31 layers") && remote.stderr.contains("RPC0["), "{remote}");
    }
    let log = server.log();
    let loaded: Vec<_> = log.lines().filter(|line| line.contains("loaded CPU backend from")).collect();
    assert!(loaded.len() == 1 && loaded[0].ends_with("libggml-cpu-rs.so"), "{log}");
}

#[test]
fn a_servers_devices_are_listed_and_chosen() {
    in_child(&["ladder"], |_| {
        let (server, client, (_held, closed)) = (server(), llama(), closed_port());
        let twice = format!("{0}, {0}", server.address);
        let listed = list(&client, &["--rpc", &twice, "--require", "rpc0", "--require", "rpc", "--json"]).success();
        let devices = &serde_json::from_str::<serde_json::Value>(&listed.stdout).unwrap()["devices"];
        assert!(devices[0]["description"] == server.address && devices[1]["name"] == "CPU", "{listed}");
        assert!(devices[0]["memory_total"].as_u64().unwrap() > 0, "{listed}");

        let options = options().path(client.path()).rpc(&closed).rpc(&server.address);
        let ready = Ladder::new().load_and_start(&Host::new(), &options).unwrap();
        assert!(ready.device.name() == "RPC0" && ready.problems[0].contains(&closed), "{ready:?}");
    });
}

#[test]
fn a_server_that_does_not_work_is_an_error_that_says_why() {
    let client = llama();
    let expect = |address: &str, more: &[&str], words: &str| {
        let failed = list(&client, &[&["--rpc", address], more].concat());
        assert!(failed.status.code() == Some(1) && failed.stdout.contains("CPU"), "{failed}");
        assert!(failed.stderr.contains(&format!("RPC server {address}")) && failed.stderr.contains(words), "{failed}");
    };
    let (_held, closed) = closed_port();
    expect(&closed, &[], "unreachable: Connection refused");
    let stopped = run(&mut under_run(&["--rpc", &closed], client.command("llama-bench").arg("--list-devices")));
    assert!(stopped.status.code() == Some(1) && stopped.stderr.contains("Connection refused"), "{stopped}");

    let (_never_accepts, silent) = listener();
    expect(&silent, &["--timeout", "0.5", "--no-probe"], "no answer in 500ms");
    expect(&silent, &["--exclude", "rpc"], "RPC plugin");

    let (hangs_up, stranger) = listener();
    std::thread::spawn(move || hangs_up.incoming().take(2).for_each(|peer| drop(peer.unwrap().read(&mut [0; 256]))));
    expect(&stranger, &[], "does not speak the RPC protocol");
    assert_eq!(list(&client, &["--rpc", "127.0.0.1"]).status.code(), Some(2));
}
