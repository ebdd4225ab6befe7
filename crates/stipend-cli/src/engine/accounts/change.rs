//! Makes a change to a key. Those to its overrides and allowances are in this file.

use std::net::IpAddr;

use jiff::Timestamp;
use stipend::internal::{Overrides, RuleSpec, Selector, Subject, charge_under, fits_two_columns};
use stipend::policy::Match;
use stipend::{KeyKind, Limit, LimitKind, Limits};

use super::change_request::ChangeRequest;
use super::checks::{Basis, Check};
use super::{Accounts, Problem, words};
use crate::config::AdminAccount;
use crate::engine::support::audit::{Action, Change};
use crate::engine::support::overrides::{MAX_OVERRIDES, Override, PROPAGATION_TIME};

impl Accounts<'_> {
    /// Makes a change, and returns its audit record. An invalid request changes nothing.
    pub async fn change(
        &self,
        subject: &Subject,
        action: Action,
        wanted: &ChangeRequest,
        account: &AdminAccount,
        address: IpAddr,
    ) -> Result<Change, Problem> {
        wanted.problems(action).into_iter().next().map_or(Ok(()), Err)?;
        if matches!(action, Action::Set | Action::Reset | Action::Grant)
            && subject.is_uncounted_network(self.gate.config.policy_spec().ipv6_prefix)
        {
            let cause = format!(
                "{} is a network, whose addresses each have their own limits; to stop them all, \
                 use `stipend block`",
                subject.id()
            );
            return Err(Problem::input("user", cause));
        }
        let warning = match action {
            Action::Set | Action::Reset | Action::Grant => self.check_existence(subject).await?,
            _ => None,
        };
        if action.is_about_rules() {
            self.support.overrides.read(&subject.to_string()).await?;
        }
        let (author, on_behalf_of) = self.authors(account, wanted.author.trim());
        let mut change = Change {
            time: self.gate.now(),
            action,
            key: subject.to_string(),
            rules: Vec::new(),
            limit: None,
            seconds: None,
            note: wanted.note.trim().to_owned(),
            author,
            on_behalf_of,
            address: address.to_string(),
            warning,
            grant: None,
        };
        let finished = match action {
            Action::Set => match self.set(subject, wanted, &mut change).await? {
                Some((found, limit)) => {
                    // An instance that still has the old limit would cut the column down to it.
                    tokio::time::sleep(PROPAGATION_TIME).await;
                    self.gate.limiter.reset(charge_under(&found, limit)).await
                }
                None => Ok(()),
            },
            Action::Unset => Ok(self.unset(wanted, &mut change).await?),
            Action::Reset => {
                self.reset(subject, wanted, &mut change).await?;
                self.support.audit.add(&change).await
            }
            Action::Grant => {
                self.grant(subject, wanted, &mut change).await?;
                self.audit_grant(&mut change).await
            }
            Action::Block => Ok(self.block(subject, wanted, &mut change).await?),
            Action::Unblock => Ok(self.unblock(subject, &change).await?),
            Action::Refresh => Ok(self.refresh(subject, &change).await?),
        };
        finished.map_err(|error| {
            Problem::Store(format!("the change was made, but then the store failed: {error:#}"))
        })?;
        Ok(change)
    }

    /// The author of an account's change, and any other name that was `stated`. Holders of `admin.token`
    /// state their own name, but cannot take an account's.
    fn authors(&self, account: &AdminAccount, stated: &str) -> (String, Option<String>) {
        let mut accounts = self.gate.config.admin.iter().flat_map(|admin| &admin.accounts);
        if stated.is_empty() || stated.eq_ignore_ascii_case(&account.name) {
            (account.name.clone(), None)
        } else if account.is_shared && !accounts.any(|it| it.name.eq_ignore_ascii_case(stated)) {
            (stated.to_owned(), None)
        } else {
            (account.name.clone(), Some(stated.to_owned()))
        }
    }

    /// Returns the raised limit if the user's bucket still has to be refilled to it.
    async fn set(
        &self,
        subject: &Subject,
        wanted: &ChangeRequest,
        change: &mut Change,
    ) -> Result<Option<(Match, Limit)>, Problem> {
        let history = self.support.history.of(subject).await?;
        let senders = self.senders(subject, &history).await;
        let mut rules = chosen(self.matches(subject, senders.user(), None), subject, wanted)?;
        // A rule by a field counts this user alone only for as long as they lack the field.
        let preferred: [fn(&RuleSpec) -> bool; 2] = [
            |rule| !rule.shadow,
            |rule| !rule.by.iter().any(|by| matches!(by, Selector::UserField(_))),
        ];
        for is_preferred in preferred {
            if rules.iter().any(|found| is_preferred(RuleSpec::of(found.rule()))) {
                rules.retain(|found| is_preferred(RuleSpec::of(found.rule())));
            }
        }
        let config = &self.gate.config;
        if (config.forward_auth.is_some() || config.envoy.is_some())
            && wanted.limits()?.iter().any(|limit| limit.kind() == LimitKind::Concurrent)
        {
            let cause = "forward auth and Envoy never see a request end, so they cannot enforce \
                         a concurrent limit";
            return Err(Problem::input("limit", cause));
        }
        let [found] = &rules[..] else {
            let cause = format!("several rules count {subject}; name one of {}", names(&rules));
            return Err(Problem::input("rule", cause));
        };
        let lifetime = wanted.lifetime()?;
        // Times are stored in whole seconds, and an override never ends early.
        let end = lifetime.map(|lifetime| change.time.as_duration().unsigned_abs() + lifetime);
        let end =
            end.map(|end| Timestamp::from_second(stipend::internal::whole_seconds(end) as i64));
        let (name, limits) = (found.rule().name(), wanted.limits()?);
        let is_own =
            |it: &Check| it.found.rule().name() == name && Subject::of(&it.found) == *subject;
        let [own, in_force] = [None, Some(&**self.support.overrides.table())]
            .map(|table| Vec::from_iter(self.checks(&senders, table).into_iter().filter(is_own)));
        match lowering(&in_force, &limits) {
            Some(warning) if wanted.only_raises => return Err(Problem::Unconfirmed(warning)),
            warning => change.warning = warning.or(change.warning.take()),
        }
        let added = Override {
            key: change.key.clone(),
            rule: RuleSpec::of(found.rule()).stored_name().to_owned(),
            limit: limits.to_string(),
            until: end.transpose().map_err(|cause| Problem::input("for", cause))?,
            note: change.note.clone(),
            author: change.author.clone(),
            // If the user could not be looked up, the override applies as it is written.
            raise: senders.failure.is_none()
                && own.iter().any(|it| Overrides::is_raise(it.found.limits(), &limits)),
            no_effect: None,
        };
        let overrides = &self.support.overrides;
        let is_new = overrides.of(&added.key).iter().all(|one| one.rule != added.rule);
        if is_new && overrides.count() >= MAX_OVERRIDES {
            let cause =
                format!("{MAX_OVERRIDES} overrides are in force; remove one, or use a plan");
            return Err(Problem::input("limit", cause));
        }
        let raise = self.raise_in_user_table(subject, name, &limits).await?;
        change.rules.push(name.to_owned());
        (change.limit, change.seconds) =
            (Some(added.limit.clone()), lifetime.map(|it| it.as_secs()));
        overrides.set(added, change).await?;
        Ok(raise.map(|limit| (found.clone(), limit)))
    }

    /// The two columns hold only what is left, so a larger bucket there would add nothing at once.
    async fn raise_in_user_table(
        &self,
        subject: &Subject,
        rule: &str,
        limits: &Limits,
    ) -> Result<Option<Limit>, Problem> {
        let is_in_table =
            subject.kind() == KeyKind::User && self.gate.config.store.is_in_user_table(rule);
        let Some(&limit) = limits.iter().find(|limit| is_in_table && fits_two_columns(limit))
        else {
            return Ok(None);
        };
        // The override may be lower than a limit that is not known.
        let Ok(user) = self.user(subject).await else { return Ok(None) };
        let matches = self.matches(subject, user.as_deref(), Some(&self.support.overrides.table()));
        let of_rule = matches.iter().filter(|found| found.rule().name() == rule);
        let mut active = of_rule.flat_map(|found| found.limits().iter());
        Ok(active.any(|old| old.capacity() < limit.capacity()).then_some(limit))
    }

    /// It reads no rule, so that the override of one that is gone can be removed too.
    async fn unset(&self, wanted: &ChangeRequest, change: &mut Change) -> Result<(), Problem> {
        let name = |one: &Override| one.shown(&self.gate.config.policy).rule;
        let mut named = self.support.overrides.of(&change.key);
        named.retain(|one| wanted.names(&name(one)));
        if named.is_empty() {
            let scope = if wanted.names("") { "" } else { " under that rule" };
            return Err(Problem::NotFound(format!("{} has no override{scope}", change.key)));
        }
        change.rules = named.iter().map(name).collect();
        let limits: Vec<_> = named.iter().map(|one| one.limit.as_str()).collect();
        change.limit = Some(limits.join("; "));
        Ok(self.support.overrides.remove(&named, change).await?)
    }

    /// Each kind and window has an allowance of its own, so this fills all that the key may have:
    /// its override's, its own, those of every plan, and those that have refused it. It also ends lockouts.
    /// It leaves credit as it is, since adding to that needs a higher role.
    async fn reset(
        &self,
        subject: &Subject,
        wanted: &ChangeRequest,
        change: &mut Change,
    ) -> Result<(), Problem> {
        let found = self.user(subject).await;
        let user = found.as_ref().ok().and_then(|user| user.as_deref());
        let boosted = self.matches(subject, user, Some(&self.support.overrides.table()));
        let own = chosen(self.matches(subject, user, None), subject, wanted)?;
        // The column would be set to the rule's limit, which may be less than the user has left.
        let needs_own_limit = |found: &Match| {
            self.gate.config.store.is_in_user_table(found.rule().name())
                && RuleSpec::of(found.rule()).user_limit.is_some()
        };
        if let Some(error) = found.as_ref().err().filter(|_| own.iter().any(needs_own_limit)) {
            return Err(Problem::lookup(error));
        }
        let history = self.support.history.of(subject).await?;
        let senders = self.senders(subject, &history).await;
        let checks = self.checks(&senders, Some(&self.support.overrides.table()));
        for (boosted, own) in chosen(boosted, subject, wanted)?.iter().zip(&own) {
            let refusing = (history.iter().map(|entry| &entry.cause))
                .filter(|cause| cause.key == change.key && cause.rule == own.rule().name())
                .filter_map(|cause| cause.limit.parse().ok().filter(|_| user.is_none()));
            let active = boosted.limits().iter().chain(own.limits().iter()).copied();
            let limits =
                active.chain(own.rule().limits()).chain(refusing).map(|limit| (own, limit));
            // A stated limit or a user's own period has an allowance that only a refusal names.
            let named = (checks.iter().filter(|it| it.basis == Basis::Refusal).map(|it| &it.found))
                .filter(|it| it.rule().name() == own.rule().name() && Subject::of(it) == *subject)
                .flat_map(|found| found.limits().iter().map(move |&limit| (found, limit)));
            let mut limits: Vec<_> = limits.chain(named).collect();
            // In a user table they all write one column, where the largest is full for any of them.
            limits.sort_by_key(|(_, limit)| limit.capacity());
            limits.dedup_by_key(|(found, limit)| (std::ptr::from_ref(*found).addr(), *limit));
            let has_credit =
                limits.extract_if(.., |it| it.1.kind() == LimitKind::Total).count() > 0;
            if has_credit {
                let kept = "credit is never refilled, and only a grant adds to it";
                change.warning = Some(kept.into());
                if limits.is_empty() {
                    continue;
                }
            }
            for (found, limit) in limits {
                self.gate.limiter.reset(charge_under(found, limit)).await?;
            }
            change.rules.push(own.rule().name().to_owned());
        }
        if change.rules.is_empty() {
            return Err(Problem::input("rule", change.warning.take().unwrap_or_default()));
        }
        let lockouts: Vec<_> = own.iter().flat_map(Match::lockout_charges).collect();
        if !lockouts.is_empty() && self.gate.config.store.is_shared() {
            // Until then another instance may repeat a cached refusal, which would begin a lockout.
            tokio::time::sleep(PROPAGATION_TIME).await;
        }
        for charge in lockouts {
            self.gate.limiter.reset(charge).await?;
        }
        Ok(())
    }
}

