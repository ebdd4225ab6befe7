//! What each user was admitted, beside what they earned.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::load::{ALLOWANCE, Exchange, ROUND, User};

#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub earned: usize,
    pub admitted: usize,
    /// Requests that got 503.
    pub undecided: usize,
}

/// By `on_error` and user.
#[derive(Debug)]
pub struct Tally(pub BTreeMap<(&'static str, User), Count>);

/// A full allowance, and what comes on top in `time`.
pub fn earned(user: User, time: Duration) -> usize {
    match user {
        User::Steady => ALLOWANCE + (time * ALLOWANCE as u32).as_secs() as usize,
        User::Loyal | User::Passing(_) => ALLOWANCE,
    }
}

impl Tally {
    pub fn of(exchanges: &[Option<Exchange>]) -> Self {
        let answered = || exchanges.iter().flatten();
        let span =
            answered().map(|one| one.answered).max().zip(answered().map(|one| one.sent).min());
        let time = span.map_or(Duration::ZERO, |(end, start)| end - start);
        let mut counts = BTreeMap::<_, Count>::new();
        for &Exchange { on_error, user, status, .. } in answered() {
            let count = counts.entry((on_error, user)).or_default();
            count.earned = earned(user, time);
            match status {
                200 => count.admitted += 1,
                429 => {}
                503 => count.undecided += 1,
                _ => panic!("{user:?} got {status} under {on_error}"),
            }
        }
        Self(counts)
    }

    pub fn sum(&self, on_error: &str, figure: fn(&Count) -> usize) -> usize {
        self.0.iter().filter(|((own, _), _)| *own == on_error).map(|(_, count)| figure(count)).sum()
    }

    /// The most that a user with one allowance was admitted beyond it.
    pub fn worst_excess(&self, on_error: &str) -> usize {
        let users =
            self.0.iter().filter(|((own, user), _)| *own == on_error && *user != User::Steady);
        users.map(|(_, count)| count.admitted.saturating_sub(count.earned)).max().unwrap_or(0)
    }
}

/// Whether two rounds in a row, from request `first` on, were counted exactly.
///
/// No 503 under `deny` also shows that every instance was using the store.
pub fn has_exact_rounds(exchanges: &[Option<Exchange>], first: usize) -> bool {
    let is_exact = |round: &[Option<Exchange>]| {
        round.iter().all(|exchange| exchange.is_some_and(|one| one.status != 503))
            && Tally::of(round).0.iter().all(|((_, user), count)| {
                !matches!(user, User::Passing(_)) || count.admitted == count.earned
            })
    };
    let rounds = exchanges.chunks_exact(ROUND).skip(first.div_ceil(ROUND));
    rounds.map(is_exact).collect::<Vec<_>>().windows(2).any(|pair| pair == [true; 2])
}
