//! Notices the thresholds that keys have reached, and holds their events until the store has them.
//!
//! It looks at how much is used, and not at which request crossed the line. So an event that a crash
//! or a full queue has lost is made again by the key's next request.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use stipend::LimitKind;
use stipend::internal::{Budget, PolicySpec, RuleSpec, Subject, is_budget, is_quota};
use stipend::policy::{Policy, Rule};
use tokio::sync::Notify;

use super::{Event, MAX_EVENTS};
use crate::engine::support::record_store::FOREVER;

/// Past this many, the set starts again, and the store is asked once more about each.
const MAX_SEEN: usize = 500_000;

/// An instance may hold an event in memory until after its period has ended.
const REMEMBERED_AFTER_PERIOD: Duration = Duration::from_hours(24);

pub struct Thresholds {
    policy: ArcSwap<Policy>,
    hasher: RandomState,
    /// The hashes of the thresholds for which this process has made an event.
    seen: Mutex<HashSet<u64>>,
    unsaved: Mutex<VecDeque<Event>>,
    has_changed: Notify,
    dropped: AtomicU64,
    has_dropped: AtomicBool,
}

impl Thresholds {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            policy: policy.into(),
            hasher: RandomState::new(),
            seen: Mutex::default(),
            unsaved: Mutex::default(),
            has_changed: Notify::new(),
            dropped: 0.into(),
            has_dropped: false.into(),
        }
    }

    pub fn set_policy(&self, policy: Arc<Policy>) {
        self.policy.store(policy);
    }

    pub fn observe(&self, budget: Budget<'_>) {
        let (policy, Budget { key, limit, used, .. }) = (self.policy.load(), budget);
        let Some(rule) = PolicySpec::rule_stored_as(&policy, key.rule()) else { return };
        let is_reached = |&&percent: &&u8| {
            (used > 0 && used * 100 >= limit.capacity() * u64::from(percent))
                || (percent == 100 && budget.has_run_out)
        };
        for &percent in RuleSpec::of(rule).notify.iter().filter(is_reached) {
            // Beside a quota, a short period only smooths the traffic.
            if !is_quota(&limit) && rule.limits().any(|it| is_budget(&it) && is_quota(&it)) {
                return;
            }
            let mut seen = self.seen.lock();
            if seen.len() >= MAX_SEEN {
                seen.clear();
            }
            if seen.insert(self.hasher.hash_one((key, limit, budget.period_mark, percent))) {
                drop(seen);
                self.add(event(rule, &budget, percent));
            }
        }
    }

    fn add(&self, event: Event) {
        let mut unsaved = self.unsaved.lock();
        if unsaved.len() >= MAX_EVENTS {
            return self.count_dropped();
        }
        unsaved.push_back(event);
        self.has_changed.notify_one();
    }

    pub(super) async fn changed(&self) {
        self.has_changed.notified().await;
    }

    /// Copies, so that a task that is cancelled loses none.
    pub(super) fn oldest(&self, count: usize) -> Vec<Event> {
        self.unsaved.lock().iter().take(count).cloned().collect()
    }

    pub(super) fn remove(&self, event: &Event) {
        let mut unsaved = self.unsaved.lock();
        if let Some(position) = unsaved.iter().position(|one| one.id == event.id) {
            unsaved.remove(position);
        }
    }

    pub(super) fn unsaved(&self) -> usize {
        self.unsaved.lock().len()
    }

    pub(super) fn count_dropped(&self) {
        self.dropped.fetch_add(1, Relaxed);
        self.has_dropped.store(true, Relaxed);
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Lets the next request of each key make again any event that was dropped.
    pub(super) fn retry_dropped(&self) {
        if self.has_dropped.swap(false, Relaxed) {
            self.seen.lock().clear();
        }
    }
}

fn event(rule: &Rule, budget: &Budget<'_>, percent: u8) -> Event {
    let time = |time: SystemTime| Timestamp::try_from(time).unwrap_or_default();
    let Budget { key, limit, used, period_mark, .. } = *budget;
    let (subject, capacity) = (Subject::of_key(rule, key).to_string(), limit.capacity());
    let period_end = (limit.kind() != LimitKind::Total).then_some(period_mark);
    let mut data = json!({
        "key": subject,
        "rule": rule.name(),
        "threshold": percent,
        "limit": capacity,
        "used": used,
        "period_end": period_end.map(|end| time(end).to_string()),
    });
    if let Some(action) = key.action() {
        data["action"] = action.into();
    }
    // A grant or a new plan changes the capacity, and the key can then run out once more.
    let mark = time(period_mark).as_microsecond();
    let name =
        json!([subject, key.rule(), key.action(), limit.to_string(), capacity, mark, percent]);
    let remembered_for = period_end.map_or(FOREVER, |end| {
        end.duration_since(budget.time).unwrap_or_default() + REMEMBERED_AFTER_PERIOD
    });
    let mut event = Event::new(&name.to_string(), "quota.threshold", time(budget.time), &data);
    event.remembered_for = remembered_for.as_secs();
    event
}

#[cfg(test)]
mod tests {
    use stipend::internal::with_budget_listener;
    use stipend::{Charge, Limiter};

    use super::*;

    #[test]
    fn events_past_the_bound_are_counted_and_made_again_later() {
        let limit = Some("1/month".parse().unwrap());
        let rule = RuleSpec { limit, notify: vec![100], ..RuleSpec::default() }.build().unwrap();
        let thresholds =
            Arc::new(Thresholds::new(Policy::builder().rule(rule).build().unwrap().into()));
        let listener = thresholds.clone();
        let builder = with_budget_listener(Limiter::builder(), move |it| listener.observe(it));
        let limiter = builder.clock(stipend::ManualClock::default()).build();
        let take = |id: usize| {
            drop(limiter.take_now(Charge::new(&id.to_string(), "1/month".parse().unwrap())));
        };
        (0..=MAX_EVENTS).chain([0, MAX_EVENTS]).for_each(take);
        assert_eq!((thresholds.unsaved(), thresholds.dropped()), (MAX_EVENTS, 1));

        thresholds.oldest(MAX_EVENTS).iter().for_each(|event| thresholds.remove(event));
        thresholds.retry_dropped();
        take(MAX_EVENTS);
        assert_eq!(thresholds.unsaved(), 1);
    }
}
