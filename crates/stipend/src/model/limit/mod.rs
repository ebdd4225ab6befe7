//! Limits, their text syntax, and the calendar that says where fixed periods start.

mod calendar;
mod duration;
mod lexer;
mod limits;
mod parse;
#[cfg(feature = "http")]
mod replace;

use std::fmt;
use std::time::Duration;

pub use calendar::Calendar;
pub(crate) use calendar::Period;
pub use duration::parse_duration;
pub use limits::Limits;

use crate::model::time::{DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND, micros, saturate};
use crate::model::{InvalidValue, invalid};

/// The largest count, burst or cost.
pub(crate) const MAX_COUNT: u64 = 1_000_000_000_000;
const MAX_WINDOW: Micros = 366 * DAY;

/// How much a key may spend.
///
/// | Text | Meaning |
/// |---|---|
/// | `100/10m` | A bucket that holds 100 and refills evenly, one every 6 seconds |
/// | `10/s burst 50` | A bucket that holds 50 and refills 10 a second |
/// | `100/10m strict` | Never more than 100 in any 10 minutes |
/// | `1000/day fixed` | 1,000 per period, full again at the boundary |
/// | `1000000/month` | Months and years are always calendar periods |
/// | `1000 total` | Credit, which never refills. Only a [grant](crate::Limiter::grant) adds to it |
/// | `20 concurrent` | At most 20 requests in flight |
/// | `0/s`, `unlimited` | Refuse everything; count nothing |
///
/// Counts go up to 10<sup>12</sup> and windows from 1 ms to 366 days.
///
/// ```
/// use std::time::Duration;
/// use stipend::Limit;
///
/// let limit: Limit = "100 per 10 minutes".parse()?;
/// assert_eq!(limit, Limit::new(100, Duration::from_secs(600))?);
/// assert_eq!(limit.to_string(), "100/10m");
/// # Ok::<(), stipend::InvalidValue>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Limit {
    pub(crate) kind: LimitKind,
    pub(crate) count: u64,
    pub(crate) capacity: u64,
    /// For months, the longest that they can be. Zero where the kind has no window.
    pub(crate) window: Micros,
    /// Zero unless the period is counted in calendar months.
    pub(crate) months: u32,
}

/// How a [`Limit`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// Together with `months` it fills eight bytes, so a limit has no padding; see `Level`.
#[repr(u32)]
pub enum LimitKind {
    /// A token bucket, which refills evenly.
    Bucket,
    /// A sliding window, which never admits more than its count in any window.
    Strict,
    /// A fixed window, which is full again when each period starts.
    Fixed,
    /// Counts requests in flight, whatever their cost.
    Concurrent,
    /// Counts nothing.
    Unlimited,
    /// Credit, which never refills and never expires.
    Total,
}

impl Limit {
    /// Admits everything and counts nothing.
    pub const UNLIMITED: Self = Self::of(LimitKind::Unlimited, u64::MAX, 0);

    pub(crate) const fn of(kind: LimitKind, count: u64, window: Micros) -> Self {
        Self { kind, count, capacity: count, window, months: 0 }
    }

    /// A bucket that holds `count` and refills `count` in every `window`.
    ///
    /// # Errors
    ///
    /// If the count is above 10<sup>12</sup>, or the window is not a whole number of milliseconds
    /// from 1 ms to 366 days.
    pub fn new(count: u64, window: Duration) -> Result<Self, InvalidValue> {
        Ok(Self::of(LimitKind::Bucket, checked_count(count)?, checked_window(window)?))
    }

    /// A bucket of `count` a second.
    pub const fn per_second(count: u32) -> Self {
        Self::of(LimitKind::Bucket, count as u64, SECOND)
    }

    /// A bucket of `count` a minute.
    pub const fn per_minute(count: u32) -> Self {
        Self::of(LimitKind::Bucket, count as u64, MINUTE)
    }

    /// A bucket of `count` an hour.
    pub const fn per_hour(count: u32) -> Self {
        Self::of(LimitKind::Bucket, count as u64, HOUR)
    }

    /// A bucket of `count` in 24 hours. For calendar days, see [`fixed`](Self::fixed).
    pub const fn per_day(count: u32) -> Self {
        Self::of(LimitKind::Bucket, count as u64, DAY)
    }

    /// Never more than `count` in any `window`. It may refuse up to a sixtieth of a window early.
    ///
    /// # Errors
    ///
    /// The same as for [`new`](Self::new).
    pub fn strict(count: u64, window: Duration) -> Result<Self, InvalidValue> {
        Ok(Self { kind: LimitKind::Strict, ..Self::new(count, window)? })
    }

    /// `count` in each period of this length. A [`Calendar`] says where periods start.
    ///
    /// # Errors
    ///
    /// The same as for [`new`](Self::new).
    pub fn fixed(count: u64, period: Duration) -> Result<Self, InvalidValue> {
        Ok(Self { kind: LimitKind::Fixed, ..Self::new(count, period)? })
    }

    /// `count` in each period of 1 to 12 calendar months.
    ///
    /// # Errors
    ///
    /// If the count is above 10<sup>12</sup>, or `months` is not from 1 to 12.
    pub fn per_months(count: u64, months: u32) -> Result<Self, InvalidValue> {
        if !(1..=12).contains(&months) {
            return Err(invalid!("a period is 1 to 12 months long, not {months}"));
        }
        let longest = (u64::from(months) * 31 * DAY).min(MAX_WINDOW);
        Ok(Self { months, ..Self::of(LimitKind::Fixed, checked_count(count)?, longest) })
    }

