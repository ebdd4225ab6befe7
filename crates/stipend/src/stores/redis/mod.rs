//! The Redis and Valkey store. It decides each batch in one call of a Lua script.

mod cluster;
mod connector;
#[cfg(test)]
mod equivalence;
mod error;
mod node;
mod records;
mod script_input;
mod sentinel;
mod servers;
mod single;
mod tls;
mod url;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use super::encoding::parse_number;
use super::records::Records;
use super::{Batch, Capabilities, Placement, Store, StoreFuture};
use crate::model::time::{SECOND, Timestamp};
use crate::model::{Charge, Error, ErrorKind, InvalidValue, invalid};
use cluster::slot_of;
use connector::{Address, Connector};
use script_input::{TimeRange, pack_calls, pack_takes};
use servers::{Invocation, Script, Servers};
use single::Single;
pub use url::is_redis_url;

static SCRIPTS: LazyLock<Scripts> = LazyLock::new(|| Scripts::after(""));

/// Redis runs all of a script's definitions on every call, so the usual batch has a short one.
struct Scripts {
    take: Script,
    decide: Script,
}

impl Scripts {
    fn after(prefix: &str) -> Self {
        let script = |own| Script::new(&[prefix, include_str!("common.lua"), own].concat());
        Self { take: script(include_str!("take.lua")), decide: script(include_str!("decide.lua")) }
    }
}

/// Keeps allowances in Redis or Valkey: one server, a Sentinel group or a Cluster.
///
/// A batch is one script call and uses the server's clock. Every key but credit has an expiry. On a
/// Cluster or a sharded server, one subject's charges are atomic. Several subjects are charged in turn,
/// and refunded if a later one refuses. A failover can lose recent charges, because replication is
/// asynchronous.
///
/// ```no_run
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), stipend::Error> {
/// use stipend::{Charge, Limit, Limiter, store::RedisStore};
///
/// let store = RedisStore::new("redis://127.0.0.1:6379")?;
/// let limiter = Limiter::builder().store(store).build();
/// limiter.connect().await?;
/// let decision = limiter.take(Charge::new("alice", Limit::per_minute(100))).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RedisStore {
    servers: Arc<Servers>,
    prefix: Arc<str>,
    /// The server's time minus the local time at the last reply, in wrapping microseconds.
    clock_offset: Arc<AtomicU64>,
}

impl RedisStore {
    /// Parses the URL. It does not connect.
    ///
    /// | URL | Servers |
    /// |---|---|
    /// | `redis://HOST:PORT/DATABASE` | One, or a sharded one behind one endpoint |
    /// | `redis+unix:///PATH?db=DATABASE` | One, on a Unix socket |
    /// | `redis+cluster://HOST:PORT,HOST:PORT` | A Cluster, found through the listed nodes |
    /// | `redis+sentinel://HOST:PORT,HOST:PORT/NAME/DATABASE` | The primary that these sentinels name |
    ///
    /// Ports and the database are optional. `USER:PASSWORD@` or `:PASSWORD@` goes before the first
    /// host, and `rediss` in place of `redis` turns on TLS. `valkey` and `valkeys` mean the same.
    /// Options go in the query string:
    ///
    /// | Option | Meaning |
    /// |---|---|
    /// | `prefix` | The same as [`prefix`](Self::prefix) |
    /// | `ca_file` | A PEM file of the authorities or self-signed certificates to trust, in place of the system's |
    /// | `verify` | `full`, the default; `ca` to accept any host name; `none` to accept any certificate |
    /// | `db`, `username`, `password` | The same as in the URL's other parts |
    /// | `cert_file`, `key_file` | PEM files of the client's certificate |
    /// | `sentinel_user`, `sentinel_password` | Credentials for the sentinels |
    ///
    /// # Errors
    ///
    /// Fails if the URL or an option is invalid. The error never quotes the credentials.
    pub fn new(url: &str) -> Result<Self, InvalidValue> {
        match url::parse(url)? {
            (servers, Some(prefix)) => Self::with_servers(servers).prefix(&prefix),
            (servers, None) => Ok(Self::with_servers(servers)),
        }
    }

    /// Uses the application's own client for one server, with its address, credentials and TLS.
    pub fn from_client(client: redis::Client) -> Self {
        let address = Address::of(client.get_connection_info());
        Self::with_servers(Servers::Single(Single::new(address, &Connector::Client(client).into())))
    }

    fn with_servers(servers: Servers) -> Self {
        Self { servers: servers.into(), prefix: "stipend:".into(), clock_offset: Arc::default() }
    }

    /// Sets the prefix of every key. The default is `stipend:`.
    ///
    /// # Errors
    ///
    /// Fails if the prefix contains `{` or `}`, which could put all keys in one Cluster slot.
    pub fn prefix(self, prefix: &str) -> Result<Self, InvalidValue> {
        if prefix.contains(['{', '}']) {
            return Err(invalid!("the key prefix {prefix:?} has a brace; use one like `myapp:`"));
        }
        Ok(Self { prefix: prefix.into(), ..self })
    }

