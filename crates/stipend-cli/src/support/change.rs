//! Setting, unsetting and resetting, for the admin API and the console alike.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stipend::Limits;
use stipend::internal::Subject;
use stipend::policy::Match;
use utoipa::ToSchema;

use super::audit::{Action, Change};
use super::overrides::{MAX_OVERRIDES, Override};
use super::{Problem, Support, account};
use crate::gate::Gate;

const DEFAULT_DURATION: Duration = Duration::from_hours(24);
const MAX_DURATION: Duration = Duration::from_hours(366 * 24);
const MAX_NOTE: usize = 500;
pub const MAX_AUTHOR: usize = 100;

/// A change, as it was asked for. Empty text counts as absent.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Order {
    /// The rule. `set` needs it where several count this key; `unset` and `reset` take them all.
    pub rule: String,
    /// For `set`: the limit, or several with commas between them.
    #[schema(example = "1000/10m")]
    pub limit: String,
    /// For `set`: how long it lasts, from `1s` to `366d`. The default is `24h`.
    #[serde(rename = "for")]
    #[schema(example = "48h")]
    pub duration: String,
    /// For the audit trail, in at most 500 characters.
    pub note: String,
    /// Your name, for the audit trail.
    pub author: String,
}

impl Order {
    /// Every mistake that shows without the rules or the store.
    pub fn mistakes(&self, action: Action) -> Vec<Problem> {
        let mut mistakes = Vec::new();
        if action == Action::Set {
            mistakes.extend(self.limits().err());
            mistakes.extend(self.lifetime().err());
        }
        for (field, text) in [("limit", &self.limit), ("for", &self.duration)] {
            if action != Action::Set && !text.is_empty() {
                mistakes.push(Problem::input(field, "only `set` takes this"));
            }
        }
        for (field, text, most) in
            [("note", &self.note, MAX_NOTE), ("author", &self.author, MAX_AUTHOR)]
        {
            if text.chars().count() > most {
                mistakes.push(Problem::input(field, format!("write at most {most} characters")));
            }
        }
        mistakes
    }

    fn limits(&self) -> Result<Limits, Problem> {
        self.limit.parse().map_err(|cause| Problem::input("limit", cause))
    }

    fn lifetime(&self) -> Result<Duration, Problem> {
        if self.duration.trim().is_empty() {
            return Ok(DEFAULT_DURATION);
        }
        match stipend::internal::parse_duration(&self.duration) {
            Ok(span) if (Duration::from_secs(1)..=MAX_DURATION).contains(&span) => Ok(span),
            Ok(_) => Err(Problem::input("for", "an override lasts from 1 second to 366 days")),
            Err(cause) => Err(Problem::input("for", cause)),
        }
    }

    fn names(&self, rule: &str) -> bool {
        ["", rule].contains(&self.rule.trim())
    }
}

impl Support {
    /// Makes a change, and returns its audit record. A mistake changes nothing.
    pub async fn change(
        &self,
        gate: &Gate,
        subject: &Subject,
        action: Action,
        order: &Order,
        address: IpAddr,
    ) -> Result<Change, Problem> {
        order.mistakes(action).into_iter().next().map_or(Ok(()), Err)?;
        self.overrides.catch_up().await?;
        let mut change = Change {
            time: gate.now(),
            action,
            key: subject.to_string(),
            rules: Vec::new(),
            limit: None,
            seconds: None,
            note: order.note.trim().to_owned(),
            author: order.author.trim().to_owned(),
            address: address.to_string(),
        };
        match action {
            Action::Set => self.set(gate, subject, order, &mut change).await?,
            Action::Unset => self.unset(order, &mut change).await?,
            Action::Reset => self.reset(gate, subject, order, &mut change).await?,
        }
        let recorded = self.audit.add(&change).await;
        let announced =
            if action == Action::Reset { Ok(()) } else { self.overrides.announce().await };
        recorded.and(announced).map_err(|error| {
            Problem::Store(format!("the change was made, but then the store failed: {error:#}"))
        })?;
        Ok(change)
    }

