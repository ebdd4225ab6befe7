//! The SQL store, on real databases.

mod conditional;
mod connections;
mod faults;
mod locks;
mod own_tables;
mod setup;
mod urls;
mod user_table;
mod wire;

use stipend::store::{SqlStore, UserTable};
use stipend::{Charge, Decision, Limiter, OnError};
use stipend_testkit::{Database, Engine, PATIENCE, eventually};

/// Makes each `async fn NAME(Database)` a test on every server, or on SQLite too.
macro_rules! test_on {
    (servers: $($name:ident),+ $(,)?) => {
        crate::test_on!(postgres, Postgres, [ignore = "needs PostgreSQL"], $($name),+);
        crate::test_on!(mariadb, MariaDb, [ignore = "needs MariaDB"], $($name),+);
        crate::test_on!(mysql, MySql, [ignore = "needs MySQL"], $($name),+);
    };
    (all: $($name:ident),+ $(,)?) => {
        crate::test_on!(sqlite, Sqlite, [cfg(test)], $($name),+);
        crate::test_on!(servers: $($name),+);
    };
    ($module:ident, $engine:ident, [$mark:meta], $($name:ident),+) => {
        mod $module {$(
            #[tokio::test(flavor = "multi_thread")]
            #[$mark]
            async fn $name() {
                super::$name(crate::Database::start(crate::Engine::$engine)).await;
            }
        )+}
    };
}
pub(crate) use test_on;

fn store(database: &Database) -> SqlStore {
    SqlStore::new(&database.url()).unwrap()
}

fn user_store(database: &Database) -> SqlStore {
    store(database).user_table(UserTable::new("user").rule("api"))
}

/// It hides no error, and has time to spare.
fn limiter(store: SqlStore) -> Limiter {
    Limiter::builder().store(store).timeout(PATIENCE).on_error(OnError::Deny).build()
}

fn charge<'a>(id: &'a str, limit: &str) -> Charge<'a> {
    Charge::new(id, limit.parse().unwrap()).rule("api")
}

fn left(decision: &Decision) -> u64 {
    decision.allowance().unwrap().remaining()
}

/// Takes a charge that must pass, and returns what is left.
async fn take(limiter: &Limiter, charge: Charge<'_>) -> u64 {
    let decision = limiter.take(charge).await.unwrap_or_else(|error| panic!("{error:#}"));
    assert!(decision.is_allowed() && !decision.is_fallback(), "{decision:?}");
    left(&decision)
}

/// Yii2's table, with users 1 to 4.
async fn create_users(database: &Database) {
    let sql = r#"
        CREATE TABLE "user" (
            id INT PRIMARY KEY, logins INT DEFAULT 0, allowance INT, allowance_updated_at INT
        );
        INSERT INTO "user" (id) VALUES (1), (2), (3), (4);
    "#;
    database.run(sql).await;
}
