//! Parses the text of one limit, such as `100/10m` or `20 concurrent`.

use std::str::FromStr;
use std::time::Duration;

use super::Limit;
use super::duration::{Length, parse_length};
use super::lexer::{Lexer, Number};
use crate::model::time::saturate;
use crate::model::{InvalidValue, invalid};

const FORMS: &str = "write it as in `100/10m`, `10/s burst 50`, `100/10m strict`, \
    `1000/day fixed`, `1000 total`, `20 concurrent` or `unlimited`";
const REQUESTS: &[&str] = &["r", "req", "reqs", "request", "requests", "call", "calls"];

impl FromStr for Limit {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let mut lexer = Lexer::new(text)?;
        let cause = match parse_limit(&mut lexer) {
            Ok(limit) if lexer.rest().is_empty() => return Ok(limit),
            Ok(_) => invalid!("it should end before {:?}; {FORMS}", lexer.rest()),
            Err(cause) => cause,
        };
        Err(invalid!("{text:?} is not a limit: {cause}"))
    }
}

fn parse_limit(lexer: &mut Lexer<'_>) -> Result<Limit, InvalidValue> {
    if lexer.accept(&["unlimited"]) {
        return Ok(Limit::UNLIMITED);
    }
    let count = parse_count(lexer)?;
    lexer.accept(REQUESTS);
    if lexer.accept(&["concurrent"]) {
        lexer.accept(REQUESTS);
        return Limit::concurrent(count);
    }
    if lexer.accept(&["total"]) {
        return Limit::total(count);
    }
    if !lexer.accept_sign('/') && !lexer.accept(&["per", "every", "a", "an"]) {
        return Err(invalid!("a window must follow the count; {FORMS}"));
    }
    let first = lexer.number()?.unwrap_or(Number { digits: 1, scale: 1 });
    match parse_length(first, lexer)? {
        Length::Exact(micros) => parse_kind(count, Duration::from_micros(micros), lexer),
        Length::Months(_) if lexer.accept(&["strict", "burst"]) => Err(invalid!(
            "months and years are calendar periods, with no `strict` or `burst`; \
             for those, write days, as in `{count}/30d`"
        )),
        Length::Months(months) => {
            lexer.accept(&["fixed"]);
            Limit::per_months(count, months.try_into().unwrap_or(u32::MAX))
        }
    }
}

fn parse_kind(count: u64, window: Duration, lexer: &mut Lexer<'_>) -> Result<Limit, InvalidValue> {
    if lexer.accept(&["strict"]) {
        Limit::strict(count, window)
    } else if lexer.accept(&["fixed"]) {
        Limit::fixed(count, window)
    } else if lexer.accept(&["burst"]) {
        lexer.accept_sign('=');
        Limit::new(count, window)?.with_burst(parse_count(lexer)?)
    } else {
        Limit::new(count, window)
    }
}

fn parse_count(lexer: &mut Lexer<'_>) -> Result<u64, InvalidValue> {
    let number = lexer.number()?;
    let suffix = [("k", 1_000), ("m", 1_000_000)].into_iter().find(|it| lexer.accept(&[it.0]));
    let factor = suffix.map_or(1, |(_, factor)| factor);
    match number {
        Some(Number { digits, scale }) if (digits * factor).is_multiple_of(scale) => {
            Ok(saturate(digits * factor / scale))
        }
        Some(_) => Err(invalid!("a count is a whole number; for 0.5 a second, write `1/2s`")),
        None => Err(invalid!("a count of 0 or more is missing; {FORMS}")),
    }
}
