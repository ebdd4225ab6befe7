//! `replay LINES [FLAG...]` times `stipend replay` against `mawk '{n[$1]++}'` on a generated log.
//!
//! The flags replace `--limit 100/10m`. The log is kept beside this program for the next run.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use stipend_bench::{Comparison, access_log};

const USERS: u64 = 50_000;
const ROUNDS: usize = 3;

fn main() {
    let mut arguments = std::env::args().skip(1);
    let lines: u64 =
        arguments.next().and_then(|text| text.parse().ok()).expect("a number of lines");
    let mut flags: Vec<_> = arguments.collect();
    if flags.is_empty() {
        flags = vec!["--limit".into(), "100/10m".into()];
    }
    let program = std::env::current_exe().expect("this program's path");
    let log = generated(&program, lines);
    let replay = || {
        let mut command = Command::new(program.with_file_name("stipend"));
        command.arg("replay").args(&flags).arg("--json").arg(&log);
        command
    };
    let mawk = || {
        let mut command = Command::new("mawk");
        command.arg("{n[$1]++}").arg(&log);
        command
    };

    let times = Comparison::run(ROUNDS, || seconds(replay()), || seconds(mawk()));
    let output = replay().output().expect("a report").stdout;
    let report = String::from_utf8_lossy(&output);
    assert!(
        report.contains(&format!("\n  \"requests\": {lines},\n  \"skipped\": 0,")),
        "lines were lost"
    );
    let (ours, peer, memory) = (times.ours(), times.peer(), peak_megabytes(replay()));
    println!(
        "| {lines} | `{}` | {ours:.2} s | {peer:.2} s | {times} | {memory} MB |",
        flags.join(" ")
    );
}

fn generated(program: &Path, lines: u64) -> PathBuf {
    let log = program.with_file_name(format!("access-{lines}.log"));
    if !log.exists() {
        let unfinished = log.with_extension("part");
        let mut file = BufWriter::new(File::create(&unfinished).expect("a file for the log"));
        access_log::write(&mut file, lines, USERS)
            .and_then(|()| file.flush())
            .expect("room for the log");
        fs::rename(unfinished, &log).expect("the log's name");
    }
    log
}

fn seconds(mut command: Command) -> f64 {
    let start = Instant::now();
    let status = command.stdout(Stdio::null()).status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
    start.elapsed().as_secs_f64()
}

/// The most resident memory, as Linux last reported it before the process ended.
fn peak_megabytes(mut command: Command) -> u64 {
    let mut child = command.stdout(Stdio::null()).spawn().expect("stipend");
    let mut kibibytes = 0;
    while child.try_wait().expect("the process's status").is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        kibibytes = peak.and_then(|peak| peak.parse().ok()).unwrap_or(kibibytes);
        std::thread::sleep(Duration::from_millis(2));
    }
    kibibytes * 1024 / 1_000_000
}
