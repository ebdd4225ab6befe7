//! All that is known of one user or other key: limits, what remains, refusals and changes.

use std::collections::HashSet;

use futures_util::future::join_all;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use stipend::internal::{RuleSpec, Selector, Subject, charge_under, is_budget, peek_match};
use stipend::policy::RateLimited;
use stipend::{Error, ErrorKind, KeyKind};
use utoipa::ToSchema;

use super::Accounts;
use super::checks::{Basis, Check, Senders};
use super::limit_status::{LimitStatus, Unknown};
use super::refusals::Refusals;
use super::standing::{Standing, State, has_scope};
use crate::engine::support::audit::Change;
use crate::engine::support::blocks::Block;
use crate::engine::support::history::{HistoryEntry, Source};
use crate::engine::support::overrides::Override;
use crate::engine::usage::query::Query;

const MAX_REFUSALS: usize = 2_000;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Account {
    /// The user's id, the address, or the group's value.
    pub user: String,
    /// The full name, which every call takes.
    #[schema(example = "user=7")]
    pub key: String,
    pub plan: Option<String>,
    pub standing: Standing,
    /// The standing as one sentence for the customer, with times in UTC.
    pub summary: String,
    /// Those of the rules that count this key, and of every rule and key that has refused it.
    pub limits: Vec<LimitStatus>,
    /// Rules that may apply too, by a key or a route that comes with each request, and have not refused it.
    pub unchecked_rules: Vec<String>,
    pub overrides: Vec<Override>,
    /// The blocks that stop this key: its own, and those of a network or group that holds it.
    pub blocks: Vec<Block>,
    /// The newest 2,000, newest first.
    pub refusals: Vec<Refusals>,
    /// Newest first.
    pub audit: Vec<Change>,
    /// The lists above that the store did not give. Overrides and blocks are then as last read.
    pub unread: Vec<String>,
    /// What the reader should know before relying on the rest.
    pub notices: Vec<String>,
    /// A source of users has the key, or something is stored of it.
    #[serde(skip)]
    pub is_seen: bool,
}

impl Account {
    pub fn is_unread(&self, list: &str) -> bool {
        self.unread.iter().any(|name| name == list)
    }

    /// What was read of a list, or else nothing and a note of that.
    fn read<T: Default>(&mut self, list: &str, read: Result<T, Error>) -> T {
        read.unwrap_or_else(|error| {
            if self.unread.is_empty() {
                self.notices
                    .push(format!("The store failed, so parts of this are unknown: {error:#}"));
            }
            self.unread.push(list.to_owned());
            T::default()
        })
    }
}