    /// `count` for all time. With 0, a key has only what it is [granted](crate::Limiter::grant).
    ///
    /// # Errors
    ///
    /// If the count is above 10<sup>12</sup>.
    pub fn total(count: u64) -> Result<Self, InvalidValue> {
        Ok(Self::of(LimitKind::Total, checked_count(count)?, 0))
    }

    /// At most `count` requests in flight.
    ///
    /// # Errors
    ///
    /// If the count is above 10<sup>12</sup>.
    pub fn concurrent(count: u64) -> Result<Self, InvalidValue> {
        Ok(Self::of(LimitKind::Concurrent, checked_count(count)?, 0))
    }

    /// The same bucket, holding `burst` rather than its count.
    ///
    /// # Errors
    ///
    /// If this is not a bucket, its count is 0, or the burst is not from 1 to 10<sup>12</sup>.
    pub fn with_burst(self, burst: u64) -> Result<Self, InvalidValue> {
        if self.kind != LimitKind::Bucket {
            return Err(invalid!("only a bucket has a burst, as in `10/s burst 50`"));
        }
        if self.count == 0 || burst == 0 {
            return Err(invalid!("a burst and its rate must be above 0; `0/s` refuses everything"));
        }
        Ok(Self { capacity: checked_count(burst)?, ..self })
    }

    /// How this limit counts.
    pub fn kind(&self) -> LimitKind {
        self.kind
    }

    /// What each window earns. It is `u64::MAX` for [`UNLIMITED`](Self::UNLIMITED).
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The most that can be spent at once: the burst, or else the count. In an
    /// [`Allowance`](crate::Allowance), it includes what was granted.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The window, for the kinds that have one. For months, it is the longest they can be.
    pub fn window(&self) -> Option<Duration> {
        (self.window > 0).then(|| Duration::from_micros(self.window))
    }

    /// The length of the period, if it is counted in calendar months.
    pub fn months(&self) -> Option<u32> {
        (self.months > 0).then_some(self.months)
    }

    /// Whether a whole count and a time in whole seconds can keep this limit's rate, as in
    /// [`AllowanceStorage`](crate::AllowanceStorage): it is a bucket that holds at least one
    /// second's refill.
    pub(crate) fn fits_two_columns(&self) -> bool {
        self.kind == LimitKind::Bucket && self.time_to_fill() >= SECOND
    }

    /// How long an empty allowance takes to fill, rounded down.
    pub(crate) fn time_to_fill(&self) -> Micros {
        let scaled = u128::from(self.capacity) * u128::from(self.window);
        scaled.checked_div(self.count.into()).map_or(self.window, saturate)
    }

    /// The kind and the window, without the count. A key has one state for each shape, so what was
    /// spent stays spent when the count changes.
    #[inline]
    pub(crate) fn shape(&self) -> (char, u64) {
        match self.kind {
            LimitKind::Bucket => ('b', self.window),
            LimitKind::Strict => ('s', self.window),
            LimitKind::Fixed if self.months > 0 => ('m', self.months.into()),
            LimitKind::Fixed => ('f', self.window),
            LimitKind::Concurrent => ('c', 0),
            LimitKind::Unlimited => ('u', 0),
            LimitKind::Total => ('t', 0),
        }
    }

    /// Whether the limit counts over a day or longer, so that losing its state matters.
    pub(crate) fn is_quota(&self) -> bool {
        self.kind == LimitKind::Total || (self.has_state() && self.window >= DAY)
    }

    /// Whether it is a total limit, or a fixed one above 0. Only those have an amount to use up,
    /// which a grant can add to.
    pub(crate) fn is_budget(&self) -> bool {
        matches!(self.kind, LimitKind::Fixed | LimitKind::Total) && self.has_state()
    }

    /// Whether the answer depends on what was spent before.
    pub(crate) fn has_state(&self) -> bool {
        self.kind == LimitKind::Total || (self.kind != LimitKind::Unlimited && self.count > 0)
    }
}

fn checked_count(count: u64) -> Result<u64, InvalidValue> {
    if count > MAX_COUNT {
        return Err(invalid!(
            "a count is at most 1_000_000_000_000; for no limit, use `unlimited`"
        ));
    }
    Ok(count)
}

fn checked_window(window: Duration) -> Result<Micros, InvalidValue> {
    if !(MILLISECOND..=MAX_WINDOW).contains(&micros(window)) {
        return Err(invalid!("a window is from 1ms to 366 days, not {window:?}"));
    }
    if !window.subsec_nanos().is_multiple_of(1_000_000) {
        return Err(invalid!("a window is a whole number of milliseconds, not {window:?}"));
    }
    Ok(micros(window))
}

/// The shortest text that parses back to this limit.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, capacity, .. } = *self;
        let window = || duration::format_window(self.window);
        f.pad(&match (self.kind, self.months) {
            (LimitKind::Unlimited, _) => "unlimited".to_owned(),
            (LimitKind::Concurrent, _) => format!("{count} concurrent"),
            (LimitKind::Total, _) => format!("{count} total"),
            (LimitKind::Bucket, _) if capacity == count => format!("{count}/{}", window()),
            (LimitKind::Bucket, _) => format!("{count}/{} burst {capacity}", window()),
            (LimitKind::Strict, _) => format!("{count}/{} strict", window()),
            (LimitKind::Fixed, 0) => format!("{count}/{} fixed", window()),
            (LimitKind::Fixed, 1) => format!("{count}/month"),
            (LimitKind::Fixed, 12) => format!("{count}/year"),
            (LimitKind::Fixed, months) => format!("{count}/{months}months"),
        })
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Limit({self})")
    }
}
