//! The audit trail: who changed an override, a block or an allowance, and when.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stipend::Error;
use stipend::internal::Record;
use utoipa::ToSchema;

use super::record_store::{RecordStore, hash, key_at, record, rfc3339};

/// The changes to every key. Each key also has a list of its own.
const ALL: &str = "audit";
const KEEP: usize = 1_000;
const LIFETIME: Duration = Duration::from_hours(400 * 24);

/// One change to an override, a block or an allowance.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Change {
    #[serde(with = "rfc3339")]
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub action: Action,
    #[schema(example = "user=7")]
    pub key: String,
    pub rules: Vec<String>,
    /// The limit that was set or removed, or that took a grant.
    pub limit: Option<String>,
    /// For how many seconds it was set. Null if it never ends.
    pub seconds: Option<u64>,
    pub note: String,
    /// The account's name. With `admin.token` it is the name that was given, or else `admin`.
    pub author: String,
    /// Another name that the account gave with the change. Nothing verifies it.
    pub on_behalf_of: Option<String>,
    /// Where the author connected from.
    pub address: String,
    /// Why the change may not do what was meant.
    pub warning: Option<String>,
    /// Null unless the change is a grant.
    #[serde(default)]
    pub grant: Option<Grant>,
}

/// What a grant added.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub amount: i64,
    pub once: Option<String>,
    /// An earlier grant had the same `once`, so this one changed nothing.
    pub repeated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Set,
    Unset,
    Reset,
    Block,
    Unblock,
    Refresh,
    Grant,
}

impl Action {
    pub const ALL: [Self; 7] = [
        Self::Set,
        Self::Unset,
        Self::Reset,
        Self::Block,
        Self::Unblock,
        Self::Refresh,
        Self::Grant,
    ];

    /// Whether it changes limits or allowances, which belong to rules.
    pub fn is_about_rules(self) -> bool {
        matches!(self, Self::Set | Self::Unset | Self::Reset | Self::Grant)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Set => "set",
            Self::Unset => "unset",
            Self::Reset => "reset",
            Self::Block => "block",
            Self::Unblock => "unblock",
            Self::Refresh => "refresh",
            Self::Grant => "grant",
        }
    }
}

pub struct Audit(RecordStore);

fn list_of(key: &str) -> String {
    format!("audit-of/{}", hash(key))
}

impl Change {
    pub(super) fn records(&self) -> Vec<Record> {
        let key = key_at(self.time);
        let in_list = |list| Record { keep: KEEP, ..record(list, key.clone(), self, LIFETIME) };
        // Billing systems send many refreshes, which would push people's changes out of the list.
        let all = (self.action != Action::Refresh).then(|| ALL.to_owned());
        [list_of(&self.key)].into_iter().chain(all).map(in_list).collect()
    }

    pub(super) fn log(&self) {
        let Self { action, key, rules, limit, seconds, note, author, address, .. } = self;
        let (action, limit, on_behalf_of) =
            (action.name(), limit.as_deref(), self.on_behalf_of.as_deref());
        tracing::info!(
            action,
            key,
            ?rules,
            limit,
            seconds,
            amount = self.grant.as_ref().map(|grant| grant.amount),
            once = self.grant.as_ref().and_then(|grant| grant.once.as_deref()),
            note,
            author,
            on_behalf_of,
            address,
            "audit"
        );
    }
}

impl Audit {
    pub fn new(records: RecordStore) -> Self {
        Self(records)
    }

    pub async fn add(&self, change: &Change) -> Result<(), Error> {
        change.log();
        self.0.put(change.records()).await
    }

    /// The changes to one key or, with `None`, to all. The newest is first.
    pub async fn read(&self, key: Option<&str>) -> Result<Vec<Change>, Error> {
        let mut changes = self.0.read(&key.map_or(ALL.to_owned(), list_of)).await?;
        changes.reverse();
        Ok(changes)
    }
}
