//! Generates random limits, calls and times, including the extreme values of each.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use crate::arithmetic::Operation;
use crate::model::time::{DAY, HOUR, MILLISECOND, SECOND, Timestamp};
use crate::model::{Calendar, Charge, Limit, LimitKind, MAX_COUNT};
use crate::stores::batch::{Batch, Call};
use crate::system::ManualClock;

pub(super) const KEYS: usize = 3;

/// How one key is limited throughout a case. Its count changes from call to call.
#[derive(Clone, Debug)]
pub(super) struct KeySetup {
    kind: u8,
    window: u64,
    counts: [(u64, u64); 2],
    /// The stored state at the start of the case.
    pub(super) stored: Option<&'static str>,
}

#[derive(Clone, Debug)]
struct ChargeSetup {
    is_used: bool,
    count: usize,
    calendar: usize,
    cost: Amount,
    paid: Amount,
    paid_ago: Span,
}

#[derive(Clone, Debug)]
enum Amount {
    Exactly(u64),
    Hundredths(u64),
}

/// A duration, as hundredths of a window plus microseconds.
type Span = (i64, i64);

#[derive(Clone, Debug)]
pub(super) struct Step {
    /// The key whose window is the unit of `elapsed`.
    key: usize,
    /// `None` moves to the exact start of that key's next period.
    elapsed: Option<Span>,
    /// How far the client's clock is from the server's.
    skew: i64,
    /// Its calls are replaced by takes from one bucket each, which suit `take.lua`.
    has_only_takes: bool,
    calls: Vec<(Operation, usize, [ChargeSetup; KEYS])>,
}

fn count() -> impl Strategy<Value = u64> {
    prop_oneof![1..12u64, 1..400_000u64, 1..=MAX_COUNT, MAX_COUNT - 2..=MAX_COUNT]
}

pub(super) fn setup() -> impl Strategy<Value = KeySetup> {
    let longest = 366 * DAY / MILLISECOND;
    let usual = select(vec![1, 1000, 60_000, 3_600_000, 3_600_001, 86_400_000, longest]);
    let window = prop_oneof![usual, 1..20_000u64, 1..=longest].prop_map(|ms| ms * MILLISECOND);
    let stored = select(vec![
        "",
        "1",
        "2 b 1 0 1 0",
        "2",
        "junk\n1 c",
        "1 b 1 0 0 0",
        "1 b 1 0 1 0 ",
        "01 b 04000000000000 999 1000000000000 9007199254740991",
        "1 b 4000000000001 0 1 0",
        "1 b 1 31622400000000 1 0",
        "1 b 1 0 1 9007199254740992",
        "1 b 1e3 0 1 0",
        "1 s",
        "1 s 5",
        "1 s 9 1 8 1",
        "1 s 1 4000000000001",
        "1 s 5 0 9007199254740991 4000000000000",
        "1 f 4000000000000 9007199254740991 9007199254740991",
        "1 f 4000000000001 0 0",
        "1 f -1 0 0",
        "1 f 1 0 0 5",
        "2 f 1 0 9007199254740991 3000000000000",
        "2 f 1 0 0 3000000000001",
        "1 t 4000000000000 3000000000000 9007199254740991",
        "1 t 0 3000000000001 0",
        "1 t 1 2",
        "1 c 7 9007199254740991 8 1",
        "1 c 7 99999999999999999999999",
        "1 cc",
    ]);
    let counts = [(count(), count()), (count(), count())];
    (0..9u8, window, counts, prop::option::weighted(0.15, stored))
        .prop_map(|(kind, window, counts, stored)| KeySetup { kind, window, counts, stored })
}

fn amount() -> impl Strategy<Value = Amount> {
    prop_oneof![
        4 => (0..4u64).prop_map(Amount::Exactly),
        4 => (0..=101u64).prop_map(Amount::Hundredths),
        1 => count().prop_map(Amount::Exactly),
        1 => Just(Amount::Exactly(MAX_COUNT)),
    ]
}

fn span() -> impl Strategy<Value = Span> {
    let hundredths =
        prop_oneof![3 => Just(0), 6 => 0..8i64, 2 => -250..250i64, 1 => select(vec![-100, 100])];
    let any = (hundredths, prop_oneof![-1..=1i64, 0..1_000_000i64]);
    prop_oneof![12 => any, 1 => Just((100, 0))]
}

pub(super) fn step() -> impl Strategy<Value = Step> {
    use Operation::{Grant, Peek, Renew, Reset, Settle, SettleOnce, Take};
    let item = || {
        let calendar = prop_oneof![3 => Just(0), 1 => 0..3usize];
        (any::<bool>(), 0..2usize, calendar, amount(), amount(), span()).prop_map(
            |(is_used, count, calendar, cost, paid, paid_ago)| ChargeSetup {
                is_used,
                count,
                calendar,
                cost,
                paid,
                paid_ago,
            },
        )
    };
    let operation = prop_oneof![
        12 => Just(Take), 6 => Just(Settle), 2 => Just(Peek), 2 => Just(Renew), 1 => Just(Reset),
        2 => Just(SettleOnce), 3 => Just(Grant),
    ];
    let call = (operation, prop_oneof![3 => Just(1), 1 => 2..8usize], [item(), item(), item()]);
    let skew = select(vec![0, 0, 0, 0, 0, 0, HOUR as i64, -400 * DAY as i64]);
    let (elapsed, calls) = (prop::option::weighted(0.9, span()), prop::collection::vec(call, 1..4));
    (0..KEYS, elapsed, skew, prop::bool::weighted(0.3), calls).prop_map(
        |(key, elapsed, skew, has_only_takes, calls)| Step {
            key,
            elapsed,
            skew,
            has_only_takes,
            calls,
        },
    )
}

