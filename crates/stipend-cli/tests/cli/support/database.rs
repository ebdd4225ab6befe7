//! Real databases, for tests that have no runtime.

use stipend_testkit::Database;

/// Runs statements, and returns each row as its columns between `|`.
pub fn sql(database: &Database, statements: &str) -> Vec<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(database.run(statements))
}

/// Makes each `fn NAME(Database)` a test on every database.
macro_rules! test_on_databases {
    ($($name:ident),+ $(,)?) => {
        test_on_databases!(sqlite, Sqlite, [cfg(test)], $($name),+);
        test_on_databases!(postgres, Postgres, [ignore = "needs PostgreSQL"], $($name),+);
        test_on_databases!(mariadb, MariaDb, [ignore = "needs MariaDB"], $($name),+);
        test_on_databases!(mysql, MySql, [ignore = "needs MySQL"], $($name),+);
    };
    ($module:ident, $engine:ident, [$mark:meta], $($name:ident),+) => {
        mod $module {$(
            #[test]
            #[$mark]
            fn $name() {
                super::$name(stipend_testkit::Database::start(stipend_testkit::Engine::$engine));
            }
        )+}
    };
}
pub(crate) use test_on_databases;