    async fn set(
        &self,
        gate: &Gate,
        subject: &Subject,
        order: &Order,
        change: &mut Change,
    ) -> Result<(), Problem> {
        let mut rules = chosen(account::matches(gate, subject, None, None), subject, order)?;
        if rules.iter().any(|found| !found.rule().is_shadow()) {
            rules.retain(|found| !found.rule().is_shadow());
        }
        let [found] = &rules[..] else {
            let cause = format!("several rules count {subject}; name one of {}", names(&rules));
            return Err(Problem::input("rule", cause));
        };
        let lifetime = order.lifetime()?;
        // Times are stored in whole seconds, and an override never ends early.
        let end = change.time.as_duration().unsigned_abs() + lifetime;
        let end = Timestamp::from_second(stipend::internal::whole_seconds(end) as i64);
        let added = Override {
            key: change.key.clone(),
            rule: found.rule().name().to_owned(),
            limit: order.limits()?.to_string(),
            until: end.map_err(|cause| Problem::input("for", cause))?,
            note: change.note.clone(),
        };
        let is_other = |one: &&Override| one.key != added.key || one.rule != added.rule;
        if self.overrides.in_force().list.iter().filter(is_other).count() >= MAX_OVERRIDES {
            let cause =
                format!("{MAX_OVERRIDES} overrides are in force; remove one, or use a plan");
            return Err(Problem::input("limit", cause));
        }
        self.overrides.put(&added).await?;
        change.rules.push(added.rule);
        (change.limit, change.seconds) = (Some(added.limit), Some(lifetime.as_secs()));
        Ok(())
    }

    /// It reads no rule, so that the override of one that is gone can be removed too.
    async fn unset(&self, order: &Order, change: &mut Change) -> Result<(), Problem> {
        let is_named = |one: &&Override| one.key == change.key && order.names(&one.rule);
        let named: Vec<_> =
            self.overrides.in_force().list.iter().filter(is_named).cloned().collect();
        if named.is_empty() {
            let scope = if order.names("") { "" } else { " under that rule" };
            return Err(Problem::NotFound(format!("{} has no override{scope}", change.key)));
        }
        for one in &named {
            self.overrides.remove(one).await?;
            change.rules.push(one.rule.clone());
        }
        let limits: Vec<_> = named.into_iter().map(|one| one.limit).collect();
        change.limit = Some(limits.join("; "));
        Ok(())
    }

    /// Each kind and window has an allowance of its own, so this fills all that the key may have:
    /// its override's, its own, and those of every plan.
    async fn reset(
        &self,
        gate: &Gate,
        subject: &Subject,
        order: &Order,
        change: &mut Change,
    ) -> Result<(), Problem> {
        let known = account::identify(gate, subject, &self.history.of(subject).await?).await;
        let user = known.as_ref().map(|known| &known.user);
        let boosted = account::matches(gate, subject, user, Some(&self.overrides));
        let own = account::matches(gate, subject, user, None);
        for (boosted, own) in
            chosen(boosted, subject, order)?.iter().zip(chosen(own, subject, order)?)
        {
            let in_force = boosted.limits().iter().chain(own.limits().iter()).copied();
            let mut limits: Vec<_> = in_force.chain(own.rule().limits()).collect();
            // In a user table they all write one column, where the largest is full for any of them.
            limits.sort_by_key(|limit| limit.capacity());
            limits.dedup();
            for limit in limits {
                gate.limiter.reset(own.charge(limit)).await?;
            }
            change.rules.push(own.rule().name().to_owned());
        }
        Ok(())
    }
}

/// The rules that the order names. An allowance that is shared with others is never one of them.
fn chosen(mut all: Vec<Match>, subject: &Subject, order: &Order) -> Result<Vec<Match>, Problem> {
    if let Some(shared) = all.iter().find(|found| found.rule().name() == order.rule.trim())
        && shared.subject() != *subject
    {
        let cause = format!("this rule's allowance is shared; change it on {}", shared.subject());
        return Err(Problem::input("rule", cause));
    }
    all.retain(|found| found.subject() == *subject);
    if all.is_empty() {
        return Err(Problem::NotFound(format!("no rule counts {subject}")));
    }
    let known = names(&all);
    all.retain(|found| order.names(found.rule().name()));
    if all.is_empty() {
        let cause = format!("no rule named {:?} counts {subject}; use one of {known}", order.rule);
        return Err(Problem::input("rule", cause));
    }
    Ok(all)
}

fn names(matches: &[Match]) -> String {
    matches.iter().map(|found| format!("`{}`", found.rule().name())).collect::<Vec<_>>().join(", ")
}
