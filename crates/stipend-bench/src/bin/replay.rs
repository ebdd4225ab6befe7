//! `replay LINES USERS` times `stipend replay` against `mawk '{n[$1]++}'` on a generated log, which
//! is kept beside this program for the next run.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use stipend_bench::{Comparison, access_log};

fn main() {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|text| text.parse()).collect();
    let Ok(&[lines, users]) = numbers.as_deref() else { panic!("usage: replay LINES USERS") };
    let program = std::env::current_exe().expect("this program's path");
    let log = generated(&program, lines, users);
    let output = log.with_extension("out");

    let mut megabytes = 0;
    let replay = || {
        let mut command = Command::new(stipend_bench::server::program());
        command.args(["replay", "--limit", "100/10m", "--json"]).arg(&log);
        let (seconds, kibibytes) = measure(&mut command, &output);
        let report = fs::read_to_string(&output).expect("the report");
        assert!(report.contains(&format!("\n  \"requests\": {lines},")), "lines were lost");
        megabytes = megabytes.max(kibibytes * 1024 / 1_000_000);
        seconds
    };
    let mawk = || measure(Command::new("mawk").arg("{n[$1]++}").arg(&log), &output).0;
    let times = Comparison::run(if lines > 2_000_000 { 2 } else { 3 }, replay, mawk);
    let (ours, peer) = (times.ours(), times.peer());
    println!("| {lines} | {users} | {ours:.2} s | {peer:.2} s | {times} | {megabytes} MB |");
}

fn generated(program: &Path, lines: u64, users: u64) -> PathBuf {
    let log = program.with_file_name(format!("access-{lines}-{users}.log"));
    if !log.exists() {
        let unfinished = log.with_extension("part");
        let mut file = BufWriter::new(File::create(&unfinished).expect("a file for the log"));
        access_log::write(&mut file, lines, users)
            .and_then(|()| file.flush())
            .expect("room for the log");
        fs::rename(unfinished, &log).expect("the log's name");
    }
    log
}

/// The seconds that a command takes, and its peak resident memory as Linux last reported it.
fn measure(command: &mut Command, output: &Path) -> (f64, u64) {
    let output = File::create(output).expect("a file for the output");
    let (start, mut kibibytes) = (Instant::now(), 0);
    let mut child = command.stdout(output).spawn().expect("the program");
    while child.try_wait().expect("the program's status").is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        kibibytes = peak.and_then(|peak| peak.parse().ok()).unwrap_or(kibibytes);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().is_ok_and(|status| status.success()), "{command:?} failed");
    (start.elapsed().as_secs_f64(), kibibytes)
}
