//! Encodes an admission's receipt as text, so that another process can settle it.
//!
//! The binary signs the text and makes sure that it is settled only once. This file does neither.
//!
//! Its first line is `1 PROCESS`. Each further line is one charge, with tabs between
//! `FLAGS KIND COST TIME LEASE RULE ACTION ID LIMIT ZONE START`.
//!
//! If a rule is metered, the version is 2, and each such rule adds a line with tabs between
//! `usage FLAGS COST TIME PERIOD_START PERIOD_END RULE KEY`.

use std::fmt::Write;
use std::sync::LazyLock;

use http::StatusCode;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::metered::{Correction, billing_period, seconds};
use super::stated_cost::{RuleCosts, cost_for, takes_plain_cost};
use super::{Outcome, Policy, Subject};
use crate::limiter::{Decision, Limiter, Paid, check_cost};
use crate::model::time::Timestamp;
use crate::model::{Calendar, Charge, Error, ErrorKind, KeyKind, OwnedCharge};
use crate::system::random;

const VERSION: &str = "1";
const METERED_VERSION: &str = "2";
const USAGE: &str = "usage\t";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const KINDS: [(KeyKind, &str); 4] = [
    (KeyKind::User, "u"),
    (KeyKind::Address, "a"),
    (KeyKind::Group, "g"),
    (KeyKind::Global, "all"),
];

/// The true cost replaces this charge's.
const ESTIMATE: &str = "e";
const SHADOW: &str = "s";
/// It was counted in the memory of the process that wrote the text.
const IN_MEMORY: &str = "m";

static PROCESS: LazyLock<u64> = LazyLock::new(random);

/// A receipt that was decoded from text.
#[derive(Debug)]
pub struct RemoteReceipt {
    lines: Vec<Line>,
    usage: Vec<UsageLine>,
}

/// What the request was metered with under one rule.
#[derive(Debug)]
struct UsageLine {
    flags: String,
    /// The change that a refund makes.
    refund: Correction,
}

#[derive(Debug)]
struct Line {
    flags: String,
    charge: OwnedCharge,
    at: Timestamp,
}

impl RemoteReceipt {
    /// Appends an admission's receipt to `text`. Its usage is reported now, with the estimates.
    pub fn encode(outcome: &Outcome, limiter: &Limiter, text: &mut String) {
        let takes_plain = takes_plain_cost(outcome.matches());
        let version = if outcome.is_metered() { METERED_VERSION } else { VERSION };
        let _ = write!(text, "{version} {}", *PROCESS);
        outcome.report_usage(|found, used, has_key| {
            let rule = &found.rule.spec;
            let key = if has_key { Subject::of(found).to_string() } else { String::new() };
            let flags = if takes_plain(rule) { ESTIMATE } else { "" };
            let (period, key) =
                (billing_period(found, used.at), utf8_percent_encode(&key, ESCAPED));
            let _ = write!(text, "\n{USAGE}{flags}\t{}\t{}", used.cost, used.at);
            let _ =
                write!(text, "\t{}\t{}\t{}\t{key}", period.start, period.end, rule.stored_name());
        });
        for (matches, decision) in outcome.decisions().filter(|(_, decision)| decision.is_allowed())
        {
            let lease = decision.receipt.as_ref().and_then(|receipt| receipt.lease());
            let charges =
                matches.iter().flat_map(|found| found.charges().map(move |charge| (found, charge)));
            for (position, (found, mut charge)) in charges.enumerate() {
                let allowance =
                    decision.allowances().iter().find(|allowance| allowance.charge == position);
                // A slot with no lease is freed only by dropping its outcome.
                let Some(allowance) = allowance.filter(|_| lease.is_some() || !charge.holds_slot())
                else {
                    continue;
                };
                let flags = [
                    (ESTIMATE, takes_plain(&found.rule.spec)),
                    (SHADOW, found.rule.is_shadow()),
                    (IN_MEMORY, allowance.is_fallback || !limiter.is_shared()),
                ];
                text.push('\n');
                text.extend(flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag));
                charge.terms.lease = lease;
                write_charge(&charge, allowance.at, text);
            }
        }
    }
}

fn write_charge(charge: &Charge<'_>, at: Timestamp, text: &mut String) {
    let Charge { key, terms, calendar } = charge;
    let kind = KINDS.iter().find(|(kind, _)| *kind == key.kind).map_or("", |(_, name)| name);
    let _ = write!(text, "\t{kind}\t{}\t{}\t", terms.cost, at.micros());
    terms.lease.map(|lease| write!(text, "{lease}"));
    let [action, id] = [key.action, key.id].map(|part| utf8_percent_encode(part, ESCAPED));
    let _ = write!(text, "\t{}\t{action}\t{id}\t{}", key.rule, terms.limit);
    calendar.map(Calendar::parts).map(|(zone, start)| write!(text, "\t{zone}\t{start}"));
}

impl Line {
    fn read(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.split('\t').collect();
        let (&[flags, kind, cost, at, lease, rule, action, id, limit], rest) =
            words.split_first_chunk()?;
        let calendar = match rest {
            [] => None,
            [zone, start] => Some(Calendar::in_zone(zone).ok()?.starting(start).ok()?),
            _ => return None,
        };
        let [action, id] = [action, id].map(|part| percent_decode_str(part).decode_utf8_lossy());
        let mut charge = Charge::new(&id, limit.parse().ok()?)
            .key_kind(KINDS.iter().find(|(_, name)| *name == kind)?.0)
            .rule(rule)
            .action(&action)
            .cost(cost.parse().ok().filter(|&cost| check_cost(cost).is_ok())?);
        charge.calendar = calendar.as_ref();
        charge.terms.lease = lease.parse().ok();
        let at = Timestamp::from_micros(at.parse().ok()?);
        let is_valid =
            charge.limit().has_state() && (charge.terms.lease.is_some() || !charge.holds_slot());
        is_valid.then(|| Self { flags: flags.to_owned(), charge: (&charge).into(), at })
    }
}

