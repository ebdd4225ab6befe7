//! An HTTP/2 client that sends exactly the frames it is told, and never opens a window by itself.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;

use super::connect;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const GO_AWAY: u8 = 7;

pub const MORE: u8 = 0;
pub const END: u8 = 1;
const END_HEADERS: u8 = 4;

pub struct Frames(BufReader<TcpStream>);

pub struct Frame {
    pub kind: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

impl Frames {
    pub fn connect(port: u16) -> Self {
        let mut client = Self(connect(port));
        client.0.get_mut().write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
        client.send(SETTINGS, 0, 0, &[]);
        client
    }

    pub fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        let frame = [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat();
        // The server may have closed on an earlier frame.
        let _ = self.0.get_mut().write_all(&frame);
    }

    /// `line` is a method and a path. Each name and value must be under 127 bytes.
    pub fn request(&mut self, stream: u32, line: &str, headers: &[(&str, &str)], flags: u8) {
        let (method, path) = line.split_once(' ').unwrap();
        let own =
            [(":method", method), (":scheme", "http"), (":authority", "api.test"), (":path", path)];
        let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
        let field =
            |(name, value): &(&str, &str)| [vec![0], literal(name), literal(value)].concat();
        let block: Vec<u8> = own.iter().chain(headers).flat_map(field).collect();
        self.send(HEADERS, flags | END_HEADERS, stream, &block);
    }

    /// The next frame of any stream. `None` when the server ends the connection.
    pub fn next(&mut self) -> Option<Frame> {
        loop {
            let mut head = [0; 9];
            self.0.read_exact(&mut head).ok()?;
            let [a, b, c, kind, _, stream @ ..] = head;
            let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
            self.0.read_exact(&mut payload).ok()?;
            match u32::from_be_bytes(stream) {
                0 if kind == GO_AWAY => return None,
                0 => {}
                stream => return Some(Frame { kind, stream, payload }),
            }
        }
    }
}
