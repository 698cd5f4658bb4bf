//! A memory limit for edgepod and its children, such as a pod has.

use anyhow::Context;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

const ROOT: &str = "/sys/fs/cgroup";

/// The cgroup goes when this is dropped, if its processes have ended.
pub struct MemoryLimit {
    folder: PathBuf,
    is_version_1: bool,
}

impl MemoryLimit {
    pub fn new(mebibytes: u64) -> anyhow::Result<Self> {
        let limit = Self::below_own_cgroup()?;
        let advice = "cannot make a memory cgroup; run this as root";
        fs::create_dir(&limit.folder).context(advice)?;
        let bytes = (mebibytes << 20).to_string();
        if limit.is_version_1 {
            limit.write("memory.limit_in_bytes", &bytes)?;
            limit.write("memory.swappiness", "0")?;
        } else {
            limit.write("memory.max", &bytes).context(advice)?;
            // A kernel that cannot swap has no such file.
            limit.write("memory.swap.max", "0").ok();
        }
        Ok(limit)
    }

    /// In version 2 a cgroup with processes can have no limited child, so the new one goes beside it.
    fn below_own_cgroup() -> anyhow::Result<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let path_after = |marker| {
            memberships
                .lines()
                .find_map(|line| Some(line.split_once(marker)?.1))
        };
        let name = format!("edgepod-lab-{}", fastrand::u32(..));
        if let Some(path) = path_after(":memory:") {
            let folder = format!("{ROOT}/memory{path}/{name}").into();
            return Ok(Self {
                folder,
                is_version_1: true,
            });
        }
        let path = path_after("0::").context("this process is in no cgroup")?;
        let (parent, _) = path.rsplit_once('/').unwrap_or_default();
        let folder = format!("{ROOT}{parent}/{name}").into();
        Ok(Self {
            folder,
            is_version_1: false,
        })
    }

    /// Has the command's process join the cgroup before its program starts.
    pub fn confine(&self, command: &mut Command) {
        let path = self.folder.join("cgroup.procs");
        let mut members = File::options().write(true).open(path).unwrap();
        // SAFETY: a write to an open file is safe after fork.
        unsafe { command.pre_exec(move || members.write_all(b"0")) };
    }

    /// How many processes the kernel has killed for lack of memory.
    pub fn kills(&self) -> u64 {
        let file = if self.is_version_1 {
            "memory.oom_control"
        } else {
            "memory.events"
        };
        self.figure(file, "oom_kill")
    }

    /// The bytes of the processes' own memory, without their files and sockets.
    pub fn anonymous(&self) -> u64 {
        self.figure(
            "memory.stat",
            if self.is_version_1 { "rss" } else { "anon" },
        )
    }

    fn figure(&self, file: &str, name: &str) -> u64 {
        let text = fs::read_to_string(self.folder.join(file)).unwrap();
        let mut lines = text.lines().filter_map(|line| line.split_once(' '));
        let (_, value) = lines.find(|(key, _)| *key == name).unwrap();
        value.parse().unwrap()
    }

    fn write(&self, file: &str, value: &str) -> std::io::Result<()> {
        fs::write(self.folder.join(file), value)
    }
}

impl Drop for MemoryLimit {
    fn drop(&mut self) {
        // A killed process takes a moment to leave.
        std::thread::sleep(std::time::Duration::from_millis(500));
        fs::remove_dir(&self.folder).ok();
    }
}
