//! Encodes a state for shared stores as text: a version, a kind and decimal numbers.
//!
//! | Kind | Form |
//! |---|---|
//! | Bucket | `1 b WHOLE PART RATE AT`: `WHOLE + PART / window` requests are spent |
//! | Strict | `1 s`, then `LAST SPENT` for each sub-window, oldest first |
//! | Fixed | `1 f SPENT AT ENDS`, or with a grant `2 f SPENT AT ENDS GRANTED` |
//! | Total | `1 t SPENT GRANTED GRANTED_AT` |
//! | Concurrent | `1 c`, then `ID EXPIRES` for each lease |
//!
//! Times and windows are in microseconds. Every number is below 2^53, so that Lua reads it exactly.

use compact_str::ToCompactString;
use smallvec::SmallVec;

use crate::arithmetic::{
    Bucket, Concurrent, Fixed, Lease, MAX_GRANTED, MAX_SPENT, State, Strict, SubWindow, Total,
};
use crate::model::time::Timestamp;
use crate::model::{Error, ErrorKind, Limit, LimitKind, MAX_COUNT};

/// A window overlaps 61 sub-windows. A clock that moves back by less than a window adds none.
const MAX_PARTS: usize = 64;

/// `None` for a state that has no stored form.
pub(super) fn encode(state: &State, limit: &Limit) -> Option<String> {
    let (form, numbers) = match state {
        State::Full | State::Columns(_) => return None,
        State::Bucket(Bucket { spent, rate, at }) => {
            let window = u128::from(limit.window);
            ("1 b", vec![(spent / window) as u64, (spent % window) as u64, *rate, at.micros()])
        }
        State::Strict(Strict { parts, .. }) => {
            ("1 s", parts.iter().flat_map(|part| [part.last.micros(), part.spent]).collect())
        }
        State::Fixed(Fixed { spent, at, ends, granted: 0, .. }) => {
            ("1 f", vec![*spent, at.micros(), ends.micros()])
        }
        State::Fixed(Fixed { spent, at, ends, granted, .. }) => {
            ("2 f", vec![*spent, at.micros(), ends.micros(), *granted])
        }
        State::Total(Total { spent, granted, granted_at }) => {
            ("1 t", vec![*spent, *granted, granted_at.micros()])
        }
        State::Concurrent(Concurrent { leases, .. }) => {
            ("1 c", leases.iter().flat_map(|lease| [lease.id, lease.expires.micros()]).collect())
        }
    };
    let mut text = String::with_capacity(form.len() + 17 * numbers.len());
    text.push_str(form);
    for number in numbers {
        text.extend([" ", &number.to_compact_string()]);
    }
    Some(text)
}

/// An empty value is a full allowance, so that a store can lock a key by inserting an empty row.
pub(super) fn decode(bytes: &[u8], limit: &Limit, key: &str) -> Result<State, Error> {
    if bytes.is_empty() {
        return Ok(State::Full);
    }
    let mut words = bytes.split(|&byte| byte == b' ');
    let version = words.next().and_then(parse_number).unwrap_or(0);
    let form = (version, words.next().unwrap_or_default());
    let numbers: Option<SmallVec<[u64; 4]>> = words.map(parse_number).collect();
    let problem = match numbers.and_then(|numbers| parse_state(form, &numbers, limit)) {
        Some(state) => return Ok(state),
        None if version > 1 => "was written by a newer version of Stipend",
        None => "is damaged",
    };
    Err(Error::new(ErrorKind::Unreadable, format!("the state stored under `{key}` {problem}")))
}

/// Only digits, and below 2^53.
pub(super) fn parse_number(word: &[u8]) -> Option<u64> {
    word.first()?;
    word.iter().try_fold(0, |number, byte| {
        let digit = byte.is_ascii_digit().then(|| u64::from(byte - b'0'))?;
        Some(number * 10 + digit).filter(|&number| number <= Timestamp::MAX.micros())
    })
}

fn parse_state(form: (u64, &[u8]), numbers: &[u64], limit: &Limit) -> Option<State> {
    let time = Timestamp::from_micros;
    let fixed = |spent, at, ends, granted| {
        Some(State::Fixed(Fixed { spent, granted, at: time(at), ends: time(ends), kept_for: 0 }))
    };
    let (pairs, unpaired) = numbers.as_chunks::<2>();
    match (limit.kind, form, numbers) {
        (LimitKind::Bucket, (1, b"b"), &[whole @ ..=MAX_SPENT, part, rate @ 1..=MAX_COUNT, at])
            if part < limit.window =>
        {
            let spent = u128::from(whole) * u128::from(limit.window) + u128::from(part);
            Some(State::Bucket(Bucket { spent, rate, at: time(at) }))
        }
        (LimitKind::Strict, (1, b"s"), _) if unpaired.is_empty() && pairs.len() <= MAX_PARTS => {
            let parts: Vec<_> =
                pairs.iter().map(|&[last, spent]| SubWindow { last: time(last), spent }).collect();
            let is_valid = parts.is_sorted_by_key(|part| part.last)
                && parts.iter().all(|part| part.spent <= MAX_SPENT);
            is_valid.then_some(State::Strict(Strict { parts, window: limit.window }))
        }
        (LimitKind::Fixed, (1, b"f"), &[spent @ ..=MAX_SPENT, at, ends]) => {
            fixed(spent, at, ends, 0)
        }
        (
            LimitKind::Fixed,
            (2, b"f"),
            &[spent @ ..=MAX_SPENT, at, ends, granted @ ..=MAX_GRANTED],
        ) => fixed(spent, at, ends, granted),
        (LimitKind::Total, (1, b"t"), &[spent @ ..=MAX_SPENT, granted @ ..=MAX_GRANTED, at]) => {
            Some(State::Total(Total { spent, granted, granted_at: time(at) }))
        }
        (LimitKind::Concurrent, (1, b"c"), _) if unpaired.is_empty() => {
            let leases =
                pairs.iter().map(|&[id, expires]| Lease { id, expires: time(expires) }).collect();
            Some(State::Concurrent(Concurrent { unleased: 0, leases }))
        }
        _ => None,
    }
}
