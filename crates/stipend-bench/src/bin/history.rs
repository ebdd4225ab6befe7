//! What history and metrics cost the `stipend` binary.
//!
//! In most rows the server has no upstream, so that proxying does not hide that cost. Linux only.

use stipend_bench::Comparison;
use stipend_bench::load::{CONNECTIONS, ROUNDS, Server};
use stipend_bench::server::Stipend;

/// With the memory store and no `[admin]`, nothing is counted or recorded.
fn start(settings: &str, has_admin: bool) -> Server {
    let mut text = format!("listen = PORT\ntrusted_proxies = '127.0.0.1'\n{settings}\n");
    if has_admin {
        text += "admin = { listen = '127.0.0.1:0', token = 'only-for-this-benchmark' }";
    }
    Server::new(Stipend::start(&text))
}

fn main() {
    const REFUSING: &str = "rule.limit = '0/s'";
    let upstream = Stipend::start("listen = PORT\nrule.limit = 'unlimited'");
    let proxying =
        format!("upstream = 'http://127.0.0.1:{}'\nrule.limit = '1000000/s'", upstream.port);
    println!(
        "| Requests | With | Without | Median ratio | Ratio of the totals |\n|---|---|---|---|---|"
    );
    for (name, settings, users, status) in [
        ("Proxied, 10,000 users", &*proxying, 10_000, 200),
        ("Allowed, 10,000 users", "rule.limit = '1000000/s'", 10_000, 200),
        ("Refused, one user", REFUSING, 1, 429),
        ("Refused, 100,000 users", REFUSING, 100_000, 429),
    ] {
        let (mut with, mut without) = (start(settings, true), start(settings, false));
        let rates =
            Comparison::run(ROUNDS, || with.round(users, status), || without.round(users, status));
        // A median could leave out the rounds in which the history is written.
        let overall = without.seconds / with.seconds;
        println!(
            "| {name} | {:.0} | {:.0} | {rates} | {overall:.2}× |",
            rates.ours(),
            rates.peer()
        );
    }

    println!("\n| Users refused | Resident memory |\n|---|---|");
    let mut server = start(REFUSING, true);
    for _ in 0..4 {
        println!("| {} | {:.0} MB |", server.sent, server.megabytes());
        server.load(250_000 + CONNECTIONS / 2, u32::MAX >> 8, 429);
    }
    println!("| {} | {:.0} MB |", server.sent, server.megabytes());
}
