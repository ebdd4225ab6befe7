//! An HTTP/1.1 client that sends exactly what it is told, however odd.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};
use stipend_testkit::PATIENCE;

/// One request, sent on a new connection each time.
#[derive(Clone)]
#[must_use]
pub struct Call {
    port: u16,
    source: Ipv4Addr,
    head: String,
    body: Vec<u8>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Call {
    pub fn new(port: u16, method: &str, target: &str) -> Self {
        Self {
            port,
            source: Ipv4Addr::LOCALHOST,
            head: format!("{method} {target} HTTP/1.1\r\n"),
            body: Vec::new(),
        }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head += &format!("{name}: {value}\r\n");
        self
    }

    /// Sends from 127.0.0.`host`, as another client.
    pub fn sent_from(self, host: u8) -> Self {
        Self { source: Ipv4Addr::new(127, 0, 0, host), ..self }
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("Authorization", &format!("Bearer {token}"))
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let call = self.header("Content-Length", &body.len().to_string());
        Self { body, ..call }
    }

    /// Sends the request, and leaves the response unread.
    pub fn open(&self) -> BufReader<TcpStream> {
        let has = |name: &str| self.head.to_lowercase().contains(&format!("\n{name}:"));
        let host = if has("host") { "" } else { "Host: api.test\r\n" };
        let close = if has("connection") { "" } else { "Connection: close\r\n" };
        let mut stream = connect_from(self.source, self.port);
        let head = format!("{}{host}{close}\r\n", self.head);
        // A server may answer and close before it has read all of a request that it refuses.
        let _ = stream.get_mut().write_all(&[head.as_bytes(), &self.body].concat());
        stream
    }

    pub fn send(&self) -> Reply {
        let mut stream = self.open();
        let mut reply = read_head(&mut stream);
        if !self.head.starts_with("HEAD") {
            reply.read_body(&mut stream);
        }
        reply
    }

    pub fn status(&self) -> u16 {
        self.send().status
    }

    pub fn statuses(&self, count: usize) -> Vec<u16> {
        (0..count).map(|_| self.status()).collect()
    }

    /// How many of `count` calls get 200. The rest must get 429.
    #[track_caller]
    pub fn passed(&self, count: usize) -> usize {
        let statuses = self.statuses(count);
        assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
        statuses.into_iter().filter(|&status| status == 200).count()
    }
}

pub fn connect(port: u16) -> BufReader<TcpStream> {
    connect_from(Ipv4Addr::LOCALHOST, port)
}

fn connect_from(source: Ipv4Addr, port: u16) -> BufReader<TcpStream> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    if source != Ipv4Addr::LOCALHOST {
        socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
    }
    socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).unwrap();
    let stream = TcpStream::from(socket);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    BufReader::new(stream)
}

fn read_line(stream: &mut impl BufRead) -> String {
    let mut line = String::new();
    stream.read_line(&mut line).unwrap();
    line.trim_end().to_owned()
}

pub fn read_head(stream: &mut impl BufRead) -> Reply {
    let first = read_line(stream);
    let status = first
        .split(' ')
        .nth(1)
        .unwrap_or_else(|| panic!("no status in {first:?}"))
        .parse()
        .unwrap();
    let lines = std::iter::repeat_with(|| read_line(stream)).take_while(|line| !line.is_empty());
    let split = |line: String| {
        line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
    };
    Reply { status, headers: lines.filter_map(split).collect(), body: String::new() }
}

impl Reply {
    pub fn read_body(&mut self, stream: &mut impl BufRead) {
        if self.header("transfer-encoding").is_none() {
            let length =
                self.header("content-length").map_or(u64::MAX, |length| length.parse().unwrap());
            stream
                .take(if self.status == 204 { 0 } else { length })
                .read_to_string(&mut self.body)
                .unwrap();
            return;
        }
        while let size @ 1.. = u64::from_str_radix(&read_line(stream), 16).unwrap() {
            stream.take(size).read_to_string(&mut self.body).unwrap();
            read_line(stream);
        }
        read_line(stream);
    }

    /// A header, which must not appear twice.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut values = self.headers.iter().filter(|(known, _)| known.eq_ignore_ascii_case(name));
        let value = values.next().map(|(_, value)| value.as_str());
        assert!(values.next().is_none(), "{name} appears twice in {self:?}");
        value
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        self.header(name).unwrap_or_else(|| panic!("no {name} in {self:?}")).parse().unwrap()
    }

    /// `X-Rate-Limit-Limit` and `-Remaining`.
    #[track_caller]
    pub fn quota(&self) -> (u64, u64) {
        (self.number("x-rate-limit-limit"), self.number("x-rate-limit-remaining"))
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}
