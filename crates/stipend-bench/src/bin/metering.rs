//! What metering costs a request, and the time and memory of a month's report.
//!
//!     metering [KEYS [ROUNDS]]     100,000 keys and 2,001 rounds by default
//!
//! It needs Redis. Linux only.

use std::fmt::Write;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, UNIX_EPOCH};

use stipend::internal::{LimiterParts, Page, Record};
use stipend::store::RedisStore;
use stipend::{Clock, Limiter};
use stipend_bench::Comparison;
use stipend_bench::load::Server;
use stipend_bench::server::{Stipend, program};
use stipend_bench::usage::peak_resident_bytes;
use stipend_testkit::free_port;
use stipend_testkit::redis::Redis;

const TOKEN: &str = "only-for-this-benchmark";
const JOURNAL: &str = "usage-1/journal";
const DAY: u64 = 86_400;

fn start(redis: &Redis, settings: &str, meter: bool) -> Stipend {
    Stipend::start(&format!(
        "listen = PORT\n{settings}\nstore = {{ url = '{}', timeout = '10s' }}\ntrusted_proxies = '127.0.0.1'
         rule = {{ by = 'ip', limit = '1000000000/month', meter = {meter} }}",
        redis.url()
    ))
}

fn throughput(rounds: usize) {
    let upstream = Stipend::start("listen = PORT\nrule.limit = 'unlimited'");
    let proxying = format!("upstream = 'http://127.0.0.1:{}'", upstream.port);
    println!(
        "| Requests a processor second | With | Without | Ratio | Of the totals |\n|---|--:|--:|---|---|"
    );
    for (name, settings, keys) in [
        ("Proxied, 10,000 keys", &*proxying, 10_000),
        ("With no upstream, 1,000 keys", "", 1_000),
        ("With no upstream, 10,000 keys", "", 10_000),
    ] {
        let stores = [(); 2].map(|()| Redis::start(&[]));
        let mut with = Server::new(start(&stores[0], settings, true));
        let mut without = Server::new(start(&stores[1], settings, false));
        let rates = Comparison::run(rounds, || with.round(keys, 200), || without.round(keys, 200));
        let (ours, peer, totals) = (rates.ours(), rates.peer(), without.seconds / with.seconds);
        println!("| {name} | {ours:.0} | {peer:.0} | {rates} | {totals:.2}× |");
    }
}

/// Writes 30 days to the journal, in the form of docs/internals/formats.md. Each key has used every
/// day, and ten hours of each of the last seven. Returns once a server has merged it all.
async fn fill(redis: &Redis, keys: usize) {
    let limiter = Limiter::builder().store(RedisStore::new(&redis.url()).unwrap()).build();
    limiter.connect().await.unwrap();
    let records = LimiterParts::of(&limiter).records;
    let end = Clock::system().now().duration_since(UNIX_EPOCH).unwrap().as_secs() / DAY * DAY;
    let mut cells: String = (0..23).map(|day| format!(" d{day}:1200:48000")).collect();
    for hour in (23..30).flat_map(|day| day * 24 + 8..day * 24 + 18) {
        write!(cells, " h{hour}:120:4800").unwrap();
    }
    for first in (0..keys).step_by(6) {
        let line = |id| format!("user={id} default {} {end}{cells}\n", end - 30 * DAY);
        let record = Record {
            list: JOURNAL.into(),
            key: format!("benchmark.{:012}", first + 1),
            value: (first..keys.min(first + 6)).map(line).collect(),
            lifetime: Duration::from_hours(1),
            keep: usize::MAX,
        };
        records.put(vec![record]).await.unwrap();
    }
    let _merging = start(redis, "", true);
    let deadline = Instant::now() + Duration::from_secs(600);
    while !records.page(JOURNAL, Page::ALL_KEYS).await.unwrap().records.is_empty() {
        assert!(Instant::now() < deadline, "the journal was not merged");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn report(redis: &Redis, keys: usize) {
    println!(
        "\n| Report of {keys} keys | Rows | Time | Server's peak memory | Command's |\n|---|--:|--:|--:|--:|"
    );
    for (flags, rows_per_key) in [("--csv", 1), ("--csv --per period", 1), ("--csv --per day", 30)]
    {
        let port = free_port();
        let admin = format!("admin = {{ listen = '127.0.0.1:{port}', token = '{TOKEN}' }}");
        let mut server = start(redis, &admin, true);
        server.process.wait_for_port(port);
        let mut command = Command::new(program());
        command
            .args(["usage", "--admin", &format!("http://127.0.0.1:{port}")])
            .args(flags.split(' '));
        let began = Instant::now();
        let mut child =
            command.env("STIPEND_ADMIN_TOKEN", TOKEN).stdout(Stdio::piped()).spawn().unwrap();
        let (mut rows, mut cost, mut own_peak) = (0, 0, 0.0);
        for line in BufReader::new(child.stdout.take().unwrap()).lines().skip(1) {
            // The rest of the output is more than a pipe holds, so the command still runs.
            if rows + 1_900 == keys * rows_per_key {
                own_peak = peak_resident_bytes(child.id()) / 1e6;
            }
            rows += 1;
            cost += line.unwrap().rsplit(',').next().unwrap().parse::<usize>().unwrap();
        }
        assert!(child.wait().unwrap().success());
        assert_eq!((rows, cost), (keys * rows_per_key, keys * 30 * 48_000));
        let (time, peak) =
            (began.elapsed().as_secs_f64(), peak_resident_bytes(server.process.id()) / 1e6);
        println!("| `usage {flags}` | {rows} | {time:.1} s | {peak:.0} MB | {own_peak:.0} MB |");
    }
}

fn main() {
    let mut numbers = std::env::args().skip(1).map(|number| number.parse().expect("a number"));
    let (keys, rounds) = (numbers.next().unwrap_or(100_000), numbers.next().unwrap_or(2_001));
    assert!(keys >= 2_000, "name at least 2000 keys");
    throughput(rounds);
    let redis = Redis::start(&[]);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(fill(&redis, keys));
    report(&redis, keys);
}
