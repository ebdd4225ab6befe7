//! Decisions a second through `stipend serve` with a monthly quota: in the state file, and in memory.
//!
//! The state file is under `TMPDIR`.

use std::io::Write;
use std::time::{Duration, Instant};

use stipend_bench::Comparison;
use stipend_bench::server::Stipend;
use stipend_testkit::http::{connect, skip_response};

const CALLERS: usize = 64;
const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_secs(1);

/// It admits every call, so that every decision is a write. `deny` makes an outage end the run.
const CONFIG: &str = "listen = PORT
    rule = { by = 'header:X-Key', limit = '1000000000/month', on_error = 'deny' }";

/// Each caller has a connection, and calls again as soon as its answer is read.
fn measure(stipend: &Stipend, keys: usize) -> f64 {
    let mut connections: Vec<_> = (0..CALLERS).map(|_| connect(stipend.port)).collect();
    let (start, mut sent) = (Instant::now(), 0_usize);
    while start.elapsed() < ROUND {
        for connection in &mut connections {
            if sent >= CALLERS {
                assert_eq!(skip_response(connection).expect("a response"), 200);
            }
            // A prime, so that the calls visit all keys out of order.
            let key = sent * 7_919 % keys;
            let request = format!("GET / HTTP/1.1\r\nHost: api\r\nX-Key: {key}\r\n\r\n");
            connection.get_mut().write_all(request.as_bytes()).expect("a connection");
            sent += 1;
        }
    }
    (sent - CALLERS) as f64 / start.elapsed().as_secs_f64()
}

fn main() {
    let file = Stipend::start(CONFIG);
    let memory = Stipend::start(&format!("store.url = 'memory'\n{CONFIG}"));
    println!("| Work | State file | Memory | Ratio |\n|---|--:|--:|---|");
    for (work, keys) in [("64 callers, one key", 1), ("64 callers, 10,000 keys", 10_000)] {
        let rates = Comparison::run(ROUNDS, || measure(&file, keys), || measure(&memory, keys));
        println!("| {work} | {:.0}/s | {:.0}/s | {rates} |", rates.ours(), rates.peer());
    }
}
