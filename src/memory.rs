//! How much memory the pod may use, and how much of that it holds.

use procfs::process::{MountInfo, Process};
use procfs::{Current, Meminfo};
use std::fs;
use std::path::{Path, PathBuf};

/// The names that one version of cgroups has for things.
struct Version {
    limit_file: &'static str,
    /// The lines of `memory.stat` that count what the kernel cannot drop. The rest is mostly the
    /// programs' own files, which fill any room that there is.
    held: &'static [&'static str],
}

const V1: Version = Version {
    limit_file: "memory.limit_in_bytes",
    held: &["rss", "shmem"],
};
const V2: Version = Version {
    limit_file: "memory.max",
    held: &[
        "anon",
        "shmem",
        "sock",
        "kernel_stack",
        "slab_unreclaimable",
    ],
};

/// The pod's limit, in bytes.
pub fn limit() -> Option<u64> {
    Some(Cgroup::own()?.usage()?.limit)
}

pub fn of_machine() -> u64 {
    Meminfo::current().map_or(u64::MAX, |info| info.mem_total)
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub held: u64,
    pub limit: u64,
}

pub struct Cgroup {
    folder: PathBuf,
    version: &'static Version,
}

impl Cgroup {
    pub fn own() -> Option<Self> {
        let process = Process::myself().ok()?;
        let groups = process.cgroups().ok()?.0;
        let mounts = process.mountinfo().ok()?.0;
        let is_memory = |name: &String| name == "memory";
        if let Some(group) = groups
            .iter()
            .find(|group| group.controllers.iter().any(is_memory))
        {
            let mount = mounts
                .iter()
                .find(|mount| mount.super_options.contains_key("memory"))?;
            return Self::at(mount, &group.pathname, &V1);
        }
        let group = groups.iter().find(|group| group.hierarchy == 0)?;
        let mount = mounts.iter().find(|mount| mount.fs_type == "cgroup2")?;
        Self::at(mount, &group.pathname, &V2)
    }

    /// A container is shown only its own part of the tree.
    fn at(mount: &MountInfo, path: &str, version: &'static Version) -> Option<Self> {
        let below = Path::new(path).strip_prefix(&mount.root).ok()?;
        let folder = mount.mount_point.join(below);
        Some(Self { folder, version })
    }

    /// Returns `None` if there is no limit. One can come or change while the pod runs.
    pub fn usage(&self) -> Option<Usage> {
        let limit = self.read(self.version.limit_file)?.trim().parse().ok()?;
        // Version 1 writes a huge number for no limit.
        if limit >= of_machine() {
            return None;
        }
        let statistics = self.read("memory.stat")?;
        let lines = statistics.lines().filter_map(|line| line.split_once(' '));
        let held = lines
            .filter(|(name, _)| self.version.held.contains(name))
            .filter_map(|(_, bytes)| bytes.parse::<u64>().ok())
            .sum();
        Some(Usage { held, limit })
    }

    /// Version 1 leaves them out, though they take the node's memory all the same.
    pub fn counts_sockets(&self) -> bool {
        self.version.held.contains(&"sock")
    }

    fn read(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.folder.join(file)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_not_counted_and_no_limit_is_none() {
        let limited = Some(Usage {
            held: 30,
            limit: 4096,
        });
        let cases = [
            (
                &V2,
                "4096\n",
                "anon 10\nfile 900\nsock 20\nanon_thp 5\n",
                limited,
            ),
            (&V2, "max\n", "anon 10\n", None),
            (&V1, "4096\n", "cache 900\nrss 30\ntotal_rss 30\n", limited),
            (&V1, "9223372036854771712\n", "rss 30\n", None),
        ];
        for (version, limit, statistics, expected) in cases {
            let temporary = tempfile::tempdir().unwrap();
            let folder = temporary.path().to_owned();
            fs::write(folder.join(version.limit_file), limit).unwrap();
            fs::write(folder.join("memory.stat"), statistics).unwrap();
            assert_eq!(Cgroup { folder, version }.usage(), expected, "{limit}");
        }
    }
}