    /// The `maxmemory-policy` of a server that evicts keys, if one does.
    pub(crate) async fn eviction_policy(&self) -> Result<Option<String>, Error> {
        for info in self.servers.memory_info().await? {
            match info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:")) {
                Some("noeviction") => {}
                Some(policy) => return Ok(Some(policy.to_owned())),
                None => return Err(Error::new(ErrorKind::Unavailable, "INFO does not report it")),
            }
        }
        Ok(None)
    }

    /// The script updates the states. The verdicts come from deciding the batch again in Rust, with
    /// the states and the time that the script read.
    async fn decide(&self, batch: &mut Batch, scripts: &Scripts) -> Result<(), Error> {
        let local = Timestamp::from(batch.local_time()).micros();
        let estimate = local.wrapping_add(self.clock_offset.load(Relaxed));
        let mut range = TimeRange::Estimated(Timestamp::from_micros(estimate));
        loop {
            let (script, packed) = match pack_takes(batch) {
                Some(takes) => (&scripts.take, takes),
                None => (&scripts.decide, pack_calls(batch, range)),
            };
            let (prefix, keys, arguments) = (&*self.prefix, batch.keys(), &[packed]);
            let reply: Vec<u8> =
                self.servers.run(&Invocation { script, prefix, keys, arguments }).await?;
            let mut lines = reply.split(|&byte| byte == b'\n').peekable();
            let [Some(seconds), Some(micros)] = [(); 2].map(|()| parse_number(lines.next()?))
            else {
                return Err(Error::new(ErrorKind::Unavailable, "Redis did not give its time"));
            };
            let now = Timestamp::from_micros(seconds.saturating_mul(SECOND)).plus(micros);
            self.clock_offset.store(now.micros().wrapping_sub(local), Relaxed);
            match (lines.peek().is_some() || keys.is_empty(), range) {
                (true, _) => {
                    let states = (0..keys.len()).map(|at| batch.decode(at, lines.next())).collect();
                    batch.decide_states(now, states);
                    return Ok(());
                }
                (false, TimeRange::Estimated(_)) => range = TimeRange::Wide(now),
                (false, TimeRange::Wide(_)) => {
                    return Err(Error::new(ErrorKind::Unavailable, "the Redis clock is unstable"));
                }
            }
        }
    }
}

impl Store for RedisStore {
    fn transact<'a>(&'a self, batch: &'a mut Batch) -> StoreFuture<'a> {
        Box::pin(async move {
            if batch.is_probe {
                self.servers.check_writable(&self.prefix, &batch.keys()[0]).await?;
            }
            self.decide(batch, &SCRIPTS).await
        })
    }

    fn connect(&self) -> StoreFuture<'_> {
        Box::pin(async { Ok(self.servers.connect(&self.prefix).await?) })
    }

    fn capabilities(&self) -> &dyn Capabilities {
        self
    }
}

impl Capabilities for RedisStore {
    fn placement(&self, charges: &[Charge<'_>], index: usize) -> Option<Placement> {
        if self.servers.has_slots() {
            let slot = slot_of(&charges[index].stored_key()).into();
            return Some(Placement { partition: slot, queue: slot });
        }
        // With two queues, the server runs one batch while this process prepares the other. Calls
        // that can be settled all use queue 0, so that takes and releases stay in order.
        let queue = if charges.iter().any(Charge::needs_receipt) {
            0
        } else {
            slot_of(charges[index].key.id) % 2
        };
        Some(Placement { partition: 0, queue: queue.into() })
    }

    fn server(&self, queue: u64) -> u64 {
        match &*self.servers {
            Servers::Cluster(cluster) => {
                cluster.known_owner(queue as u16).map_or(0, |node| node.id)
            }
            Servers::Single(_) | Servers::Sentinel(_) => 0,
        }
    }

    fn records(&self) -> Option<Arc<dyn Records>> {
        Some(Arc::new(self.clone()))
    }

    fn check_all_servers(&self) -> StoreFuture<'_> {
        Box::pin(async { Ok(self.servers.check_primaries(&self.prefix).await?) })
    }

    fn remove<'a>(&'a self, key: &'a str, list: &'a str) -> StoreFuture<'a> {
        Box::pin(async move {
            let (script, prefix) = (&Script::new("redis.call('DEL', KEYS[1])"), &*self.prefix);
            for key in records::sets_of(list).into_iter().chain([key.to_owned()]) {
                let keys = &[key];
                self.servers
                    .run::<()>(&Invocation { script, prefix, keys, arguments: &[] })
                    .await?;
            }
            Ok(())
        })
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
