//! Load on loopback: as much as wrk can send, or a steady rate.

use std::io::Write;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use stipend_bench::usage::processor_seconds;
use stipend_testkit::Process;
use stipend_testkit::http::{connect, read_response};
use tempfile::NamedTempFile;

use crate::servers::Server;

const STEADY_CONNECTIONS: u32 = 16;

/// One second of wrk's load.
pub struct Throughput {
    pub requests: usize,
    pub refused: usize,
    pub processor_seconds: f64,
}

pub fn flood(server: &Server, keys: usize, first_key: usize) -> Throughput {
    let script = NamedTempFile::new().unwrap();
    std::fs::write(&script, include_str!("keys.lua")).unwrap();
    let before = processor_seconds(server.process.id());
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", "-c64", "-d1s", "-s"]).arg(script.path());
    wrk.args([
        format!("http://127.0.0.1:{}", server.port),
        "--".into(),
        keys.to_string(),
        first_key.to_string(),
    ]);
    let report = String::from_utf8(wrk.output().expect("wrk").stdout).unwrap();
    assert!(!report.contains("Socket errors"), "{report}");
    let figure = |words: &str| {
        let line = report.lines().find(|line| line.contains(words))?;
        line.split_whitespace().find_map(|word| word.parse().ok())
    };
    Throughput {
        requests: figure("requests in").expect("a report from wrk"),
        refused: figure("Non-2xx").unwrap_or(0),
        processor_seconds: processor_seconds(server.process.id()) - before,
    }
}

/// The server's system calls for each request of a flood, as strace counts them.
pub fn system_calls(server: &Server) -> f64 {
    let mut strace = Command::new("strace");
    strace.args(["-c", "-U", "calls", "-f", "-p", &server.process.id().to_string()]);
    let mut strace = Process::start(strace);
    strace.wait_for_log(0, "attached");
    let requests = flood(server, 1, 0).requests;
    strace.stop("INT");
    let total = |line: &str| line.strip_suffix("total")?.trim().parse::<f64>().ok();
    strace.log().lines().find_map(total).expect("a total from strace") / requests as f64
}

/// The 99th percentile of latency over one second at `rate`, in microseconds. It is counted from
/// when each request was due, so a stall also counts against the requests that it delayed.
pub fn p99_at(server: &Server, rate: u32) -> f64 {
    let (gap, start) = (Duration::from_secs(1) / rate, Instant::now() + Duration::from_millis(50));
    let call_steadily = |connection: u32| {
        let mut stream = connect(server.port);
        let mut call = |due: Instant| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            stream
                .get_mut()
                .write_all(b"GET /v1/orders HTTP/1.1\r\nHost: api\r\nX-Key: user-0\r\n\r\n")
                .unwrap();
            assert!(read_response(&mut stream).unwrap().body.ends_with("Hello"));
            due.elapsed()
        };
        call(Instant::now());
        (connection..rate)
            .step_by(STEADY_CONNECTIONS as usize)
            .map(|turn| call(start + gap * turn))
            .collect::<Vec<_>>()
    };
    let mut latencies: Vec<Duration> = thread::scope(|scope| {
        let callers: Vec<_> =
            (0..STEADY_CONNECTIONS).map(|at| scope.spawn(move || call_steadily(at))).collect();
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    latencies.sort();
    latencies[latencies.len() * 99 / 100].as_secs_f64() * 1e6
}
