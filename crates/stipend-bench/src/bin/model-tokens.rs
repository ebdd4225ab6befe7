//! What it costs to count a model's tokens in a stream: processor time against passing the same
//! stream on, and memory with many streams open. Linux only.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use stipend_bench::Comparison;
use stipend_bench::server::Stipend;
use stipend_bench::usage::{processor_seconds, resident_bytes};

const ROUNDS: usize = 11;
const STREAMS_IN_A_ROUND: usize = 10;
const OPEN_STREAMS: usize = 1_000;
const BUDGET: u64 = 1_000_000_000;
const TOKENS_IN_A_STREAM: u64 = 4_030;

const PASSING: &str = "";
const COUNTING: &str = "cost = 'llm'\nsettle = 'llm'";

const PROMPT: &str = r#"{"model":"m","stream":true,"messages":[{"role":"user","content":"Go"}]}"#;

/// About 1 MB, in the form of OpenAI's chat API.
fn events() -> Vec<Vec<u8>> {
    let start = r#"data: {"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1741570283,"model":"gpt-4o","system_fingerprint":"fp_fc9f1d7035","choices":"#;
    let words = [" the", " limit", ",", " of", " each", " customer", ".\\n", " is"];
    let event = |number: usize| {
        let (word, padding) = (words[number * 7 % 11 % 8], number * 7_919 % 100_003);
        let choice =
            format!(r#"{{"index":0,"delta":{{"content":"{word}"}},"finish_reason":null}}"#);
        format!("{start}[{choice}],\"usage\":null,\"obfuscation\":\"{padding:x}\"}}\n\n")
    };
    let usage = r#"{"prompt_tokens":30,"completion_tokens":4000,"total_tokens":4030}"#;
    let end = format!("{start}[],\"usage\":{usage}}}\n\ndata: [DONE]\n\n");
    (0..3_700).map(event).chain([end]).map(String::into_bytes).collect()
}

/// A response with one chunk for each piece, as a list of the writes that send it.
fn response(pieces: &[Vec<u8>], is_compressed: bool) -> Vec<Vec<u8>> {
    let coding = if is_compressed { "Content-Encoding: gzip\r\n" } else { "" };
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n{coding}\
         Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
    );
    let (mut bodies, mut encoder) = (Vec::new(), GzEncoder::new(Vec::new(), Compression::fast()));
    for piece in pieces {
        if is_compressed {
            encoder.write_all(piece).and_then(|()| encoder.flush()).unwrap();
        }
        bodies.push(if is_compressed { std::mem::take(encoder.get_mut()) } else { piece.clone() });
    }
    bodies.extend(is_compressed.then(|| encoder.finish().unwrap()));
    let chunk =
        |body: &Vec<u8>| [format!("{:x}\r\n", body.len()).as_bytes(), body, b"\r\n"].concat();
    [head.into_bytes()].into_iter().chain(bodies.iter().chain([&Vec::new()]).map(chunk)).collect()
}

/// Answers each request with these writes, and hands over its connection, still open.
fn upstream(writes: Vec<Vec<u8>>) -> (u16, Receiver<TcpStream>) {
    let (listener, (sender, answered)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            stream.set_nodelay(true).unwrap();
            let mut request = BufReader::new(&stream);
            request.by_ref().lines().map_while(Result::ok).find(String::is_empty);
            request.read_exact(&mut [0; PROMPT.len()]).unwrap();
            writes.iter().for_each(|bytes| stream.write_all(bytes).unwrap());
            let _ = sender.send(stream);
        }
    });
    (port, answered)
}

fn stipend(upstream: u16, rule: &str) -> Stipend {
    Stipend::start(&format!(
        "listen = PORT\nupstream = 'http://127.0.0.1:{upstream}'\nstore.url = 'memory'\n\
         [[rule]]\nlimit = '{BUDGET}/year'\n{rule}"
    ))
}

/// Starts a call. Returns the rest of its response, and what remains of the budget.
fn call(server: &Stipend) -> (BufReader<TcpStream>, u64) {
    let mut stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let request = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\
         Content-Length: {}\r\n\r\n{PROMPT}",
        PROMPT.len()
    );
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = BufReader::with_capacity(64 << 10, stream);
    let lines = response.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let remaining = head.iter().find_map(|line| line.strip_prefix("x-rate-limit-remaining: "));
    (response, remaining.expect("an admission").parse().unwrap())
}

/// The server's processor time for one stream, in milliseconds.
fn round(server: &Stipend, answered: &Receiver<TcpStream>, cost: u64) -> f64 {
    let (before, mut remaining) = (processor_seconds(server.process.id()), Vec::new());
    for _ in 0..STREAMS_IN_A_ROUND {
        let (mut response, left) = call(server);
        std::io::copy(&mut response, &mut std::io::sink()).unwrap();
        answered.recv().unwrap();
        remaining.push(left);
    }
    assert_eq!(remaining[0] - remaining[1], cost, "the cost of a stream");
    (processor_seconds(server.process.id()) - before) * 1e3 / STREAMS_IN_A_ROUND as f64
}

fn processor_time(name: &str, pieces: &[Vec<u8>], is_compressed: bool) {
    let (port, answered) = upstream(response(pieces, is_compressed));
    let (counting, passing) = (stipend(port, COUNTING), stipend(port, PASSING));
    let times = Comparison::run(
        ROUNDS,
        || round(&counting, &answered, TOKENS_IN_A_STREAM),
        || round(&passing, &answered, 1),
    );
    println!("| {name} | {:.2} | {:.2} | {times} |", times.ours(), times.peer());
}

/// The server's resident megabytes, when each stream has passed 200 events and is still open.
fn memory(events: &[Vec<u8>], rule: &str, is_compressed: bool) -> f64 {
    let writes = response(&events[..300], is_compressed)[..=200].to_vec();
    let least = writes[1..].iter().map(Vec::len).sum::<usize>() * 3 / 4;
    let (port, _answered) = upstream(writes);
    let server = stipend(port, rule);
    let open = |_| {
        let mut response = call(&server).0;
        response.read_exact(&mut vec![0; least]).unwrap();
        response
    };
    let _streams: Vec<_> = (0..OPEN_STREAMS).map(open).collect();
    resident_bytes(server.process.id()) / 1e6
}

fn main() {
    rlimit::increase_nofile_limit(4 * OPEN_STREAMS as u64).unwrap();
    let events = events();
    let large: Vec<_> = events.concat().chunks(64 << 10).map(Vec::from).collect();
    println!("| Processor time for 1 MB, in ms | Counting | Passing | Ratio |\n|---|--:|--:|---|");
    processor_time("One event in each piece", &events, false);
    processor_time("The same, in gzip", &events, true);
    processor_time("Pieces of 64 KiB", &large, false);
    processor_time("The same, in gzip", &large, true);

    println!("\n| Memory with 1,000 open streams, in MB | Counting | Passing |\n|---|--:|--:|");
    for (name, is_compressed) in [("Plain", false), ("In gzip", true)] {
        let [counting, passing] = [COUNTING, PASSING].map(|it| memory(&events, it, is_compressed));
        println!("| {name} | {counting:.0} | {passing:.0} |");
    }
}
