//! Short rounds of requests from many addresses, for comparing two servers.

use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};

use stipend_testkit::http::{Reply, connect, read_response};

use crate::server::Stipend;
use crate::usage::{processor_seconds, resident_bytes};

/// Many short rounds, so that changes in the machine's speed affect both servers equally.
pub const ROUNDS: usize = 501;
const REQUESTS: usize = 320;
/// Each has one request in flight.
pub const CONNECTIONS: usize = 32;

/// A server, and the connections to it.
pub struct Server {
    stipend: Stipend,
    connections: Vec<BufReader<TcpStream>>,
    /// The requests so far.
    pub sent: u32,
    /// Its processor time in all the rounds so far.
    pub seconds: f64,
    seconds_before: f64,
}

impl Server {
    /// Connects to its main listener.
    pub fn new(stipend: Stipend) -> Self {
        Self::at(stipend.port, stipend)
    }

    /// Connects to the listener at `port`.
    pub fn at(port: u16, stipend: Stipend) -> Self {
        let connections = (0..CONNECTIONS).map(|_| connect(port)).collect();
        let seconds = processor_seconds(stipend.process.id());
        Self { stipend, connections, sent: 0, seconds: 0.0, seconds_before: seconds }
    }

    /// Sends `count` requests, each made from its number.
    fn send(
        &mut self,
        count: usize,
        request: impl Fn(u32) -> String,
        check: impl Fn(&Reply) -> bool,
    ) {
        for _ in 0..count / CONNECTIONS {
            for connection in &mut self.connections {
                connection.get_mut().write_all(request(self.sent).as_bytes()).unwrap();
                self.sent += 1;
            }
            for connection in &mut self.connections {
                assert!(check(&read_response(connection).unwrap()));
            }
        }
    }

    /// Sends requests as `users` addresses in turn. Each must get `status`.
    pub fn load(&mut self, requests: usize, users: u32, status: u16) {
        let request = |number| {
            let client = Ipv4Addr::from_bits((10 << 24) + number % users);
            format!("GET /v1/orders HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: {client}\r\n\r\n")
        };
        self.send(requests, request, |it| it.status == status && it.body.trim_end().ends_with('}'));
    }

    /// Requests for each second of processor time, in a round of [`load`](Self::load).
    pub fn round(&mut self, users: u32, status: u16) -> f64 {
        self.load(REQUESTS, users, status);
        REQUESTS as f64 / self.end_round()
    }

    /// Microseconds of processor time for each of a round of these requests.
    pub fn time(&mut self, request: impl Fn(u32) -> String, check: impl Fn(&Reply) -> bool) -> f64 {
        self.send(REQUESTS, request, check);
        self.end_round() * 1e6 / REQUESTS as f64
    }

    /// The time includes all the background work since the last round, also while the other server
    /// was measured.
    fn end_round(&mut self) -> f64 {
        let total = processor_seconds(self.stipend.process.id()) - self.seconds_before;
        total - std::mem::replace(&mut self.seconds, total)
    }

    /// Its resident memory.
    pub fn megabytes(&self) -> f64 {
        resident_bytes(self.stipend.process.id()) / 1e6
    }
}
