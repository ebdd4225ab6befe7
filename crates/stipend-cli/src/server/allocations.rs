//! Counts the allocations of one request through the whole server, including hyper's.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::*;
use crate::config::Flags;

const REQUESTS: u64 = 500;

/// Reads a head, and returns the length of the body after it.
fn read_head(stream: &mut impl BufRead) -> Option<u64> {
    let mut length = 0;
    loop {
        match stream.lines().next()?.ok()?.split_once(": ") {
            Some(("content-length", value)) => length = value.parse().unwrap(),
            _ if stream.fill_buf().ok()?.starts_with(b"\r\n") => break,
            _ => {}
        }
    }
    stream.consume(2);
    Some(length)
}

/// The server runs on this thread, which is the one that is counted.
fn allocations_per_request(limit: &str) -> u64 {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let text = format!(
        "store.url = 'memory'\nlisten = '127.0.0.1:0'\nupstream = 'http://{}'\nrule = {{ by = 'header:X-Key', limit = '{limit}' }}",
        upstream.local_addr().unwrap()
    );
    thread::spawn(move || {
        for mut stream in upstream.incoming().flatten().map(BufReader::new) {
            thread::spawn(move || {
                while read_head(&mut stream).is_some() {
                    let response = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nServer: a\r\n\r\nok";
                    stream.get_mut().write_all(response).unwrap();
                }
            });
        }
    });
    let source = ConfigSource::new(Some("".into()), Flags::default()).unwrap();
    let config = LoadedConfig::parse(&source, &text).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let address = runtime.block_on(async {
        let manager = ConnectionManager::start(&config).unwrap();
        listen(&Engine::start(config).await.unwrap(), &manager).await.unwrap().main
    });
    let crate::config::Listen::Tcp(address) = address else { unreachable!() };
    let call = move || {
        let mut stream = BufReader::new(TcpStream::connect(address).unwrap());
        for _ in 0..REQUESTS {
            let request =
                b"GET /v1/orders HTTP/1.1\r\nHost: api\r\nX-Key: 7\r\nAccept: */*\r\n\r\n";
            stream.get_mut().write_all(request).unwrap();
            let length = read_head(&mut stream).unwrap();
            std::io::copy(&mut (&mut stream).take(length), &mut std::io::sink()).unwrap();
        }
    };
    let serve = || runtime.block_on(runtime.spawn_blocking(call)).unwrap();
    serve();
    allocation_counter::measure(serve).count_total / REQUESTS
}

#[test]
fn a_request_that_passes_allocates_little() {
    let count = allocations_per_request("1000000/day");
    // Two are hyper's room for a response of over 100 headers.
    assert!((1..=20).contains(&count), "{count}");
}

#[test]
fn a_refusal_allocates_little() {
    let count = allocations_per_request("1/day");
    // One is the box that saves hyper from moving the request's future.
    assert!((1..=14).contains(&count), "{count}");
}
