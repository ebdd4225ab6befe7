//! Encodes a batch in the binary form that `take.lua` or `decide.lua` reads.

use std::ops::RangeInclusive;

use crate::arithmetic::Operation;
use crate::model::time::{MINUTE, SECOND, Timestamp};
use crate::model::{Calendar, Charge, Limit, LimitKind, Terms};
use crate::stores::batch::{Batch, Call};

/// The times for which the script is sent the boundaries of calendar periods. The script has no
/// calendar, and the client does not know the server's exact time.
#[derive(Clone, Copy, Debug)]
pub(super) enum TimeRange {
    /// Around an estimate of the server's time. This is nearly always within one period.
    Estimated(Timestamp),
    /// From the time that the server reported to the latest time that a valid state can have.
    Wide(Timestamp),
}

impl TimeRange {
    fn times(self, charge: &Charge<'_>) -> RangeInclusive<Timestamp> {
        match self {
            Self::Estimated(now) => now.minus(SECOND)..=now.plus(SECOND),
            Self::Wide(now) => now.minus(MINUTE)..=now.plus(charge.terms.limit.window + MINUTE),
        }
    }
}

/// `None` unless every call takes a cost from one bucket, and the calls for each key are alike.
/// Calls for different keys then do not depend on each other, so they need no order.
pub(super) fn pack_takes(batch: &Batch) -> Option<Vec<u8>> {
    let mut takes: Vec<Option<(Limit, u64, u32)>> = vec![None; batch.keys().len()];
    for call in &batch.calls {
        let (Operation::Take, [charge]) = (call.operation, &call.charges[..]) else { return None };
        let Terms { limit, cost, .. } = charge.borrow().terms;
        let first = takes[call.positions[0]].get_or_insert((limit, cost, 0));
        if limit.kind != LimitKind::Bucket || cost == 0 || (first.0, first.1) != (limit, cost) {
            return None;
        }
        first.2 += 1;
    }
    let mut packed = Vec::with_capacity(40 * takes.len());
    for (limit, cost, calls) in takes.into_iter().flatten() {
        for number in [limit.window, limit.count, limit.capacity, cost, calls.into()] {
            packed.extend_from_slice(&(number as f64).to_le_bytes());
        }
    }
    Some(packed)
}

pub(super) fn pack_calls(batch: &Batch, range: TimeRange) -> Vec<u8> {
    let mut packed = Vec::with_capacity(64 * batch.calls.len());
    let mut calls = batch.calls.iter().map(|call| pack_call(call, range)).peekable();
    while let Some((operation, count, charges)) = calls.next() {
        // Calls on a hot key are mostly identical, so they are sent once, with a repeat count.
        let mut repeats = 1u16;
        while repeats < u16::MAX
            && calls.next_if(|next| next.0 == operation && next.2 == charges).is_some()
        {
            repeats += 1;
        }
        packed.push(operation);
        packed.extend(count.to_le_bytes());
        packed.extend(repeats.to_le_bytes());
        packed.extend_from_slice(&charges);
    }
    packed
}

type Bytes = smallvec::SmallVec<[u8; 128]>;

fn pack_call(call: &Call, range: TimeRange) -> (u8, u16, Bytes) {
    let operation = match call.operation {
        Operation::Take => 1,
        Operation::Peek => 2,
        Operation::Settle => 3,
        Operation::Renew => 4,
        Operation::Reset => 5,
        Operation::SettleOnce => 6,
        Operation::Grant => 7,
    };
    let mut packed = Bytes::new();
    for (charge, &position) in call.charges.iter().zip(&call.positions) {
        packed.extend_from_slice(&(position as u32 + 1).to_le_bytes());
        pack_charge(&mut packed, &charge.borrow(), &call.leases, range);
    }
    (operation, call.charges.len() as u16, packed)
}

fn pack_charge(packed: &mut Bytes, charge: &Charge<'_>, leases: &[u64], range: TimeRange) {
    let Terms { limit, cost, paid, lease, has_member_calendar, .. } = charge.terms;
    let amount = cost as f64 - paid.cost as f64;
    let (kind, amount, id_or_time) = match limit.kind {
        LimitKind::Bucket | LimitKind::Unlimited => (1, amount, paid.at.micros()),
        LimitKind::Strict => (2, amount, paid.at.micros()),
        LimitKind::Fixed => (if has_member_calendar { 5 } else { 3 }, amount, paid.at.micros()),
        LimitKind::Concurrent => (4, 1.0, lease.unwrap_or_default()),
        LimitKind::Total => (6, amount, paid.at.micros()),
    };
    packed.push(kind);
    let capacity = if amount < 0.0 { paid.cost } else { limit.capacity };
    for number in
        [limit.window as f64, limit.count as f64, capacity as f64, amount, id_or_time as f64]
    {
        packed.extend_from_slice(&number.to_le_bytes());
    }
    let boundaries = boundaries(charge, range);
    packed.extend_from_slice(&((boundaries.len() + leases.len()) as u32).to_le_bytes());
    for number in boundaries.iter().map(|boundary| boundary.micros()).chain(leases.iter().copied())
    {
        packed.extend_from_slice(&(number as f64).to_le_bytes());
    }
}

fn boundaries(charge: &Charge<'_>, range: TimeRange) -> Vec<Timestamp> {
    if charge.terms.limit.kind != LimitKind::Fixed {
        return Vec::new();
    }
    let times = range.times(charge);
    let mut period = charge.period(*times.start());
    if Calendar::has_equal_periods(&charge.terms.limit) {
        return vec![period.end];
    }
    let mut boundaries = vec![period.start, period.end];
    while period.end <= *times.end() && period.end < Timestamp::MAX {
        period = charge.period(period.end);
        boundaries.push(period.end);
    }
    boundaries
}
