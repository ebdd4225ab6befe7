//! Connects to PostgreSQL, quotes its strings and classifies its errors.

use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use sqlx::error::DatabaseError;
use sqlx::{PgConnection, PgPool, Postgres};

use super::{Connection, Database, Row, Source, fetch};
use crate::model::InvalidValue;
use crate::stores::sql::dialect::{Dialect, read_statements};
use crate::stores::sql::error::Cause;
use crate::stores::sql::{SqlStore, split_time_zone};

static DIALECT: LazyLock<Dialect> = LazyLock::new(|| Dialect {
    name: "PostgreSQL",
    has_row_locks: true,
    identifier_quote: '"',
    push_text,
    cause,
    statements: read_statements(include_str!("postgres.sql")),
});

pub(super) fn from_url(url: &str) -> Result<Arc<dyn Database>, InvalidValue> {
    // The store's statements do not depend on the time zone.
    let (url, _) = split_time_zone(url);
    // PgBouncer rejects a client that sends this setting.
    let mut options = Source::<Postgres>::parse(&url, DIALECT.name)?.extra_float_digits(None);
    if options.get_application_name().is_none() {
        options = options.application_name("stipend");
    }
    Ok(Arc::new(Source::<Postgres>::Options(options)))
}

impl From<PgPool> for SqlStore {
    fn from(pool: PgPool) -> Self {
        Self::with_database(Arc::new(Source::Pool(pool)), None)
    }
}

impl Database for Source<Postgres> {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn open(&self, _may_create: bool) -> BoxFuture<'_, sqlx::Result<Box<dyn Connection>>> {
        Box::pin(async { Ok(Box::new(self.connect().await?) as _) })
    }
}

impl Connection for PgConnection {
    fn run(&mut self, script: String) -> BoxFuture<'_, sqlx::Result<Vec<Row>>> {
        Box::pin(fetch::<_, String>(self, script))
    }
}

/// An `E` string does not depend on the `standard_conforming_strings` setting.
fn push_text(script: &mut String, text: &str) {
    script.push_str("E'");
    match text.bytes().any(|byte| matches!(byte, b'\'' | b'\\')) {
        true => script.push_str(&text.replace('\\', r"\\").replace('\'', "''")),
        false => script.push_str(text),
    }
    script.push('\'');
}

fn cause(error: &dyn DatabaseError) -> Cause {
    let code = error.code().unwrap_or_default();
    match (code.get(..2).unwrap_or_default(), &*code) {
        // Serialization, deadlock, `lock_timeout` and `statement_timeout`.
        (_, "40001" | "40P01" | "55P03" | "57014") => Cause::Contention,
        (_, "25P03") => Cause::Expired,
        (_, "42P01") => Cause::MissingTable,
        // Data, constraints and PL/pgSQL.
        ("22" | "23" | "P0", _) => Cause::Rejected,
        // A prepared statement, the credentials, the database, a name or a privilege is wrong.
        ("26" | "28" | "3D" | "3F" | "42", _) => Cause::Setup,
        _ => Cause::Outage,
    }
}
