//! The Redis store beside one script call for each decision, on a server of its own.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{Client, IntoConnectionInfo};
use stipend::store::RedisStore;
use stipend::{BoxError, Limit, Limiter};
use stipend_bench::callers::{Caller, Load, Ours};
use stipend_testkit::redis::{Cluster, Redis};
use tokio::runtime::Runtime;

const ROUNDS: usize = 15;
const ROUND: Duration = Duration::from_millis(300);
const FLOOD: Duration = Duration::from_secs(3);
const MAX_CALLERS: usize = 256;

/// One request a second, with room for every call, so that each decision reads and writes a state.
const INTERVAL_MICROS: u64 = 1_000_000;
const CAPACITY: u64 = 1_000_000_000;

/// All callers share one connection, on which the client pipelines their calls.
#[derive(Clone)]
struct Peer(MultiplexedConnection, Arc<str>);

impl Caller for Peer {
    async fn admits(&mut self, id: &str) -> bool {
        let mut call = redis::cmd("EVALSHA");
        call.arg(&*self.1).arg(1).arg(id).arg(INTERVAL_MICROS).arg(CAPACITY);
        let (passes, _, _): (bool, u64, u64) =
            call.query_async(&mut self.0).await.expect("a reply");
        passes
    }
}

impl Peer {
    async fn connect(url: &str) -> redis::RedisResult<Self> {
        let tcp = TcpSettings::default().set_nodelay(true);
        let client = Client::open(url.into_connection_info()?.set_tcp_settings(tcp))?;
        let mut connection = client.get_multiplexed_async_connection().await?;
        let hash =
            redis::Script::new(include_str!("redis.lua")).load_async(&mut connection).await?;
        Ok(Self(connection, hash.into()))
    }
}

async fn callers(url: &str, limit: Limit) -> Result<Vec<Ours>, BoxError> {
    let limiter = Limiter::builder().store(RedisStore::new(url)?).build();
    limiter.connect().await?;
    Ok(vec![Ours(limiter, limit); MAX_CALLERS])
}

fn main() -> Result<(), BoxError> {
    let (server, runtime) = (Redis::start(&[]), &Runtime::new()?);
    let limit = Limit::new(1, Duration::from_micros(INTERVAL_MICROS))?.with_burst(CAPACITY)?;
    let mut ours = runtime.block_on(callers(&server.url(), limit))?;
    let mut peers = vec![runtime.block_on(Peer::connect(&server.url()))?; MAX_CALLERS];
    let load = |callers, keys| Load { runtime, callers, keys, round: ROUND, is_admitted: true };
    let works = [
        ("A single caller's latency", load(1, 1)),
        ("One hot key, 64 callers", load(64, 1)),
        ("10,000 keys, 64 callers", load(64, 10_000)),
        ("10,000 keys, 256 callers", load(256, 10_000)),
    ];

    println!("| Work | Stipend | One script call a decision | Ratio |\n|---|--:|--:|---|");
    for (name, work) in works {
        work.compare(name, ROUNDS, &mut ours, &mut peers);
    }

    let mut refused = runtime.block_on(callers(&server.url(), Limit::per_hour(1)))?;
    assert!(runtime.block_on(refused[0].admits("user-0")));
    server.run::<()>("CONFIG RESETSTAT");
    let flood = Load { round: FLOOD, is_admitted: false, ..load(64, 1) };
    let (calls, scripts) = (flood.run(&mut refused) * FLOOD.as_secs_f64(), server.calls("evalsha"));
    println!("\nA refused flood: {scripts} scripts for {calls:.0} calls.\n");

    let cluster = Cluster::start(&[]);
    let mut sharded = runtime.block_on(callers(&cluster.url(), limit))?;
    println!("| Work | Stipend on three shards | On one Redis | Ratio |\n|---|--:|--:|---|");
    for (name, work) in works {
        work.compare(name, ROUNDS / 2, &mut sharded, &mut ours);
    }
    Ok(())
}
