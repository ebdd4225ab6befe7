//! An override replaces limits of one key under one rule.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use compact_str::CompactString;

use super::{Match, Selector, Subject};
use crate::model::Limits;
use crate::model::time::Timestamp;

const SHARDS: usize = 256;

type Shard = HashMap<CompactString, Vec<Override>>;

/// The active overrides. Their owner removes those that expire.
///
/// Clones share their shards, so that changing a clone copies only a small part of the table.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// Empty until the first insert.
    shards: Vec<Arc<Shard>>,
}

fn shard_of(id: &str) -> usize {
    id.bytes().fold(0_usize, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())) % SHARDS
}

#[derive(Clone, Debug)]
struct Override {
    rule: String,
    by: Vec<Selector>,
    limits: Limits,
    is_raise: bool,
    ends: Option<Timestamp>,
}

impl Overrides {
    /// Gives `subject` these limits under the rule that is stored under this name. A raise applies only where it
    /// admits more than the key's own limits, which may change while it lasts.
    pub fn insert(
        &mut self,
        rule: &str,
        subject: Subject,
        limits: Limits,
        is_raise: bool,
        ends: impl Into<Option<SystemTime>>,
    ) {
        self.remove(rule, &subject);
        self.shards.resize_with(SHARDS, Arc::default);
        let added = Override {
            rule: rule.to_owned(),
            by: subject.by,
            limits,
            is_raise,
            ends: ends.into().map(Into::into),
        };
        let shard = Arc::make_mut(&mut self.shards[shard_of(&subject.id)]);
        shard.entry(subject.id).or_default().push(added);
    }

    /// Removes the override of `subject` under the rule with this name.
    pub fn remove(&mut self, rule: &str, subject: &Subject) {
        let Some(shard) = self.shards.get_mut(shard_of(&subject.id)) else { return };
        let shard = Arc::make_mut(shard);
        let Some(all) = shard.get_mut(&subject.id) else { return };
        all.retain(|one| one.rule != rule || one.by != subject.by);
        if all.is_empty() {
            shard.remove(&subject.id);
        }
    }

    /// Whether an override of `limits` would raise some of the `own` ones, and lower none.
    pub fn is_raise(own: &Limits, limits: &Limits) -> bool {
        let replaced = own.replaced_by(limits);
        !replaced.is_same_as(own) && replaced.is_same_as(&own.raised_by(limits))
    }

    /// Whether an override of `limits` would lower some of the `own` ones.
    pub fn lowers(own: &Limits, limits: &Limits) -> bool {
        !own.replaced_by(limits).is_same_as(&own.raised_by(limits))
    }

    /// The limits of a match under its override, and their end, if it has one that applies.
    pub(super) fn limits(&self, found: &Match) -> Option<(Limits, Option<Timestamp>)> {
        self.shards.first()?;
        let candidates = self.shards[shard_of(&found.id)].get(&found.id)?;
        let applies = |one: &&Override| {
            one.rule == found.rule.spec.stored_name() && one.by == found.counted_by()
        };
        let (one, own) = (candidates.iter().rfind(applies)?, &found.limits);
        let limits = match one.is_raise {
            true => Some(own.raised_by(&one.limits)).filter(|raised| !raised.is_same_as(own)),
            false => Some(own.replaced_by(&one.limits)),
        };
        Some((limits?, one.ends))
    }
}
