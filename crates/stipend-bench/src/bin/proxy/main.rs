//! The proxy beside nginx's `limit_req` and HAProxy's stick tables. Linux only, with two cores.
//!
//! Arguments choose among the parts `nginx`, `haproxy`, `latency` and `calls`. Any other argument is
//! the path of a second `stipend` binary to compare with.

mod load;
mod servers;

use std::process::{Command, Stdio};

use servers::{LOAD_CORE, Server, Work};
use stipend_bench::Comparison;
use stipend_bench::server::program;

const ROUNDS: usize = 11;

fn ours(work: Work) -> Server {
    servers::stipend(&program(), work)
}

/// Returns a function that measures one round, in requests for each second of the server's time.
fn rounds(server: Server, work: Work, keys: usize) -> impl FnMut() -> f64 {
    let mut sent = 0;
    while sent < keys && keys > 1 {
        sent += load::flood(&server, keys, sent).requests;
    }
    move || {
        let flood = load::flood(&server, keys, sent);
        sent += flood.requests;
        let is_as_set = if work.admits {
            flood.refused == 0
        } else {
            flood.refused * 100 > flood.requests * 99
        };
        assert!(is_as_set, "{} of {} were refused", flood.refused, flood.requests);
        flood.requests as f64 / flood.processor_seconds
    }
}

fn throughput(name: &str, peer: impl Fn(Work) -> Server, upstream: u16) {
    println!("| Requests a processor second | Stipend | {name} | Ratio |\n|---|---|---|---|");
    for (verb, admits) in [("Passing", true), ("Refusing", false)] {
        for (spelt, keys) in [("one key", 1), ("100,000 keys", 100_000)] {
            let work = Work { upstream, admits };
            let rates = Comparison::run(
                ROUNDS,
                rounds(ours(work), work, keys),
                rounds(peer(work), work, keys),
            );
            println!("| {verb}, {spelt} | {:.0} | {:.0} | {rates} |", rates.ours(), rates.peer());
        }
    }
}

fn latency(upstream: u16) {
    let work = Work { upstream, admits: true };
    let (ours, peer) = (ours(work), servers::nginx(work));
    let rate = load::flood(&peer, 1, 0).requests as u32 / 2;
    let times = Comparison::run(ROUNDS, || load::p99_at(&ours, rate), || load::p99_at(&peer, rate));
    println!("| Lower is better | Stipend | nginx | Ratio |\n|---|---|---|---|");
    println!(
        "| p99 latency at {rate} a second, in µs | {:.0} | {:.0} | {times} |",
        times.ours(),
        times.peer()
    );
}

fn system_calls(upstream: u16) {
    println!("| System calls a request | Stipend | nginx |\n|---|--:|--:|");
    for (verb, admits) in [("Passing", true), ("Refusing", false)] {
        let [ours, peer] = [ours, servers::nginx]
            .map(|start| load::system_calls(&start(Work { upstream, admits })));
        println!("| {verb} | {ours:.2} | {peer:.2} |");
    }
}

fn main() {
    let pinning = Command::new("taskset")
        .args(["-pc", LOAD_CORE, &std::process::id().to_string()])
        .stdout(Stdio::null())
        .status();
    assert!(pinning.is_ok_and(|status| status.success()), "cannot pin the load to its core");
    let (upstream, mut parts) = (servers::upstream(), Vec::from_iter(std::env::args().skip(1)));
    if parts.is_empty() {
        parts = ["nginx", "haproxy", "latency", "calls"].map(String::from).into();
    }
    for part in parts {
        match &*part {
            "nginx" => throughput("nginx", servers::nginx, upstream.port),
            "haproxy" => throughput("HAProxy", servers::haproxy, upstream.port),
            "latency" => latency(upstream.port),
            "calls" => system_calls(upstream.port),
            path => throughput(path, |work| servers::stipend(path.as_ref(), work), upstream.port),
        }
        println!();
    }
}