/// A boost is meant to raise a limit, so it says if `limits` are below those in force.
fn lowering(in_force: &[Check], limits: &Limits) -> Option<String> {
    let mut known = in_force.iter().filter(|check| check.basis != Basis::Unknown);
    let higher = known.find(|check| Overrides::lowers(check.found.limits(), limits))?;
    let worded = |limits: &Limits| {
        let each: Vec<_> = limits.to_string().split(", ").map(words::limit).collect();
        each.join(" and ")
    };
    Some(format!(
        "{} is lower than the {} in force",
        worded(limits),
        worded(higher.found.limits()).replace("no limit", "unlimited use")
    ))
}

/// The rules that the request names. An allowance that is shared with others is never one of them.
pub(super) fn chosen(
    mut all: Vec<Match>,
    subject: &Subject,
    wanted: &ChangeRequest,
) -> Result<Vec<Match>, Problem> {
    if let Some(shared) = all.iter().find(|found| found.rule().name() == wanted.rule.trim())
        && Subject::of(shared) != *subject
    {
        let cause =
            format!("this rule's allowance is shared; change it on {}", Subject::of(shared));
        return Err(Problem::input("rule", cause));
    }
    all.retain(|found| Subject::of(found) == *subject);
    if all.is_empty() {
        return Err(Problem::NotFound(format!("no rule counts {subject}")));
    }
    let known = names(&all);
    all.retain(|found| wanted.names(found.rule().name()));
    if all.is_empty() {
        let cause = format!("no rule named {:?} counts {subject}; use one of {known}", wanted.rule);
        return Err(Problem::input("rule", cause));
    }
    Ok(all)
}

pub(super) fn names(matches: &[Match]) -> String {
    matches.iter().map(|found| format!("`{}`", found.rule().name())).collect::<Vec<_>>().join(", ")
}
