//! What request ids, the log of decisions and traces cost the `stipend` binary.
//!
//! The server has no upstream, so that proxying does not hide the cost. Linux only.

use std::net::TcpListener;
use std::process::Command;

use stipend_bench::Comparison;
use stipend_bench::load::{ROUNDS, Server};
use stipend_bench::server::{Stipend, program};

const ALLOWING: &str = "rule.limit = '1000000/s'";
const REFUSING: &str = "rule.limit = '0/s'";

fn start(command: Command, rule: &str, decisions: Option<&str>) -> Server {
    let log = decisions.map_or(String::new(), |which| format!("log.decisions = '{which}'"));
    let config = format!("listen = PORT\ntrusted_proxies = '127.0.0.1'\n{rule}\n{log}");
    Server::new(Stipend::start_with(command, &config))
}

fn compare(name: &str, mut with: Server, mut without: Server, users: u32, status: u16) {
    let rates =
        Comparison::run(ROUNDS, || with.round(users, status), || without.round(users, status));
    println!("| {name} | {:.0} | {:.0} | {rates} |", rates.ours(), rates.peer());
}

fn main() {
    let ours = |rule, decisions| start(Command::new(program()), rule, decisions);
    println!("| Requests | With | Without | Ratio |\n|---|---|---|---|");
    for (name, rule, decisions, users, status) in [
        ("Allowed, refusals logged", ALLOWING, "refused", 10_000, 200),
        ("Allowed, all logged", ALLOWING, "all", 10_000, 200),
        ("Refused and logged, one user", REFUSING, "refused", 1, 429),
        ("Refused and logged, 100,000 users", REFUSING, "refused", 100_000, 429),
    ] {
        compare(name, ours(rule, Some(decisions)), ours(rule, Some("none")), users, status);
    }

    // It never answers, so this row has the cost of making spans and not that of sending them.
    let receiver = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let mut traced = Command::new(program());
    let endpoint = format!("http://{}", receiver.local_addr().expect("its address"));
    traced.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).env("no_proxy", "127.0.0.1");
    compare(
        "Allowed, a span for each",
        start(traced, ALLOWING, None),
        ours(ALLOWING, None),
        10_000,
        200,
    );
}
