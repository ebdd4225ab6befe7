//! The processor time of a request with many rules or routes, beside that with ten. One matches.
//!
//! It has no upstream. Linux only.

use std::path::Path;
use std::time::Instant;

use stipend_bench::Comparison;
use stipend_bench::load::Server;
use stipend_bench::server::Stipend;
use stipend_testkit::free_port;

const ROUNDS: usize = 201;

/// Returns a function that measures one round of this request.
fn rounds(mut server: Server, request: String) -> impl FnMut() -> f64 + use<> {
    move || {
        server.time(
            |_| request.clone(),
            |reply| {
                let has_limit = reply.header("x-rate-limit-limit").is_some();
                reply.status == 200 && (has_limit || reply.body.contains("currentLimit"))
            },
        )
    }
}

/// Each request is for the last of `count` routes, followed by `tail`.
fn with_routes(config: fn(usize) -> String, count: usize, tail: &str) -> impl FnMut() -> f64 {
    let server = Server::new(Stipend::start(&format!("listen = PORT\n{}", config(count))));
    rounds(server, format!("GET /v1/r{}/{tail} HTTP/1.1\r\nHost: a\r\n\r\n", count - 1))
}

fn rules(count: usize) -> String {
    let rule = |n| format!("[[rule]]\nname = 'r{n}'\nlimit = '1000000/s'\nonly = '/v1/r{n}/*'\n");
    (0..count).map(rule).collect()
}

fn costs(count: usize) -> String {
    let routes: String = (0..count).map(|n| format!("'/v1/r{n}/*' = 2\n")).collect();
    format!("[[rule]]\nlimit = '1000000/s'\n[rule.costs]\n{routes}")
}

/// Times `/json` with this many descriptors in `envoy.config`, half of them with a wildcard.
fn with_descriptors(count: usize, folder: &Path) -> impl FnMut() -> f64 {
    let item = |n: usize| {
        let star = if n % 2 == 1 { "*" } else { "" };
        format!(
            "  - key: route\n    value: r{n}/{star}\n    rate_limit:\n      unit: second\n      requests_per_unit: 1000000\n"
        )
    };
    let file = folder.join(format!("{count}.yaml"));
    let items: String = (0..count).map(item).collect();
    std::fs::write(&file, format!("domain: a\ndescriptors:\n{items}")).unwrap();
    let (start, port) = (Instant::now(), free_port());
    let stipend = Stipend::start(&format!(
        "listen = PORT\ntrusted_proxies = '127.0.0.1'\nenvoy = {{ listen = '127.0.0.1:{port}', config = {file:?} }}"
    ));
    eprintln!("With {count} descriptors, it started in {:.2?}.", start.elapsed());
    let entry = format!(r#"{{"key":"route","value":"r{}/7"}}"#, count - 1);
    let body = format!(r#"{{"domain":"a","descriptors":[{{"entries":[{entry}]}}]}}"#);
    let request =
        format!("POST /json HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    rounds(Server::at(port, stipend), request)
}

fn main() {
    println!("| File | Path | Its time | With 10 | Ratio |\n|---|---|--:|--:|---|");
    for (name, config, count) in [
        ("1,000 rules", rules as fn(usize) -> String, 1_000),
        ("10,000 rules", rules, 10_000),
        ("4,000 routes in `costs`", costs, 4_000),
    ] {
        for (path, tail) in [("Short", "orders".to_owned()), ("2 KB", "orders/7".repeat(256))] {
            let [many, ten] = [count, 10].map(|count| with_routes(config, count, &tail));
            let times = Comparison::run(ROUNDS, many, ten);
            let (ours, peer) = (times.ours(), times.peer());
            println!("| {name} | {path} | {ours:.0} µs | {peer:.0} µs | {times} |");
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let [many, ten] = [5_000, 10].map(|count| with_descriptors(count, folder.path()));
    let times = Comparison::run(ROUNDS, many, ten);
    let (ours, peer) = (times.ours(), times.peer());
    println!(
        "| 5,000 descriptors in `envoy.config` | Short | {ours:.0} µs | {peer:.0} µs | {times} |"
    );
}