impl Accounts<'_> {
    /// What could not be read is marked as unknown. Refusals after the minute of `until` are left out.
    pub async fn account(&self, subject: &Subject, until: Option<Timestamp>) -> Account {
        let (support, key) = (self.support, subject.to_string());
        let (history, audit, overrides, blocks) = tokio::join!(
            support.history.of(subject),
            support.audit.read(Some(&key)),
            support.overrides.read(&key),
            support.blocks.has(&key),
        );
        let mut account = Account { user: subject.id().to_owned(), key, ..Account::default() };
        let history = account.read("refusals", history);
        account.audit = account.read("audit", audit);
        account.read("overrides", overrides);
        account.read("blocks", blocks);

        let senders = self.senders(subject, &history).await;
        let mut checks = self.checks(&senders, Some(&support.overrides.table()));
        let unsure = checks.extract_if(.., |check| self.may_not_apply(check, subject, &senders));
        account.unchecked_rules.extend(unsure.map(|check| check.found.rule().name().to_owned()));
        account.overrides = self.overrides_of(&account.key, &checks);
        let peeks: Vec<_> = checks.iter().map(|check| self.statuses(check)).collect();
        account.limits = join_all(peeks).await.concat();
        account.unchecked_rules.extend(self.unchecked_rules(subject, &checks));
        account.unchecked_rules.sort();
        account.unchecked_rules.dedup();
        account.blocks = self.blocks_with_history(subject, &senders, &history);
        account.plan = match senders.user() {
            Some(user) => user.plan().map(str::to_owned),
            None => senders.last_seen().and_then(|entry| entry.user.as_ref()?.plan.clone()),
        };
        account.notices.extend(self.notice(subject, &senders, &checks));
        let records =
            [history.len(), account.audit.len(), account.overrides.len(), account.blocks.len()];
        account.is_seen = records != [0; 4]
            || !senders.members.is_empty()
            || subject.kind() == KeyKind::Global
            || self.has_spent(&account, &checks).await
            || self.has_usage(&account.key).await;

        let has_failed = senders.failure.as_ref().is_some_and(|it| it.kind() != ErrorKind::Input);
        account.standing = self.standing(&account, &history);
        // Under `0 total` every key lacks credit, even a mistyped one.
        let is_refused = !account.blocks.is_empty()
            || account.limits.iter().any(|limit| limit.blocks() && !limit.is_credit());
        if !account.is_seen && !is_refused {
            let is_unread = account.limits.iter().any(|it| it.unknown == Some(Unknown::Usage));
            account.standing.state = match has_failed || is_unread || !account.unread.is_empty() {
                true => State::Unknown,
                false => self.absence(subject),
            };
        }
        account.summary = account.summary_in(&TimeZone::UTC);
        account.refusals = Refusals::by_minute(&history);
        account.refusals.retain(|row| until.is_none_or(|until| row.minute <= until));
        account.refusals.truncate(MAX_REFUSALS);
        account
    }

    /// Whether a rule could refuse while saying nothing of this key: it is for only some requests, has
    /// never refused one of the key's, and is used up by others or closed to all.
    fn may_not_apply(&self, check: &Check, subject: &Subject, senders: &Senders<'_>) -> bool {
        let (found, rule) = (&check.found, RuleSpec::of(check.found.rule()));
        let is_user_known = senders.user().is_some() && !self.takes_stated_users();
        let mut keys = rule.when.iter().chain(&rule.unless).map(|condition| &condition.key);
        let is_conditional =
            !rule.exempt.is_empty() || keys.any(|key| !(key.needs_user() && is_user_known));
        let is_closed =
            found.limits().iter().any(|it| it.capacity() < found.cost() && !is_budget(it));
        let is_overridden = Source::from(found.limit_source()) == Source::Override;
        check.last_refused.is_none()
            && match is_conditional {
                true => is_closed || Subject::of(found) != *subject,
                false => is_closed && !is_overridden && has_scope(found.rule()),
            }
    }

    /// A count that this instance keeps during an outage is not the key's, so it is left out.
    async fn statuses(&self, check: &Check) -> Vec<LimitStatus> {
        let decision = match check.basis {
            Basis::Unknown => None,
            _ => peek_match(&self.gate.limiter, &check.found).await.ok(),
        };
        let decision = decision.filter(|decision| !decision.is_fallback());
        let mut statuses = LimitStatus::each(&check.found, decision.as_ref());
        for status in &mut statuses {
            status.plan.clone_from(&check.plan);
            if check.basis == Basis::Unknown {
                (status.limit, status.fallback, status.unknown) =
                    (None, false, Some(Unknown::Limit));
            }
        }
        statuses
    }

    /// Whether the key has used an allowance of its own. If its limit is unknown, each in the rule is tried.
    async fn has_spent(&self, account: &Account, checks: &[Check]) -> bool {
        let is_used = |it: &LimitStatus| {
            it.reset > Some(0) || it.remaining.is_some_and(|left| Some(left) < it.limit)
        };
        if account.limits.iter().any(|limit| limit.key == account.key && is_used(limit)) {
            return true;
        }
        let is_own = |check: &&Check| Subject::of(&check.found).to_string() == account.key;
        let mut peeks = Vec::new();
        for Check { found, .. } in
            checks.iter().filter(|it| it.basis == Basis::Unknown).filter(is_own)
        {
            for limit in HashSet::<_>::from_iter(found.rule().limits()) {
                peeks.push(self.gate.limiter.peek(charge_under(found, limit)));
            }
        }
        let decisions = join_all(peeks).await;
        let mut allowances = decisions.iter().flatten().flat_map(|it| it.allowances());
        allowances.any(|allowance| allowance.remaining() < allowance.limit().capacity())
    }

    /// A key on an unlimited plan leaves no other trace.
    async fn has_usage(&self, key: &str) -> bool {
        let Some(usage) = &self.gate.usage else { return false };
        let query = Query { key: Some(key.to_owned()), ..Query::default() };
        usage.report(&query).await.is_ok_and(|report| !report.usage.is_empty())
    }

    fn overrides_of(&self, key: &str, checks: &[Check]) -> Vec<Override> {
        let shown = |one: &Override| {
            let mut one = one.shown(&self.gate.config.policy);
            let mut own = (checks.iter().map(|check| &check.found))
                .filter(|it| it.rule().name() == one.rule && Subject::of(it).to_string() == key)
                .peekable();
            if one.raise
                && own.peek().is_some()
                && own.all(|found| Source::from(found.limit_source()) != Source::Override)
            {
                one.no_effect = Some("the key's own limit is now as high or higher".into());
            }
            one
        };
        self.support.overrides.of(key).iter().map(shown).collect()
    }

    /// The rules that count a user's requests by a key that is not known.
    fn unchecked_rules(&self, subject: &Subject, checks: &[Check]) -> Vec<String> {
        let checked: HashSet<_> = checks.iter().map(|check| check.found.rule().name()).collect();
        let is_of_request = |by: &Selector| !by.needs_user() && *by != Selector::Global;
        let is_unchecked = |rule: &&RuleSpec| {
            !rule.shadow && rule.by.iter().any(is_of_request) && !checked.contains(&*rule.name)
        };
        let rules = self.gate.config.rules().filter(|_| subject.kind() == KeyKind::User);
        rules.filter(is_unchecked).map(|rule| rule.name.clone()).collect()
    }

    /// The key's own blocks, and those on other keys that its refused requests had.
    fn blocks_with_history(
        &self,
        subject: &Subject,
        senders: &Senders<'_>,
        history: &[HistoryEntry],
    ) -> Vec<Block> {
        let keys: HashSet<_> = history.iter().map(|entry| &entry.cause.key).collect();
        let keys = keys.into_iter().filter_map(|key| Subject::parse(key, 128).ok());
        // A user who has left a group is not stopped by its block.
        let is_outdated = |key: &Subject| {
            senders.user().is_some()
                && !self.takes_stated_users()
                && matches!(key.by(), [Selector::UserField(_)])
        };
        let others =
            keys.filter(|key| !is_outdated(key)).flat_map(|key| self.blocks_of(&key, None));
        let mut blocks = self.blocks_of(subject, senders.user());
        blocks.extend(others);
        blocks.sort_by(|one, other| (one.end(), &one.key).cmp(&(other.end(), &other.key)));
        blocks.dedup();
        blocks
    }

    fn notice(&self, subject: &Subject, senders: &Senders<'_>, checks: &[Check]) -> Option<String> {
        let has = |basis| checks.iter().any(|check| check.basis == basis);
        let stated_plan = senders.last_seen().and_then(|entry| entry.user.as_ref()?.plan.as_ref());
        Some(match (&senders.failure, senders.user(), stated_plan) {
            (Some(error), ..) => format!("The user could not be looked up: {error}"),
            _ if subject.is_uncounted_network(self.gate.config.policy_spec().ipv6_prefix) => {
                "This is a network. Its addresses each have their own limits.".into()
            }
            _ if checks.is_empty() => {
                "No rule counts this key. The rules say what each one counts by.".into()
            }
            (_, Some(user), Some(plan))
                if self.takes_stated_users() && user.plan() != Some(plan) =>
            {
                format!(
                    "Their last refused request had the {plan} plan, and the source of users does \
                     not. If their requests still bring that plan, its limits apply."
                )
            }
            _ if has(Basis::Unknown) => "The plan and fields behind this key come with each \
                request, so a limit that depends on them is known only after it has refused one."
                .into(),
            _ if has(Basis::Refusal) => "The plan, fields or limit behind this key come with each \
                request. These are the limits for those of the last refused request."
                .into(),
            _ => return None,
        })
    }
}
