//! An application's own connection to its database.

use sqlx::{AssertSqlSafe, ColumnIndex, Connection as _, Decode, Row};

use super::Engine;

/// A connection on which `"name"` quotes a name, whatever the database.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Connection {
    Sqlite(sqlx::SqliteConnection),
    Postgres(sqlx::PgConnection),
    MySql(sqlx::MySqlConnection),
}

impl Connection {
    pub(super) async fn open(engine: Engine, url: String) -> Self {
        let connecting = async {
            Ok::<_, sqlx::Error>(match engine {
                Engine::Sqlite => {
                    let mut file = sqlx::SqliteConnection::connect(&(url + "?mode=rwc")).await?;
                    sqlx::raw_sql("PRAGMA busy_timeout = 60000").execute(&mut file).await?;
                    Self::Sqlite(file)
                }
                Engine::Postgres => Self::Postgres(sqlx::PgConnection::connect(&url).await?),
                Engine::MariaDb | Engine::MySql => {
                    let mut server = sqlx::MySqlConnection::connect(&url).await?;
                    let standard_quotes = "SET sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES')";
                    sqlx::raw_sql(standard_quotes).execute(&mut server).await?;
                    Self::MySql(server)
                }
            })
        };
        connecting.await.expect("a connection")
    }

    /// Runs statements, and returns each row as its columns between `|`.
    pub async fn run(&mut self, sql: &str) -> Vec<String> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql));
        let rows = match self {
            Self::Sqlite(connection) => script.fetch_all(connection).await.map(lines),
            Self::Postgres(connection) => script.fetch_all(connection).await.map(lines),
            Self::MySql(connection) => script.fetch_all(connection).await.map(lines),
        };
        rows.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }
}

fn lines<R: Row>(rows: Vec<R>) -> Vec<String>
where
    usize: ColumnIndex<R>,
    String: for<'r> Decode<'r, R::Database>,
{
    let line = |row: R| {
        let column = |index| row.get_unchecked::<Option<String>, _>(index).unwrap_or("NULL".into());
        (0..row.len()).map(column).collect::<Vec<_>>().join("|")
    };
    rows.into_iter().map(line).collect()
}
