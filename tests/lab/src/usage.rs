//! What a process holds.

use std::fs;

/// Memory is in MiB.
#[derive(Debug)]
pub struct Usage {
    pub program: String,
    pub pss: f64,
    /// The part that is no file's, and that the kernel therefore cannot drop.
    pub anonymous: f64,
    /// The highest RSS so far.
    pub peak: f64,
    pub descriptors: usize,
}

impl Usage {
    pub fn of(pid: i32) -> Self {
        let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
        let figures = read("smaps_rollup") + &read("status");
        let mib = |label: &str| {
            let line = figures.lines().find_map(|line| line.strip_prefix(label)).unwrap();
            line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
        };
        Self {
            program: read("comm").trim().into(),
            pss: mib("Pss:"),
            anonymous: mib("Anonymous:"),
            peak: mib("VmHWM:"),
            descriptors: fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
        }
    }
}
