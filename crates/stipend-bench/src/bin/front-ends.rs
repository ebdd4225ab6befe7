//! The processor time of a forward-auth or API decision, beside that of a proxied request.
//!
//! Linux only.

use std::io::{BufReader, Write};
use std::net::TcpStream;

use stipend_bench::Comparison;
use stipend_bench::server::Stipend;
use stipend_bench::usage::processor_seconds;
use stipend_testkit::http::{connect, read_response};

const ROUNDS: usize = 21;
const BURSTS: usize = 200;
const CONNECTIONS: usize = 32;
const USERS: usize = 1_000;
const TOKEN: &str = "only-for-this-benchmark";

/// A server with one front end, on one thread, and the connections to it.
struct FrontEnd {
    stipend: Stipend,
    connections: Vec<BufReader<TcpStream>>,
    requests: Vec<String>,
}

/// `settings` goes into the file, with `PORT` for the port that takes the load.
fn serve(settings: &str, rule: &str) -> Stipend {
    let users: String =
        (0..USERS).map(|id| format!("{{ id = '{id}', token = 't{id}' }},")).collect();
    Stipend::start(&format!(
        "{settings}\ntrusted_proxies = '127.0.0.1'\nusers.list = [{users}]\nrule.limit = '{rule}'"
    ))
}

impl FrontEnd {
    fn start(settings: &str, request: impl Fn(usize) -> String) -> Self {
        let stipend = serve(settings, "1000000/s");
        let connections = (0..CONNECTIONS).map(|_| connect(stipend.port)).collect();
        Self { stipend, connections, requests: (0..USERS).map(request).collect() }
    }

    /// Microseconds for each request.
    fn round(&mut self) -> f64 {
        let (before, mut requests) =
            (processor_seconds(self.stipend.process.id()), self.requests.iter().cycle());
        for _ in 0..BURSTS {
            for (connection, request) in self.connections.iter_mut().zip(&mut requests) {
                connection.get_mut().write_all(request.as_bytes()).unwrap();
            }
            self.connections.iter_mut().for_each(read_admission);
        }
        (processor_seconds(self.stipend.process.id()) - before) * 1e6
            / (BURSTS * CONNECTIONS) as f64
    }
}

fn read_admission(connection: &mut BufReader<TcpStream>) {
    let reply = read_response(connection).unwrap();
    assert_eq!((reply.status, reply.quota().0), (200, 1_000_000), "{reply:?}");
}

fn main() {
    let upstream = serve("listen = PORT", "unlimited");
    let port = upstream.port;
    let get = |more: &'static str| {
        move |user| {
            format!(
                "GET /v1/orders HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer t{user}\r\nX-Forwarded-For: 192.0.2.1\r\n{more}\r\n"
            )
        }
    };
    let mut proxy =
        FrontEnd::start(&format!("listen = PORT\nupstream = 'http://127.0.0.1:{port}'"), get(""));
    let forward_auth = FrontEnd::start(
        "listen = PORT\nforward_auth = 'nginx'",
        get("X-Forwarded-Method: GET\r\nX-Forwarded-Uri: /v1/orders\r\nX-Forwarded-Host: api\r\n"),
    );
    let api = FrontEnd::start(
        &format!("listen = '127.0.0.1:0'\napi = {{ listen = PORT, token = '{TOKEN}' }}"),
        |user| {
            let body = format!(
                r#"{{"token":"t{user}","ip":"192.0.2.1","method":"GET","path":"/v1/orders"}}"#
            );
            format!(
                "POST /v1/check HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
        },
    );

    println!("| Decision | Its time | A proxied request's | Ratio |\n|---|---|---|---|");
    for (name, mut front_end) in [("Forward auth", forward_auth), ("API, with a receipt", api)] {
        let times = Comparison::run(ROUNDS, || front_end.round(), || proxy.round());
        println!("| {name} | {:.1} µs | {:.1} µs | {times} |", times.ours(), times.peer());
    }
}
