//! Measures each key's demand under each rule, including refused requests. Suggested limits and
//! the chart of peaks come from it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use compact_str::{CompactString, format_compact};
use hashbrown::HashMap;
use serde::Serialize;
use stipend::internal::charge_under;
use stipend::policy::{Charges, LimitSource, Match, Policy, RateLimited};
use stipend::{KeyKind, Limit, LimitKind, Limiter, ManualClock};

use super::log::{Entry, Micros, Response, SECOND};
use super::memory::growth;
use super::peak::Spending;
use super::report::Time;
use super::simulation::{Assessed, position};
use super::timer::micros;
use crate::engine::users::Caller;

/// In seconds.
const WINDOWS: [u64; 5] = [1, 60, 600, 3600, 86_400];

const MAX_COUNT: u64 = 1_000_000_000_000;

pub struct Demand<'p> {
    policy: &'p Policy,
    suggests: bool,
    /// Counts strict and fixed windows as the limiter does, under limits too high to refuse.
    counter: Option<(Limiter, ManualClock)>,
    /// For each rule.
    keys: Vec<HashMap<(KeyKind, CompactString), KeyDemand>>,
}

#[derive(Default)]
struct KeyDemand {
    spending: Spending,
    /// The smallest count that admits everything, and when it was first needed, for each of `WINDOWS`.
    counts: [(u64, Micros); WINDOWS.len()],
    /// The smallest multiple of the key's own limits that admits everything.
    peak: Option<f64>,
    /// The rule's setting that gave the latest request its limit.
    setting: CompactString,
}

/// The smallest buckets for those of a rule's users whose limit comes from one setting.
#[derive(Serialize)]
pub struct Suggestion {
    pub rule: String,
    pub setting: String,
    pub users: u64,
    pub limits: Vec<SuggestedLimits>,
}

/// For one window, by the share of users who are never refused.
#[derive(Serialize)]
pub struct SuggestedLimits {
    pub p99: String,
    pub p99_9: String,
    pub all: String,
    /// Who needed all of that, and when.
    pub busiest: String,
    pub busiest_at: Time,
}

impl<'p> Demand<'p> {
    pub fn new(policy: &'p Policy, suggests: bool, measures_peaks: bool) -> Self {
        let counter = measures_peaks.then(|| {
            let clock = ManualClock::new(SystemTime::UNIX_EPOCH);
            (Limiter::builder().clock(clock.clone()).build(), clock)
        });
        Self { policy, suggests, counter, keys: policy.rules().map(|_| HashMap::new()).collect() }
    }

    pub fn add(&mut self, entry: &Entry, assessed: &Assessed) {
        let Ok(charges) = &assessed.charges else { return };
        for found in charges.matches() {
            let keys = &mut self.keys[position(self.policy, found.rule())];
            let key = keys.entry((found.key().kind(), found.key().id().into())).or_default();
            let paid = paid(entry, found, charges);
            key.spending.advance(entry.time);
            if self.suggests {
                key.setting = setting(found, &assessed.caller);
                for (most, window) in key.counts.iter_mut().zip(WINDOWS) {
                    // A limit of 0 refuses even what costs nothing.
                    let count = key.spending.count_needed(found.cost(), window * SECOND).max(1);
                    if count > most.0 {
                        *most = (count, entry.time);
                    }
                }
            }
            if let Some((limiter, clock)) = &self.counter {
                clock.set(SystemTime::UNIX_EPOCH + Duration::from_micros(entry.time));
                let shares = found.limits().iter().filter_map(|&limit| {
                    let needed = match limit.kind() {
                        LimitKind::Bucket => {
                            key.spending.count_needed(found.cost(), time_to_fill(limit))
                        }
                        _ => spent_before(limiter, found, limit, paid)? + found.cost(),
                    };
                    Some(needed as f64 / limit.capacity() as f64)
                });
                key.peak = shares.chain(key.peak).reduce(f64::max);
            }
            key.spending.spend(paid);
        }
    }

    pub fn growth(&self) -> usize {
        self.keys.iter().map(|it| growth(it.len(), it.capacity(), it.allocation_size())).sum()
    }