impl UsageLine {
    fn read(line: &str) -> Option<Self> {
        let [_, flags, cost, at, start, end, rule, key] = line.split('\t').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let cost: u64 = cost.parse().ok().filter(|&cost| check_cost(cost).is_ok())?;
        let times = 0..=seconds(Timestamp::MAX);
        let [at, start, end] =
            [at, start, end].map(|time| time.parse().ok().filter(|time| times.contains(time)));
        let refund = Correction {
            key: (!key.is_empty()).then(|| percent_decode_str(key).decode_utf8_lossy().into()),
            rule: rule.into(),
            period: start?..end?,
            at: at?,
            requests: -1,
            cost: -(cost as i64),
        };
        Some(Self { flags: flags.into(), refund })
    }
}

/// The true cost under the rule that is stored as `rule`, if the caller's figures give one.
fn settled_cost(
    policy: &Policy,
    (rule, flags): (&str, &str),
    true_cost: Option<u64>,
    rule_costs: &RuleCosts,
    status: Option<StatusCode>,
) -> Option<u64> {
    let rule = super::PolicySpec::rule_stored_as(policy, rule);
    let refund = rule
        .zip(status)
        .and_then(|(rule, status)| rule.spec.true_cost(status, &Default::default()));
    let named = rule.and_then(|rule| cost_for(rule_costs, &rule.spec));
    let stated = true_cost.filter(|_| flags.contains(ESTIMATE));
    Some(refund.or(named).or(stated)?.min(crate::model::MAX_COUNT))
}

impl RemoteReceipt {
    /// Decodes what [`encode`](Self::encode) wrote.
    ///
    /// # Errors
    ///
    /// If the text is damaged, or if its counts are in the memory of another process.
    pub fn decode(text: &str) -> Result<Self, Error> {
        let invalid = |message| Error::new(ErrorKind::Input, message);
        let mut lines = text.split('\n');
        let Some((VERSION | METERED_VERSION, process)) =
            lines.next().and_then(|first| first.split_once(' '))
        else {
            return Err(invalid("The receipt was written by another version of Stipend."));
        };
        let (usage, lines): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with(USAGE));
        let lines: Option<Vec<_>> = lines.into_iter().map(Line::read).collect();
        let (lines, usage) = (lines.zip(usage.into_iter().map(UsageLine::read).collect()))
            .ok_or_else(|| invalid("The receipt is damaged."))?;
        let stored_keys: std::collections::HashSet<_> =
            lines.iter().map(|line| line.charge.borrow().stored_key()).collect();
        if stored_keys.len() < lines.len() {
            return Err(invalid("The receipt is damaged."));
        }
        if process.parse() != Ok(*PROCESS)
            && lines.iter().any(|line| line.flags.contains(IN_MEMORY))
        {
            return Err(invalid(
                "The receipt's request was counted in the memory of another process, which alone can settle it.",
            ));
        }
        Ok(Self { lines, usage })
    }

    /// What [`settle`](Self::settle) with the same arguments changes in the metered usage.
    pub fn corrections(
        &self,
        policy: &Policy,
        true_cost: Option<u64>,
        rule_costs: &RuleCosts,
        status: Option<StatusCode>,
    ) -> Vec<Correction> {
        let correction = |UsageLine { flags, refund }: &UsageLine| {
            let rule = super::PolicySpec::rule_stored_as(policy, &refund.rule);
            if rule.zip(status).is_some_and(|(rule, status)| rule.spec.refunds(status)) {
                return Some(refund.clone());
            }
            let cost = settled_cost(policy, (&refund.rule, flags), true_cost, rule_costs, status)?;
            let cost = refund.cost + cost as i64;
            (cost != 0).then(|| Correction { requests: 0, cost, ..refund.clone() })
        };
        self.usage.iter().filter_map(correction).collect()
    }

    /// Applies the true costs and, by the response's status, each rule's `refund`, and frees leased
    /// slots. The work starts at once. The decision has the enforced allowances as they then are.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn settle(
        &self,
        policy: &Policy,
        limiter: &Limiter,
        true_cost: Option<u64>,
        rule_costs: &RuleCosts,
        status: Option<StatusCode>,
    ) -> impl Future<Output = Result<Decision, Error>> + Send + use<> {
        let settlement = |line: &'_ Line| {
            let charge = line.charge.borrow();
            settled_cost(policy, (charge.key.rule(), &line.flags), true_cost, rule_costs, status)
                .unwrap_or(charge.terms.cost)
        };
        let start = |is_shadow: bool| {
            let lines = self.lines.iter().filter(|line| line.flags.contains(SHADOW) == is_shadow);
            let charges: Vec<_> = lines.clone().map(|line| line.charge.borrow()).collect();
            let paid: Vec<_> = (lines.clone().enumerate())
                .map(|(position, line)| {
                    Paid::unconfirmed(limiter, &charges, position)
                        .counted(line.at, line.flags.contains(IN_MEMORY))
                })
                .collect();
            limiter.settle(paid.iter().zip(lines.map(settlement)))
        };
        drop(start(true));
        let enforced = start(false);
        async { enforced.verdict().await.map(Decision::new) }
    }
}
