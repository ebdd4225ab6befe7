//! What history and metrics cost the `stipend` binary, which must be built beside this program.
//!
//! The server has no upstream and one thread, so that nothing else hides their share. Linux only.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use stipend_bench::Comparison;
use stipend_testkit::{PATIENCE, Process, free_port};

/// Many short rounds, so that both sides meet the same changes in the machine's speed.
const ROUNDS: usize = 501;
const REQUESTS: usize = 320;
const CONNECTIONS: usize = 32;

struct Server {
    process: Process,
    connections: Vec<TcpStream>,
    sent: u32,
    nanoseconds: u64,
    _config: tempfile::NamedTempFile,
}

impl Server {
    /// With the memory store and no `[admin]`, nothing is counted or recorded.
    fn start(limit: &str, has_admin: bool) -> Self {
        let port = free_port();
        let mut text = format!(
            "listen = '127.0.0.1:{port}'\ntrusted_proxies = '127.0.0.1'\nrule.limit = '{limit}'\n"
        );
        if has_admin {
            text += "admin = { listen = '127.0.0.1:0', token = 'only-for-this-benchmark' }";
        }
        let config = tempfile::NamedTempFile::new().unwrap();
        fs::write(&config, text).unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap().with_file_name("stipend"));
        command.args(["serve", "--workers", "1", "-c"]).arg(config.path());
        let mut process = Process::start(command);
        process.wait_for_port(port);
        let connect = |_| {
            let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream
        };
        let connections = (0..CONNECTIONS).map(connect).collect();
        Self { process, connections, sent: 0, nanoseconds: 0, _config: config }
    }

    /// Sends requests as `users` addresses in turn. Each must get `status`.
    fn load(&mut self, requests: usize, users: u32, status: &str) {
        let mut response = [0; 1024];
        for _ in 0..requests / CONNECTIONS {
            for connection in &mut self.connections {
                let client = Ipv4Addr::from_bits((10 << 24) + self.sent % users);
                let request = format!(
                    "GET /v1/orders HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: {client}\r\n\r\n"
                );
                connection.write_all(request.as_bytes()).unwrap();
                self.sent += 1;
            }
            for connection in &mut self.connections {
                let length = connection.read(&mut response).unwrap();
                let response = response[..length].trim_ascii_end();
                assert!(response[9..].starts_with(status.as_bytes()) && response.ends_with(b"}"));
            }
        }
    }

    /// Requests for each second of processor time. That includes all the background work since
    /// the last round, also while the other server was measured.
    fn round(&mut self, users: u32, status: &str) -> f64 {
        self.load(REQUESTS, users, status);
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
        let times =
            threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("schedstat")));
        let total = times.map(|line| first_number(&line.unwrap())).sum();
        REQUESTS as f64 * 1e9 / (total - std::mem::replace(&mut self.nanoseconds, total)) as f64
    }

    fn megabytes(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        first_number(status.split_once("VmRSS:").unwrap().1) as f64 * 1024.0 / 1e6
    }
}

fn first_number(text: &str) -> u64 {
    text.split_whitespace().next().unwrap().parse().unwrap()
}

fn main() {
    println!(
        "| Requests | With | Without | Median ratio | Ratio of the totals |\n|---|---|---|---|---|"
    );
    for (name, limit, users, status) in [
        ("Allowed, 10,000 users", "1000000/s", 10_000, "200"),
        ("Refused, one user", "0/s", 1, "429"),
        ("Refused, 100,000 users", "0/s", 100_000, "429"),
    ] {
        let (mut with, mut without) = (Server::start(limit, true), Server::start(limit, false));
        let rates =
            Comparison::run(ROUNDS, || with.round(users, status), || without.round(users, status));
        // A median could leave out the rounds in which the history is written.
        let overall = without.nanoseconds as f64 / with.nanoseconds as f64;
        println!(
            "| {name} | {:.0} | {:.0} | {rates} | {overall:.2}× |",
            rates.ours(),
            rates.peer()
        );
    }

    println!("\n| Users refused | Resident memory |\n|---|---|");
    let mut server = Server::start("0/s", true);
    for _ in 0..4 {
        println!("| {} | {:.0} MB |", server.sent, server.megabytes());
        server.load(250_000 + CONNECTIONS / 2, u32::MAX >> 8, "429");
    }
    println!("| {} | {:.0} MB |", server.sent, server.megabytes());
}