    pub fn key_count(&self) -> usize {
        self.keys.iter().map(HashMap::len).sum()
    }

    /// For each rule, each key's peak as a multiple of its limit.
    pub fn peaks(&self) -> Vec<Vec<f64>> {
        self.keys.iter().map(|keys| keys.values().filter_map(|key| key.peak).collect()).collect()
    }

    pub fn suggestions(&self) -> Option<Vec<Suggestion>> {
        if !self.suggests {
            return None;
        }
        let mut suggestions = Vec::new();
        for (rule, keys) in self.policy.rules().zip(&self.keys) {
            let mut groups = BTreeMap::<&str, Vec<_>>::new();
            for ((_, id), key) in keys {
                groups.entry(&key.setting).or_default().push((&**id, key));
            }
            suggestions.extend(groups.into_iter().map(|(setting, keys)| Suggestion {
                rule: rule.name().to_owned(),
                setting: setting.to_owned(),
                users: keys.len() as u64,
                limits: (0..WINDOWS.len()).map(|window| suggest(&keys, window)).collect(),
            }));
        }
        Some(suggestions)
    }
}

fn suggest(keys: &[(&str, &KeyDemand)], window: usize) -> SuggestedLimits {
    let peaks = keys.iter().map(|(id, key)| (key.counts[window], *id));
    let busiest = peaks.clone().min_by_key(|&((count, time), id)| (Reverse(count), time, id));
    let ((_, time), id) = busiest.unwrap_or_default();
    let mut counts: Vec<u64> = peaks.map(|((count, _), _)| count).collect();
    counts.sort_unstable();
    let limit = |per_thousand: usize| {
        let count = counts[(counts.len() * per_thousand).div_ceil(1000) - 1];
        let limit = Limit::new(count, Duration::from_secs(WINDOWS[window]));
        limit.unwrap_or(Limit::UNLIMITED).to_string()
    };
    SuggestedLimits {
        p99: limit(990),
        p99_9: limit(999),
        all: limit(1000),
        busiest: id.to_owned(),
        busiest_at: Time(time),
    }
}

/// The request's cost after settling. A request with a duration holds its whole estimate while it
/// runs, so its refund is ignored. The suggested limit may then be too high, but never too low.
fn paid(entry: &Entry, found: &Match, charges: &Charges) -> u64 {
    let empty = Response::default();
    let settled =
        entry.response.as_deref().unwrap_or(&empty).cost_under(found.rule(), charges, entry.status);
    let settled = settled.unwrap_or(found.cost());
    if entry.duration.unwrap_or(0) > 0 { settled.max(found.cost()) } else { settled }
}

fn setting(found: &Match, caller: &Caller) -> CompactString {
    match (found.limit_source(), caller) {
        (LimitSource::Plan, Caller::User(user)) => {
            format_compact!("plans.{}", user.plan().unwrap_or_default().trim().to_ascii_lowercase())
        }
        (LimitSource::User, _) => "user_limit".into(),
        (LimitSource::Anonymous, _) => "anonymous".into(),
        _ => "limit".into(),
    }
}

/// The time that an empty bucket takes to fill. With a burst, this differs from the window.
fn time_to_fill(limit: Limit) -> Micros {
    let scaled = u128::from(limit.window().map_or(0, micros)) * u128::from(limit.capacity());
    let time = scaled.checked_div(limit.count().into()).unwrap_or(0);
    time.clamp(1, 1 << 60) as Micros
}

/// Spends `paid`, and returns what the key had spent before in this strict window or fixed period.
fn spent_before(limiter: &Limiter, found: &Match, limit: Limit, paid: u64) -> Option<u64> {
    let widest = match (limit.kind(), limit.months()) {
        (_, Some(months)) => Limit::per_months(MAX_COUNT, months),
        (LimitKind::Total, _) => Limit::total(MAX_COUNT),
        (LimitKind::Fixed, _) => Limit::fixed(MAX_COUNT, limit.window()?),
        _ => Limit::strict(MAX_COUNT, limit.window()?),
    };
    let decision = limiter.take_now(charge_under(found, widest.ok()?).cost(paid)).ok()?;
    Some((MAX_COUNT - decision.allowance()?.remaining()).saturating_sub(paid))
}
