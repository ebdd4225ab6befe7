//! What a process has used, from Linux's `/proc`.

use std::fs;

fn first_number(text: &str) -> f64 {
    text.split_whitespace().next().and_then(|word| word.parse().ok()).expect("a number")
}

/// Processor time in user and kernel mode, over all of a process's threads.
pub fn processor_seconds(process_id: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{process_id}/task")).expect("a running process");
    let figures =
        threads.flatten().flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
    figures.map(|figures| first_number(&figures)).sum::<f64>() / 1e9
}

/// Resident memory.
pub fn resident_bytes(process_id: u32) -> f64 {
    memory(process_id, "VmRSS:")
}

/// The most resident memory since the process started.
pub fn peak_resident_bytes(process_id: u32) -> f64 {
    memory(process_id, "VmHWM:")
}

fn memory(process_id: u32, name: &str) -> f64 {
    let status =
        fs::read_to_string(format!("/proc/{process_id}/status")).expect("a running process");
    first_number(status.split_once(name).expect("a resident size").1) * 1024.0
}
