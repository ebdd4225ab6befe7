//! The processor time of a request that passes 100,000 blocks, beside that with none.
//!
//! Linux only.

use std::io::Write;
use std::net::Ipv4Addr;

use stipend_bench::Comparison;
use stipend_bench::load::{ROUNDS, Server};
use stipend_bench::server::Stipend;
use stipend_testkit::free_port;
use stipend_testkit::http::{connect, read_response};

const BLOCKS: u32 = 100_000;
const USERS: u32 = 1_000;
const TOKEN: &str = "only-for-this-benchmark";

/// A fifth each are users, tokens, organisations, addresses and networks of nine sizes. Requests
/// come from 10.0.0.0/8, where none is.
fn key(number: u32) -> String {
    let address = Ipv4Addr::from_bits((11 << 24) + ((number / 5) << 16));
    match number % 5 {
        0 => format!("blocked-{number}"),
        1 => format!("token=blocked-{number}"),
        2 => format!("user.org=blocked-{number}"),
        3 => address.to_string(),
        _ => format!("{address}%2F{}", 16 + number % 9),
    }
}

fn start(settings: &str, blocks: u32) -> Server {
    let user = |id| format!("{{ id = '{id}', token = 'token-{id:032}', org = 'o{}' }},", id / 10);
    let (users, admin_port): (String, _) = ((0..USERS).map(user).collect(), free_port());
    let mut stipend = Stipend::start(&format!(
        "listen = PORT\n{settings}\nstore.url = 'memory'\nlog.level = 'warn'
             admin = {{ listen = '127.0.0.1:{admin_port}', token = '{TOKEN}' }}
             trusted_proxies = '127.0.0.1'\nusers.list = [{users}]\nrule.limit = '1000000/s'"
    ));
    stipend.process.wait_for_port(admin_port);
    let mut admin = connect(admin_port);
    for key in (0..blocks).map(key) {
        let head = format!("Host: a\r\nAuthorization: Bearer {TOKEN}\r\n\r\n");
        let request = format!("POST /v1/users/{key}/block HTTP/1.1\r\n{head}");
        admin.get_mut().write_all(request.as_bytes()).unwrap();
        assert_eq!(read_response(&mut admin).unwrap().status, 200, "{key}");
    }
    Server::new(stipend)
}

fn round(server: &mut Server) -> f64 {
    let request = |number: u32| {
        let client = Ipv4Addr::from_bits((10 << 24) + (number.wrapping_mul(0x9e37_79b9) >> 8));
        format!(
            "GET /v1/orders HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: {client}\r\n\
             Authorization: Bearer token-{:032}\r\n\r\n",
            number % USERS
        )
    };
    server.time(request, |reply| reply.status == 200)
}

fn main() {
    let upstream = Stipend::start("listen = PORT\nrule.limit = 'unlimited'");
    let proxying = format!("upstream = 'http://127.0.0.1:{}'", upstream.port);
    println!("| Requests | With blocks | Without | Ratio | More memory |\n|---|--:|--:|---|--:|");
    for (name, settings) in [("Proxied", &*proxying), ("With no upstream", "")] {
        let [mut with, mut without] = [BLOCKS, 0].map(|blocks| start(settings, blocks));
        let times = Comparison::run(ROUNDS, || round(&mut with), || round(&mut without));
        let [more, less] = [with, without].map(|server| server.megabytes());
        let (ours, peer) = (times.ours(), times.peer());
        println!("| {name} | {ours:.1} µs | {peer:.1} µs | {times} | {:.0} MB |", more - less);
    }
}
