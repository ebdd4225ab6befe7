//! However a request is framed, the upstream reads at most one, framed in one plain way.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use crate::support::frames::{DATA, END, Frames, MORE};
use crate::support::{Stipend, connect};

const HIDDEN: &str = "GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n";

type Headers<'a> = &'a [(&'a str, &'a str)];

/// Stipend in front of an upstream that panics at any doubt about where a request ends.
struct Rig {
    server: Stipend,
    port: u16,
    upstream: JoinHandle<Vec<(String, String)>>,
}

impl Rig {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let upstream = thread::spawn(move || {
            let streams = listener.incoming().map(|stream| BufReader::new(stream.unwrap()));
            let mut readers = Vec::new();
            for mut stream in streams {
                if stream.fill_buf().is_ok_and(|bytes| bytes == b"END") {
                    break;
                }
                let requests = move || std::iter::from_fn(|| read_request(&mut stream)).collect();
                readers.push(thread::spawn::<_, Vec<_>>(requests));
            }
            readers.into_iter().flat_map(|reader| reader.join().unwrap()).collect()
        });
        let config = format!("upstream = 'http://127.0.0.1:{port}'\nrule.limit = 'unlimited'");
        Self { server: Stipend::start(&config), port, upstream }
    }

    /// The target and the body of each whole request that the upstream read, in order of target.
    fn finish(self) -> Vec<(String, String)> {
        drop(self.server);
        TcpStream::connect(("127.0.0.1", self.port)).unwrap().write_all(b"END").unwrap();
        let mut seen = self.upstream.join().unwrap();
        seen.sort();
        seen
    }
}

fn read_line(stream: &mut impl BufRead) -> Option<String> {
    let mut line = String::new();
    stream.read_line(&mut line).ok().filter(|_| line.ends_with('\n'))?;
    let line = line.strip_suffix("\r\n").filter(|line| !line.contains(['\r', '\0']));
    Some(line.expect("a line that ends in CRLF alone").to_owned())
}

fn read_exactly(stream: &mut impl Read, length: usize) -> Option<String> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).ok().map(|()| String::from_utf8(bytes).unwrap())
}

fn read_request(stream: &mut BufReader<TcpStream>) -> Option<(String, String)> {
    let first = read_line(stream)?;
    let [_, target, "HTTP/1.1"] = first.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{first:?} is not a request line")
    };
    let mut framing = Vec::new();
    while let Some(line) = Some(read_line(stream)?).filter(|line| !line.is_empty()) {
        let name = line.split(':').next().unwrap().replace('_', "-").to_lowercase();
        assert!(!name.contains(char::is_whitespace), "{line:?}");
        framing.extend(["content-length", "transfer-encoding"].contains(&&*name).then_some(line));
    }
    assert!(framing.len() <= 1, "{target} has {framing:?}");
    let mut body = String::new();
    match framing.pop().as_deref() {
        None => {}
        Some("transfer-encoding: chunked") => {
            while let size @ 1.. = usize::from_str_radix(&read_line(stream)?, 16).unwrap() {
                body += &read_exactly(stream, size)?;
                assert_eq!(read_line(stream)?, "");
            }
            assert_eq!(read_line(stream)?, "", "{target} has a trailer");
        }
        Some(line) => {
            let length = line.strip_prefix("content-length: ").and_then(|text| text.parse().ok());
            body = read_exactly(stream, length.unwrap_or_else(|| panic!("{target} has {line:?}")))?;
        }
    }
    let _ = stream.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n");
    Some((target.to_owned(), body))
}

