//! The processor time of a forward-auth or API decision, beside that of a proxied request.
//!
//! The `stipend` binary must be built beside this program. Linux only.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use stipend_bench::Comparison;
use stipend_testkit::{Process, free_port};

const ROUNDS: usize = 21;
const BURSTS: usize = 200;
const CONNECTIONS: usize = 32;
const USERS: usize = 1_000;
const TOKEN: &str = "only-for-this-benchmark";

/// One way in, on one thread.
struct Way {
    process: Process,
    connections: Vec<BufReader<TcpStream>>,
    requests: Vec<String>,
}

/// `settings` goes into the file, with `PORT` for the port that takes the load.
fn serve(settings: &str, rule: &str) -> (Process, u16) {
    let (port, mut file) = (free_port(), tempfile::NamedTempFile::new().unwrap());
    let users: String =
        (0..USERS).map(|id| format!("{{ id = '{id}', token = 't{id}' }},")).collect();
    let settings = settings.replace("PORT", &format!("'127.0.0.1:{port}'"));
    write!(
        file,
        "{settings}\ntrusted_proxies = '127.0.0.1'\nusers.list = [{users}]\nrule.limit = '{rule}'"
    )
    .unwrap();
    let mut stipend = Command::new(std::env::current_exe().unwrap().with_file_name("stipend"));
    stipend.args(["serve", "--workers", "1", "--config"]).arg(file.path());
    let mut process = Process::start(stipend);
    process.wait_for_port(port);
    (process, port)
}

impl Way {
    fn start(settings: &str, request: impl Fn(usize) -> String) -> Self {
        let (process, port) = serve(settings, "1000000/s");
        let connect = || BufReader::new(TcpStream::connect(("127.0.0.1", port)).unwrap());
        let connections = std::iter::repeat_with(connect).take(CONNECTIONS).collect();
        Self { process, connections, requests: (0..USERS).map(request).collect() }
    }

    /// Of the main thread, in user and kernel mode.
    fn nanoseconds(&self) -> f64 {
        let figures = fs::read_to_string(format!("/proc/{}/schedstat", self.process.id())).unwrap();
        figures.split(' ').next().unwrap().parse().unwrap()
    }

    /// Microseconds for each request.
    fn round(&mut self) -> f64 {
        let (before, mut requests) = (self.nanoseconds(), self.requests.iter().cycle());
        for _ in 0..BURSTS {
            for (connection, request) in self.connections.iter_mut().zip(&mut requests) {
                connection.get_mut().write_all(request.as_bytes()).unwrap();
            }
            self.connections.iter_mut().for_each(read_admission);
        }
        (self.nanoseconds() - before) / 1e3 / (BURSTS * CONNECTIONS) as f64
    }
}

fn read_admission(connection: &mut BufReader<TcpStream>) {
    let head: Vec<String> =
        connection.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert!(
        head[0].contains(" 200 ") && head.iter().any(|line| line.ends_with("-limit: 1000000")),
        "{head:?}"
    );
    // Every body here is one line.
    if !head.iter().any(|line| line == "content-length: 0") {
        connection.skip_until(b'\n').unwrap();
    }
}

fn main() {
    let (_upstream, port) = serve("listen = PORT", "unlimited");
    let get = |more: &'static str| {
        move |user| {
            format!(
                "GET /v1/orders HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer t{user}\r\nX-Forwarded-For: 192.0.2.1\r\n{more}\r\n"
            )
        }
    };
    let mut proxy =
        Way::start(&format!("listen = PORT\nupstream = 'http://127.0.0.1:{port}'"), get(""));
    let forward_auth = Way::start(
        "listen = PORT\nforward_auth = 'nginx'",
        get("X-Forwarded-Method: GET\r\nX-Forwarded-Uri: /v1/orders\r\nX-Forwarded-Host: api\r\n"),
    );
    let api = Way::start(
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
    for (name, mut way) in [("Forward auth", forward_auth), ("API, with a receipt", api)] {
        let times = Comparison::run(ROUNDS, || way.round(), || proxy.round());
        println!("| {name} | {:.1} µs | {:.1} µs | {times} |", times.ours(), times.peer());
    }
}
