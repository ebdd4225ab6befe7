//! The text of limits and durations.

use std::time::Duration;

use proptest::prelude::*;
use stipend::internal::parse_duration;
use stipend::{Limit, Limits};

use crate::support::{limit, magnitude, seeded};

#[test]
fn every_usual_spelling_is_read() {
    let spellings: &[(&str, &[&str])] = &[
        (
            "100/10m",
            &[
                "100 per 10 minutes",
                "100/600s",
                " 100 / 10 MIN ",
                "100 calls every 10m",
                "100/10\u{a0}m",
            ],
        ),
        ("10/s", &["10r/s", "10R/S", "10 requests a second", "10/1000ms", "10.0/s"]),
        ("5/h", &["5/hour", "5 per Hour", "5 an hour", "5/60m"]),
        ("1000/day", &["1_000/day", "1 000/24h", "1'000/d"]),
        ("1000000/month", &["1,000,000/month", "1.000.000 per Month", "1000000/1mo fixed"]),
        ("3/90m", &["3/1.5h", "3/1h30m", "3/1 hour 30 minutes", "3/1,5h"]),
        ("10/s burst 50", &["10/s BURST 50", "10r/s burst=50"]),
        ("100/10m strict", &["100/10m   Strict"]),
        ("7/week fixed", &["7/7d fixed"]),
        ("2/year", &["2/12 months"]),
        ("2/3months", &["2/3mo"]),
        ("20 concurrent", &["20concurrent", "20 concurrent requests"]),
        ("unlimited", &["Unlimited "]),
        ("0/s", &["0 per second"]),
        ("1000000000000/366d", &[]),
        ("1/ms", &["1/0.001s"]),
    ];
    for (shortest, others) in spellings {
        for text in others.iter().chain([shortest]) {
            assert_eq!(limit(text).to_string(), *shortest, "{text:?}");
        }
    }
}

#[test]
fn a_mistake_or_an_ambiguity_is_named() {
    for (text, cause) in [
        ("100/M", "minutes or months"),
        ("100/10M", "minutes or months"),
        ("1.000/day", "1000 or 1"),
        ("1,500/day", "1500 or 1.5"),
        ("10/1.000s", "1000 or 1"),
        ("1 0/s", "not a number"),
        ("0.5/s", "`1/2s`"),
        ("", "count"),
        ("-1/s", "0 or more"),
        ("100", "window must follow"),
        ("100/10", "unit is missing"),
        ("100/fortnight", "`fortnight`"),
        ("100/0s", "from 1ms"),
        ("100/367d", "366 days"),
        ("100/1.5ms", "whole number of milliseconds"),
        ("100/2 years", "1 to 12 months"),
        ("1000000000001/s", "at most"),
        ("18446744073709551616/s", "at most"),
        ("100/month strict", "`100/30d`"),
        ("10/s burst 0", "above 0"),
        ("10/s strict burst 5", "should end before \"burst 5\""),
    ] {
        let message = text.parse::<Limit>().unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains(&format!("{text:?}")), "{message}");
    }
}

#[test]
fn a_list_splits_between_limits_and_not_inside_numbers() {
    let read = |text: &str| text.parse::<Limits>().map(|limits| limits.to_string());
    assert_eq!(
        read("10/s,1,000,000/month; 5 concurrent").unwrap(),
        "10/s, 1000000/month, 5 concurrent"
    );
    assert_eq!(read("unlimited").unwrap(), "unlimited");
    assert!(read("1/m, 2/60s").unwrap_err().to_string().contains("same kind and window"));
    let nine: Vec<_> = (1..=9).map(|window| format!("1/{window}s")).collect();
    assert!(read(&nine[..8].join(", ")).is_ok() && read(&nine.join(", ")).is_err());
}

#[test]
fn a_duration_has_a_unit_and_a_fixed_length() {
    assert_eq!(parse_duration(" 250 MS"), Ok(Duration::from_millis(250)));
    assert_eq!(parse_duration("2 days 30s"), Ok(Duration::from_secs(172_830)));
    for text in ["", "5", "s", "1 month", "-1s", "1s x"] {
        assert!(parse_duration(text).is_err(), "{text:?}");
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn every_limit_reads_back_from_its_text(count in magnitude(10u64.pow(12)), burst in magnitude(10u64.pow(12)), window in magnitude(366 * 86_400_000)) {
        let window = Duration::from_millis(window);
        for built in [
            Limit::new(count, window).and_then(|bucket| bucket.with_burst(burst)),
            Limit::strict(count, window),
            Limit::fixed(count, window),
            Limit::per_months(count, (burst % 12 + 1) as u32),
            Limit::concurrent(count),
        ] {
            prop_assert_eq!(built.as_ref().unwrap().to_string().parse(), built);
        }
    }

    #[test]
    fn text_that_is_read_at_all_reads_back(text in "([0-9]{1,14}|[/ ,._;é]|per|s|M|d|month|burst|strict){0,9}") {
        if let Ok(limits) = text.parse::<Limits>() {
            prop_assert_eq!(limits.to_string().parse(), Ok(limits));
        }
    }
}
