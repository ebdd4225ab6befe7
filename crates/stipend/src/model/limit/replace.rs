//! Replaces some of a key's limits, as an override or a user's own limit does.
//!
//! A limit replaces only those of its class, so that a higher rate does not switch a quota off.

use std::cmp::Ordering;

use super::{Limit, LimitKind, Limits};
use crate::model::time::DAY;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// The window is shorter than a day.
    Rate,
    Quota,
    Concurrent,
    Total,
}

fn class(limit: &Limit) -> Class {
    match limit.kind {
        LimitKind::Concurrent => Class::Concurrent,
        LimitKind::Total => Class::Total,
        _ if limit.window < DAY => Class::Rate,
        _ => Class::Quota,
    }
}

/// Orders limits by what they admit in the long run, and then at once. Any number of concurrent
/// requests admits more than a limit with a window, and any total admits less.
fn by_generosity(one: &Limit, other: &Limit) -> Ordering {
    let scaled = |a: &Limit, b: &Limit| u128::from(a.count) * u128::from(b.window);
    let refills = |limit: &Limit| limit.kind != LimitKind::Total;
    (refills(one), scaled(one, other), one.capacity).cmp(&(
        refills(other),
        scaled(other, one),
        other.capacity,
    ))
}

/// Whether the tightest of `new` is at least as generous as the tightest of `old`.
fn is_no_tighter(new: impl Iterator<Item = Limit>, old: impl Iterator<Item = Limit>) -> bool {
    match (new.min_by(by_generosity), old.min_by(by_generosity)) {
        (Some(new), Some(old)) => by_generosity(&new, &old).is_ge(),
        (new, _) => new.is_none(),
    }
}

impl Limits {
    /// `new`, and those of these limits whose class it does not have.
    pub(crate) fn with_classes_of(&self, new: &[Limit]) -> Self {
        let kept = self.iter().filter(|old| new.iter().all(|new| class(new) != class(old)));
        Self(new.iter().chain(kept).copied().collect())
    }

    /// As [`with_classes_of`](Self::with_classes_of), except that a lone limit is replaced by
    /// any, and `unlimited` replaces all.
    pub(crate) fn replaced_by(&self, new: &Self) -> Self {
        if self.len() < 2 || new.is_empty() { new.clone() } else { self.with_classes_of(new) }
    }

    /// As [`replaced_by`](Self::replaced_by), but only where that admits more.
    pub(crate) fn raised_by(&self, new: &Self) -> Self {
        let higher = |new: &Limit| {
            let same_shape = self.iter().filter(|old| old.shape() == new.shape());
            same_shape.copied().fold(*new, |new, old| std::cmp::max_by(new, old, by_generosity))
        };
        let mut new = Self(new.iter().map(higher).collect());
        if self.len() < 2 || new.is_empty() {
            let raises = is_no_tighter(new.iter().copied(), self.iter().copied());
            return if raises { new } else { self.clone() };
        }
        for one in [Class::Rate, Class::Quota, Class::Concurrent, Class::Total] {
            let is_in_class = |limit: &Limit| class(limit) == one;
            let [raised, old] = [&new, self].map(|all| all.iter().copied().filter(is_in_class));
            if !is_no_tighter(raised, old) {
                new.0.retain(|limit| !is_in_class(limit));
            }
        }
        self.with_classes_of(&new)
    }

    /// Whether the two have the same limits, in any order.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().all(|limit| other.contains(limit))
    }
}