#[test]
fn ambiguous_http1_framing_never_makes_two_requests() {
    let chunked = format!("{:x}\r\n{HIDDEN}\r\n0\r\n\r\n", HIDDEN.len());
    let after_chunks = format!("0\r\n\r\n{HIDDEN}");
    let trailer = "1\r\na\r\n0\r\nContent-Length: 9\r\n\r\n";
    // The headers, where LENGTH is that of what follows them; what follows; the body that arrives.
    let cases: &[(&str, &str, Option<&str>)] = &[
        ("Content-Length: 4\r\nTransfer-Encoding: chunked", &chunked, Some(HIDDEN)),
        ("Transfer-Encoding: chunked\r\nContent-Length: 4", &chunked, Some(HIDDEN)),
        ("Content-Length: LENGTH\r\nTransfer-Encoding: chunked", &after_chunks, Some("")),
        ("Transfer-Encoding: chunked\r\nContent-Length: LENGTH", &after_chunks, Some("")),
        ("Transfer-Encoding:\tCHUNKED", &chunked, Some(HIDDEN)),
        ("Content-Length: LENGTH\r\nContent-Length: LENGTH", HIDDEN, Some(HIDDEN)),
        ("Content-Length: LENGTH\r\nConnection: content-length", HIDDEN, Some(HIDDEN)),
        ("Transfer-Encoding: chunked\r\nConnection: transfer-encoding", &chunked, Some(HIDDEN)),
        ("Content-Length: LENGTH\r\nContent_Length: 0", HIDDEN, Some(HIDDEN)),
        (
            "Content-Length: LENGTH\r\nTransfer_Encoding: chunked",
            &after_chunks,
            Some(&after_chunks),
        ),
        ("Content-Length: LENGTH\r\nExpect: 100-continue", HIDDEN, Some(HIDDEN)),
        ("X-Bare: a\nContent-Length: LENGTH", HIDDEN, Some(HIDDEN)),
        ("Transfer-Encoding: chunked\r\nTrailer: content-length", trailer, Some("a")),
        ("Content-Length: 0\r\nContent-Length: LENGTH", HIDDEN, None),
        ("Content-Length: 0, LENGTH", HIDDEN, None),
        ("Content-Length: -LENGTH", HIDDEN, None),
        ("Content-Length: 0x0", HIDDEN, None),
        ("Content-Length: 18446744073709551616", HIDDEN, None),
        ("Content-Length : LENGTH", HIDDEN, None),
        ("Content-Length:\r\n LENGTH", HIDDEN, None),
        ("X-Bare: a\rContent-Length: LENGTH", HIDDEN, None),
        ("Content-Length: LENGTH\r\nTransfer-Encoding : chunked", &after_chunks, None),
        ("Content-Length: LENGTH\r\nTransfer-Encoding: xchunked", &after_chunks, None),
        ("Content-Length: LENGTH\r\nTransfer-Encoding: identity", &after_chunks, None),
        ("Content-Length: LENGTH\r\nTransfer-Encoding:\r\n chunked", &after_chunks, None),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: identity", &chunked, None),
        ("Transfer-Encoding: identity\r\nTransfer-Encoding: chunked", &chunked, None),
        ("Transfer-Encoding: chunked, chunked", &chunked, None),
        ("Transfer-Encoding: chunked", &format!("1;a\nb\r\n{after_chunks}"), None),
        ("Transfer-Encoding: chunked", &format!("1\r\nab\r\n{after_chunks}"), None),
        ("Transfer-Encoding: chunked", &format!("10000000000000000\r\n\r\n{HIDDEN}"), None),
    ];
    let (rig, mut expected) = (Rig::start(), Vec::new());
    for method in ["GET", "POST"] {
        for (number, (headers, rest, body)) in cases.iter().enumerate() {
            let target = format!("/{method}/{number:02}");
            let headers = headers.replace("LENGTH", &rest.len().to_string());
            // It ends the connection, wherever Stipend takes the request to have ended.
            let last = "\r\n!\r\n\r\n";
            let request = format!("{method} {target} HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n");
            let mut stream = connect(rig.server.port);
            stream.get_mut().write_all([&request, *rest, last].concat().as_bytes()).unwrap();
            let _ = stream.read_to_end(&mut Vec::new());
            expected.extend(body.map(|body| (target, body.to_owned())));
        }
    }
    assert_eq!(rig.finish(), expected);
}

#[test]
fn an_http2_request_never_becomes_two_in_http1() {
    const LENGTH: &str = "content-length";
    let (whole, longer) = (HIDDEN.len().to_string(), (HIDDEN.len() + 1).to_string());
    let after_chunks = format!("0\r\n\r\n{HIDDEN}");
    let injected = format!("a\r\n\r\n{HIDDEN}");
    // The headers; the data, if any follows; the body that arrives.
    let cases: &[(Headers<'_>, Option<&str>, Option<&str>)] = &[
        (&[], Some(HIDDEN), Some(HIDDEN)),
        (&[], Some(&after_chunks), Some(&after_chunks)),
        (&[(LENGTH, &whole)], Some(HIDDEN), Some(HIDDEN)),
        (&[(LENGTH, &whole), (LENGTH, &whole)], Some(HIDDEN), Some(HIDDEN)),
        (&[("content_length", "0")], Some(HIDDEN), Some(HIDDEN)),
        (&[(LENGTH, "")], None, Some("")),
        (&[(LENGTH, &longer)], Some(HIDDEN), None),
        (&[(LENGTH, &whole)], None, None),
        (&[(LENGTH, "1")], Some(&format!("a{HIDDEN}")), None),
        (&[(LENGTH, "0"), (LENGTH, &whole)], Some(HIDDEN), None),
        (&[("transfer-encoding", "chunked")], Some(&after_chunks), None),
        (&[("connection", LENGTH), (LENGTH, &whole)], Some(HIDDEN), None),
        (&[("x-note", &injected)], None, None),
        (&[("x-note: a\r\ntransfer-encoding", "chunked")], Some(&after_chunks), None),
    ];
    let (rig, mut expected) = (Rig::start(), Vec::new());
    let send = |line: &str, headers: Headers<'_>, data: Option<&str>| {
        let mut client = Frames::connect(rig.server.port);
        client.request(1, line, headers, if data.is_some() { MORE } else { END });
        data.inspect(|data| client.send(DATA, END, 1, data.as_bytes()));
        client.next();
    };
    for method in ["GET", "POST"] {
        for (number, (headers, data, body)) in cases.iter().enumerate() {
            let target = format!("/{method}/{number:02}");
            send(&format!("{method} {target}"), headers, *data);
            expected.extend(body.map(|body| (target, body.to_owned())));
        }
    }
    send(&format!("GET / HTTP/1.1\r\nHost: {injected}"), &[], None);
    send("GET\t/hidden\tHTTP/1.1\r\nX: /", &[], None);
    // Its head may go up before the data shows the length to be false, and is then a whole request.
    send("POST /understated", &[(LENGTH, "0")], Some(HIDDEN));
    let mut seen = rig.finish();
    seen.retain(|(target, body)| target != "/understated" || !body.is_empty());
    assert_eq!(seen, expected);
}
