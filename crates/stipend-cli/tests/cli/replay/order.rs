//! Time, order, and where the lines come from.

use std::fs::File;

use serde_json::json;

use super::{Replay, assert_has, gzip, json_lines, visits};
use crate::support::run;

#[test]
fn the_clock_is_the_logs_and_not_the_computers() {
    let replay = Replay::rule("limit = '10/m'", visits((0..100).map(|minute| minute * 60)));
    assert_eq!(replay.totals(&[]), [100, 0, 0]);
}

#[test]
fn a_short_log_is_sorted_whatever_its_order_with_ties_in_file_order() {
    let times = [9e8, 5.5, 5.25, 9e8, 5.25, 0.0];
    let replay = Replay::rule("limit = '1/s'", json_lines(times.map(|time| json!({"time": time}))));
    assert_eq!(replay.each("line", &[]), json!([6, 3, 5, 2, 1, 4]));
    assert_eq!(replay.each("allowed", &[]), json!([true, true, false, false, true, false]));
}

#[test]
fn files_merge_in_any_order_far_beyond_the_sorting_buffer() {
    let every_other = |from: u64| visits((0..3000).map(|step| from + 2 * step));
    let replay = Replay::rule("limit = '1/s'", every_other(6000))
        .with("access.log.1", every_other(0))
        .with("other-server.gz", [gzip(&every_other(1)), gzip(&every_other(6001))].concat())
        .with("just-rotated.log", "");
    let flags = ["other-server.gz", "just-rotated.log", "access.log.1", "--reorder", "1"];
    assert_eq!(replay.totals(&flags), [12_000, 0, 0]);
    assert_has(&replay.error(&["./access.log"]), "is given twice");
}

#[test]
fn a_line_is_put_in_its_place_up_to_the_stated_distance_and_reported_beyond() {
    let late_by = |lines: u64| visits((1..=lines).chain([0]).chain(lines + 1..300));
    assert_eq!(
        Replay::rule("limit = '1/s'", late_by(100)).totals(&["--reorder", "100"]),
        [300, 0, 0]
    );

    let replay = Replay::rule("limit = '1/s'", late_by(200));
    assert_eq!(replay.totals(&["--reorder", "100"]), [299, 0, 1]);
    let text = replay.text(&["--reorder", "100"]);
    assert_has(&text, "Skipped 1 line too far out of time order");
    assert_has(&text, "access.log:201: ");
}

#[test]
fn one_wild_date_disturbs_no_other_line() {
    let log = visits([0]).replace("2025", "2125") + &visits(0..1000);
    assert_eq!(Replay::rule("limit = '1/s'", log).totals(&["--reorder", "10"]), [1001, 0, 0]);
}

#[test]
fn standard_input_may_be_gzipped() {
    let Replay(folder) = Replay::rule("limit = '2/m'", gzip(&visits(0..3)));
    for arguments in [&["replay"][..], &["replay", "-"]] {
        let log = File::open(folder.path().join("access.log")).unwrap();
        assert_has(
            &run(folder.command(arguments).stdin(log)).stdout,
            "1 request (33.3%) from 1 user",
        );
    }
}
