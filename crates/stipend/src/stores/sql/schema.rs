//! Creates Stipend's tables, and checks them and the user table before the first decision.

use std::sync::Arc;

use super::Driver;
use super::error::{Cause, Failure};
use super::file_lock::is_dedicated_file;
use super::session::Session;
use super::user_table::CheckedTable;
use crate::model::Error;

pub(super) const VERSION: u64 = 1;

/// The result of checking the tables.
pub(super) struct Schema {
    pub(super) user_table: Option<CheckedTable>,
}

/// Every batch reads the version again, so a process stops writing once another has migrated.
pub(super) fn check_version(stored: &str) -> Result<(), Failure> {
    let problem = match stored.parse::<u64>() {
        Ok(VERSION) => return Ok(()),
        Ok(version) if version > VERSION => format!(
            "has version {version}, from a newer Stipend; this one supports version {VERSION}"
        ),
        _ => format!("contains {stored:?}, which is not a valid version"),
    };
    Err(Failure::setup(format!("`stipend_schema` {problem}")))
}

impl Driver {
    pub(super) async fn connect(self: &Arc<Self>) -> Result<(), Error> {
        self.maintain();
        self.reopen(&self.background_slot).await?;
        let mut session = self.session(&self.background_slot).await;
        let prepared = self.prepare(&mut session).await;
        self.file_lock.detect_outage(&mut session, prepared).await?;
        // Connect now, because a decision's time-out may be too short for a handshake.
        self.reopen(&self.main_slot).await?;
        if self.dialect().has_row_locks {
            self.reopen(&self.waiting_slot).await?;
        }
        Ok(())
    }

    pub(super) async fn schema(&self, session: &mut Session<'_>) -> Result<Arc<Schema>, Failure> {
        let known = self.schema.read().clone();
        match known {
            Some(schema) => Ok(schema),
            None => self.prepare(session).await,
        }
    }

    /// Background writes call this first, since without traffic no batch would detect a migration.
    pub(super) async fn confirm_version(&self, session: &mut Session<'_>) -> Result<(), Failure> {
        let rows = session.read(&self.dialect().sql("read_version", &[])).await?;
        check_version(rows.first().map_or("", |row| row.text(0)))
    }

    /// If a changed table could have caused the failure, the next use checks the tables again.
    pub(super) fn on_failure(&self, failure: Failure) -> Error {
        if matches!(failure.cause, Cause::MissingTable | Cause::Setup) {
            *self.schema.write() = None;
        }
        failure.into()
    }

    async fn prepare(&self, session: &mut Session<'_>) -> Result<Arc<Schema>, Failure> {
        let user_table = match &self.user_table {
            Some(table) => Some(table.check(session, self.dialect()).await?),
            None => None,
        };
        // Existing tables are not created again, so the account needs no `CREATE` privilege.
        if !self.has_tables(session).await? {
            self.create_tables(session).await?;
            if !self.has_tables(session).await? {
                return Err(Failure::setup("cannot find Stipend's tables after creation".into()));
            }
        }
        let schema = Arc::new(Schema { user_table });
        *self.schema.write() = Some(schema.clone());
        Ok(schema)
    }

    async fn has_tables(&self, session: &mut Session<'_>) -> Result<bool, Failure> {
        let dialect = self.dialect();
        let checking = async {
            let rows = session.read(&dialect.sql("read_version", &[])).await?;
            let Some(row) = rows.first() else { return Ok(false) };
            check_version(row.text(0))?;
            session.execute_atomic(&dialect.sql("check_tables", &[])).await?;
            Ok(true)
        };
        match checking.await {
            Err(Failure { cause: Cause::MissingTable, .. }) => Ok(false),
            outcome => outcome,
        }
    }

    async fn create_tables(&self, session: &mut Session<'_>) -> Result<(), Failure> {
        let dialect = self.dialect();
        if !dialect.has_row_locks && is_dedicated_file(session).await? {
            session.execute(&dialect.sql("set_up_new_file", &[])).await?;
        }
        let statements = dialect.sql("create_tables", &[("version", &VERSION)]);
        match session.execute_atomic(&statements).await {
            Err(Failure { cause: Cause::Setup, error }) => {
                Err(Failure::setup(format!("cannot create Stipend's tables: {error}")))
            }
            outcome => outcome.map(drop),
        }
    }
}