impl KeySetup {
    fn limit(&self, which: usize) -> Limit {
        let ((count, burst), window) = (self.counts[which], Duration::from_micros(self.window));
        match self.kind {
            0 | 1 => Limit::new(count, window),
            2 => Limit::new(count, window).and_then(|limit| limit.with_burst(burst)),
            3 => Limit::strict(count, window),
            4 => Limit::fixed(count, window),
            5 => Limit::per_months(count, (self.window / MILLISECOND % 12 + 1) as u32),
            6 => Limit::total(count),
            7 => Limit::total(0),
            _ => Limit::concurrent(count % 6 + 1),
        }
        .unwrap()
    }

    fn after(&self, time: Timestamp, (hundredths, more): Span) -> Timestamp {
        let window = self.limit(0).window().map_or(10 * SECOND, |window| window.as_micros() as u64);
        let span = window as i64 / 100 * hundredths + more % (window as i64 / 50);
        Timestamp::from_micros(time.micros().saturating_add_signed(span))
    }
}

impl Amount {
    fn of(&self, limit: &Limit) -> u64 {
        match self {
            Self::Exactly(amount) => *amount,
            Self::Hundredths(share) => (limit.capacity * share / 100).min(MAX_COUNT),
        }
    }
}

pub(super) struct Case<'a> {
    pub(super) setups: [KeySetup; KEYS],
    pub(super) calendars: &'a [Calendar; 3],
    pub(super) now: Timestamp,
    pub(super) leases: u64,
}

impl<'a> Case<'a> {
    pub(super) fn charge(&self, key: usize, count: usize) -> Charge<'a> {
        Charge::new(["a", "b", "c"][key], self.setups[key].limit(count))
    }

    /// Each take has a new lease, and other operations name a recent one.
    fn call(&mut self, operation: Operation, items: &[ChargeSetup; KEYS]) -> Call {
        self.leases += u64::from(operation == Operation::Take);
        let mut charges = Vec::new();
        for (key, item) in items.iter().enumerate().filter(|(_, item)| item.is_used) {
            let charge = self.charge(key, item.count);
            let mut charge = (charge.cost(item.cost.of(&charge.limit())))
                .calendar(&self.calendars[(key + item.calendar) % 3]);
            let age = if operation == Operation::Take { 0 } else { charge.terms.cost % 4 };
            charge.terms.lease = Some((1 << 53) - 9 - self.leases + age);
            if operation == Operation::Settle {
                let at = self.setups[key].after(self.now, (-item.paid_ago.0, -item.paid_ago.1));
                (charge.terms.paid.cost, charge.terms.paid.at) =
                    (item.paid.of(&charge.limit()), at);
            }
            charge.terms.has_member_calendar = key == 2;
            if (operation == Operation::Renew) == charge.holds_slot()
                || !matches!(operation, Operation::Renew | Operation::SettleOnce | Operation::Grant)
            {
                charges.push(charge);
            }
        }
        let renewed = [4, 1, 0].map(|age| (1 << 53) - 9 - self.leases + age);
        let leases = if operation == Operation::Renew {
            renewed.into_iter().rev().collect()
        } else {
            Vec::new()
        };
        Call { leases, ..Call::new(operation, &charges) }
    }

    pub(super) fn time_of(&self, step: &Step) -> Timestamp {
        let charge = self.charge(step.key, 0).calendar(&self.calendars[step.key]);
        match step.elapsed {
            None if charge.limit().kind() == LimitKind::Fixed => charge.period(self.now).end,
            elapsed => self.setups[step.key].after(self.now, elapsed.unwrap_or_default()),
        }
    }

    pub(super) fn batch(&mut self, step: &Step) -> Batch {
        let mut calls = Vec::new();
        for (operation, times, items) in &step.calls {
            calls.extend((0..*times).map(|_| self.call(*operation, items)));
        }
        calls.retain(|call| !call.keys.is_empty());
        if step.has_only_takes {
            let (_, times, items) = &step.calls[0];
            let takes = (0..KEYS).map(|key| {
                let charge = self.charge(key, items[key].count);
                charge.cost(items[key].cost.of(&charge.limit()))
            });
            let takes = takes.filter(|charge| charge.limit().kind == LimitKind::Bucket);
            let takes = std::iter::repeat_n(takes, *times).flatten();
            let takes = Vec::from_iter(takes.map(|charge| Call::new(Operation::Take, &[charge])));
            if !takes.is_empty() {
                calls = takes;
            }
        }
        let local = Timestamp::from_micros(self.now.micros().saturating_add_signed(step.skew));
        Batch::new(calls, ManualClock::new(local.into()).into())
    }
}
