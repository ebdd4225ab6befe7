//! Where periods end.

use std::time::{Duration, SystemTime};

use jiff::civil::{Date, Weekday, date};
use jiff::tz::TimeZone;
use proptest::prelude::*;
use stipend::Calendar;

use crate::support::{Rig, charge, instant, remaining, seeded};

/// The next few times at which a drained allowance is full again.
fn boundaries<const N: usize>(
    limit: &str,
    calendar: &Calendar,
    from: SystemTime,
) -> [SystemTime; N] {
    let (rig, charge) = (Rig::new(), charge(limit).calendar(calendar));
    rig.clock.set(from);
    [(); N].map(|()| {
        assert_eq!(rig.passed(charge, 2), 1);
        rig.clock.advance(rig.take(charge).retry_after().unwrap() - Duration::from_micros(1));
        assert_eq!(rig.passed(charge, 1), 0);
        rig.clock.advance(Duration::from_micros(1));
        rig.clock.now()
    })
}

#[test]
fn periods_end_where_people_expect() {
    let (utc, berlin) = (Calendar::UTC, Calendar::in_zone("europe/berlin").unwrap());
    let kolkata = Calendar::in_zone("Asia/Kolkata").unwrap();
    let (on_31st, on_leap_day) =
        (utc.starting("2023-12-31").unwrap(), utc.starting("2024-02-29").unwrap());
    let cases = [
        (
            "1/month",
            &utc,
            ["2024-01-15T10:00Z", "2024-02-01T00:00Z", "2024-03-01T00:00Z", "2024-04-01T00:00Z"],
        ),
        (
            "1/3months",
            &utc,
            ["2023-08-15T10:00Z", "2023-10-01T00:00Z", "2024-01-01T00:00Z", "2024-04-01T00:00Z"],
        ),
        (
            "1/week fixed",
            &utc,
            ["2026-12-25T10:00Z", "2026-12-28T00:00Z", "2027-01-04T00:00Z", "2027-01-11T00:00Z"],
        ),
        (
            "1/month",
            &on_31st,
            ["2024-01-31T00:00Z", "2024-02-29T00:00Z", "2024-03-31T00:00Z", "2024-04-30T00:00Z"],
        ),
        (
            "1/year",
            &on_leap_day,
            ["2025-06-01T00:00Z", "2026-02-28T00:00Z", "2027-02-28T00:00Z", "2028-02-29T00:00Z"],
        ),
        (
            "1/day fixed",
            &berlin,
            ["2024-03-30T12:00Z", "2024-03-30T23:00Z", "2024-03-31T22:00Z", "2024-04-01T22:00Z"],
        ),
        (
            "1/12h fixed",
            &berlin,
            ["2024-10-26T12:00Z", "2024-10-26T22:00Z", "2024-10-27T11:00Z", "2024-10-27T23:00Z"],
        ),
        (
            "1/h fixed",
            &berlin,
            ["2024-10-26T23:30Z", "2024-10-27T00:00Z", "2024-10-27T01:00Z", "2024-10-27T02:00Z"],
        ),
        (
            "1/h fixed",
            &kolkata,
            ["2024-05-01T00:00Z", "2024-05-01T00:30Z", "2024-05-01T01:30Z", "2024-05-01T02:30Z"],
        ),
    ];
    for (limit, calendar, [from, ends @ ..]) in cases {
        assert_eq!(
            boundaries(limit, calendar, instant(from)),
            ends.map(instant),
            "{limit} from {from}"
        );
    }
}

#[test]
fn a_start_is_read_however_it_is_stored() {
    let berlin = Calendar::in_zone("Europe/Berlin").unwrap();
    for text in [
        "2024/1/31",
        " 2024-1-31",
        "20240131",
        "2024-01-31 00:00:00",
        "2024-01-30T23:00:00Z",
        "2024-01-30 23:00:00.000+00",
        "1706655600",
    ] {
        assert_eq!(berlin.starting(text), berlin.starting("2024-01-31"), "{text}");
    }
    for text in [
        "01/02/2024",
        "1.2.2024",
        "24-01-31",
        "2024-02-30",
        "0000-00-00",
        "15",
        "1706655600000",
        "",
    ] {
        assert!(berlin.starting(text).is_err(), "{text}");
    }
}

#[test]
fn a_new_billing_date_applies_at_once() {
    let rig = Rig::at("2024-05-10T12:00Z");
    assert_eq!(rig.passed(charge("5/month"), 9), 5);
    rig.clock.set(instant("2024-05-20T12:00Z"));
    let (earlier, today) = (
        Calendar::UTC.starting("2024-01-05").unwrap(),
        Calendar::UTC.starting("2024-05-20").unwrap(),
    );
    assert_eq!(remaining(&rig.peek(charge("5/month").calendar(&earlier))), 0);
    assert_eq!(remaining(&rig.peek(charge("5/month").calendar(&today))), 5);
}

proptest! {
    #![proptest_config(seeded(300))]

    /// The model walks the calendar a day at a time.
    #[test]
    fn periods_follow_the_local_calendar(
        zone in prop::sample::select(&["UTC", "Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia"][..]),
        day in 1..=31i8,
        from in 1_300_000_000..1_900_000_000i64,
    ) {
        let time_zone = TimeZone::get(zone)?;
        let from = jiff::Timestamp::from_second(from)?;
        let in_zone = Calendar::in_zone(zone)?;
        let billing = in_zone.starting(&date(2020, 1, day).to_string())?;
        let is_billing_day = |date: Date| date.day() == day.min(date.days_in_month());
        let cases: [(_, _, &dyn Fn(Date) -> bool); 4] = [
            ("1/day fixed", &in_zone, &|_| true),
            ("1/week fixed", &in_zone, &|date| date.weekday() == Weekday::Monday),
            ("1/month", &billing, &is_billing_day),
            ("1/year", &billing, &|date| date.month() == 1 && is_billing_day(date)),
        ];
        for (limit, calendar, starts_period) in cases {
            let days = time_zone.to_datetime(from).date().series(jiff::Span::new().days(1)).skip(1);
            let midnights = days.filter(|&date| starts_period(date)).map(|date| time_zone.to_timestamp(date.into()).unwrap());
            let mut wanted: Vec<SystemTime> = midnights.take(9).map(|at| at.try_into().unwrap()).collect();
            // Samoa skipped a day.
            wanted.dedup();
            prop_assert_eq!(&boundaries::<8>(limit, calendar, from.try_into()?)[..], &wanted[..8], "{}", limit);
        }
    }
}
