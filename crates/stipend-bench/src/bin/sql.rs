//! The SQL stores beside one prepared `UPDATE` for each decision. Every commit waits for the disk.
//!
//! Arguments choose among `postgres`, `mariadb` and `sqlite`.

use std::sync::Arc;
use std::time::Duration;

use sqlx::{Connection, MySqlConnection, PgConnection, SqliteConnection};
use stipend::store::SqlStore;
use stipend::{BoxError, Charge, Limiter, OnError};
use stipend_bench::callers::{Caller, Load, Ours};
use stipend_testkit::{Database, Engine};
use tokio::runtime::Runtime;
use tokio::sync::Mutex;

const CALLERS: usize = 64;
const ROWS: usize = 10_000;
const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_millis(700);

/// It admits every call, so that every decision is a write. The peers refill at the same rate.
const LIMIT: &str = "1000000000/300d";

const POSTGRES: &str = "
    UPDATE buckets SET
        tokens = least(1e9, tokens + 38.58 * (date_part('epoch', clock_timestamp()) - at)) - 1,
        at = date_part('epoch', clock_timestamp())
    WHERE name = $1 AND tokens + 38.58 * (date_part('epoch', clock_timestamp()) - at) >= 1
    RETURNING tokens";
const MARIADB: &str = "
    UPDATE buckets SET
        tokens = least(1e9, tokens + 38.58 * (unix_timestamp(now(6)) - at)) - 1,
        at = unix_timestamp(now(6))
    WHERE name = ? AND tokens + 38.58 * (unix_timestamp(now(6)) - at) >= 1";
const SQLITE: &str = "
    UPDATE buckets SET
        tokens = min(1e9, tokens + 38.58 * (unixepoch('subsec') - at)) - 1,
        at = unixepoch('subsec')
    WHERE name = ? AND tokens + 38.58 * (unixepoch('subsec') - at) >= 1";

enum Peer {
    Postgres(PgConnection),
    MariaDb(MySqlConnection),
    /// SQLite has one writer, and callers that share a connection never wait for its lock.
    Sqlite(Arc<Mutex<SqliteConnection>>),
}

impl Caller for Peer {
    async fn admits(&mut self, id: &str) -> bool {
        macro_rules! update {
            ($statement:expr, $connection:expr) => {
                sqlx::query($statement).bind(id).execute($connection).await.unwrap().rows_affected()
            };
        }
        1 == match self {
            Self::Postgres(connection) => update!(POSTGRES, connection),
            Self::MariaDb(connection) => update!(MARIADB, connection),
            Self::Sqlite(connection) => update!(SQLITE, &mut *connection.lock().await),
        }
    }
}

async fn peers(database: &Database) -> Result<Vec<Peer>, BoxError> {
    let (name, options) = match database.engine {
        Engine::Postgres => ("text COLLATE \"C\"", "WITH (fillfactor = 50)"),
        Engine::Sqlite => ("text", "WITHOUT ROWID"),
        _ => ("varchar(255)", ""),
    };
    let rows: Vec<_> = (0..ROWS).map(|row| format!("('user-{row}', 1e9, 0)")).collect();
    let columns = format!("name {name} PRIMARY KEY, tokens float8, at float8");
    database.run(&format!("CREATE TABLE buckets ({columns}) {options}")).await;
    database.run(&format!("INSERT INTO buckets VALUES {}", rows.join(","))).await;
    if database.engine == Engine::Postgres {
        database.run("VACUUM ANALYZE").await;
    }
    let (url, mut peers) = (database.url(), Vec::new());
    while peers.len() < CALLERS {
        peers.push(match (database.engine, peers.first()) {
            (_, Some(Peer::Sqlite(shared))) => Peer::Sqlite(shared.clone()),
            (Engine::Sqlite, _) => {
                Peer::Sqlite(Arc::new(Mutex::new(SqliteConnection::connect(&url).await?)))
            }
            (Engine::Postgres, _) => Peer::Postgres(PgConnection::connect(&url).await?),
            _ => Peer::MariaDb(MySqlConnection::connect(&url).await?),
        });
    }
    Ok(peers)
}

async fn instance(database: &Database) -> Result<Ours, BoxError> {
    let limiter = Limiter::builder().store(SqlStore::new(&database.url())?).on_error(OnError::Deny);
    // A disk that stalls should show in the figures, not end the run.
    let (limiter, limit) = (limiter.timeout(Duration::from_secs(5)).build(), LIMIT.parse()?);
    let ids: Vec<_> = (0..ROWS).map(|row| format!("user-{row}")).collect();
    for part in ids.chunks(250) {
        // Far from full, so that no row is pruned, and every decision depends on its row.
        let charges: Vec<_> = part.iter().map(|id| Charge::new(id, limit).cost(100_000)).collect();
        assert!(limiter.take(charges).await?.is_allowed());
    }
    Ok(Ours(limiter, limit))
}

fn compare(runtime: &Runtime, engine: Engine) -> Result<(), BoxError> {
    let database = Database::durable(engine);
    let [other, one] = [(); 2].map(|()| runtime.block_on(instance(&database)));
    let (one, other, peers) = (one?, other?, &mut runtime.block_on(peers(&database))?);
    let load = |callers, keys| Load { runtime, callers, keys, round: ROUND, is_admitted: true };

    println!("| {engine:?} | Stipend | One `UPDATE` a decision | Ratio |\n|---|--:|--:|---|");
    let ours = &mut vec![one.clone(); CALLERS];
    load(1, ROWS).compare("A single caller's latency", ROUNDS, ours, peers);
    load(CALLERS, ROWS).compare("10,000 rows, 64 callers", ROUNDS, ours, peers);
    load(CALLERS, 1).compare("One hot row, 64 callers", ROUNDS, ours, peers);
    if engine == Engine::Postgres {
        let two = &mut [one, other].into_iter().cycle().take(CALLERS).collect();
        load(CALLERS, ROWS).compare("10,000 rows, on two instances", ROUNDS, two, peers);
        load(CALLERS, 1).compare("One hot row, on two instances", ROUNDS, two, peers);
    }
    println!();
    Ok(())
}

fn main() -> Result<(), BoxError> {
    let (runtime, chosen) = (Runtime::new()?, Vec::from_iter(std::env::args().skip(1)));
    for engine in [Engine::Postgres, Engine::MariaDb, Engine::Sqlite] {
        if chosen.is_empty() || chosen.contains(&format!("{engine:?}").to_lowercase()) {
            compare(&runtime, engine)?;
        }
    }
    Ok(())
}
