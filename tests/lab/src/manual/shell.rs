//! The reader's shell: a folder, a kubeconfig, and variables that last from one command to the next.

use super::node::{DEPLOYMENT, Node};
use super::page::Page;
use crate::cloudflare::state::{ACCOUNT, TOKEN};
use crate::process::{Process, tools};
use crate::repository;
use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use regex::Regex;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

const LONGEST_COMMAND: Duration = Duration::from_secs(150);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The folders of the repository that the reader has at hand.
const LINKED: [&str; 2] = ["charts", "deploy"];
/// Until a page installs edgepod itself, this is how its reader has done it.
const INSTALL: &str = "helm install edgepod charts/edgepod --namespace edgepod-system \
    --set clusterName=home --take-ownership --force-conflicts";
const GIVE_TOKEN: &str = "kubectl -n edgepod-system create secret generic cloudflare \
    --from-literal=CLOUDFLARE_API_TOKEN=$CLOUDFLARE_API_TOKEN";
const UNINSTALL: &str = "helm uninstall edgepod --namespace edgepod-system";

/// What differs from run to run: ids, times, and ages such as `2m5s`.
static CHANGING: LazyLock<Regex> = LazyLock::new(|| {
    let id = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";
    let time = r"\d{4}-\d\d-\d\dT[\d:.]+Z";
    let age = r"\b(\d+(\.\d+)?(ms|s|m|h|d))+\b";
    Regex::new(&format!("{id}|{time}|{age}")).unwrap()
});

pub struct Shell {
    node: Node,
    home: PathBuf,
    /// Each command is a group of processes, which may go on in the background.
    groups: Vec<Pid>,
}

pub struct Outcome {
    pub has_succeeded: bool,
    /// Standard output and standard error together.
    pub output: String,
}

impl Shell {
    pub fn open(program: &str, page: &Page) -> anyhow::Result<Self> {
        let node = Node::new(program, page);
        let home = node.lab.path("home");
        fs::create_dir(&home)?;
        for folder in LINKED {
            symlink(repository().join(folder), home.join(folder))?;
        }
        fs::write(node.lab.path("variables"), "")?;
        let groups = Vec::new();
        let mut shell = Self { node, home, groups };

        // Helm could not change the fields that the lab has set.
        shell.node.lab.cluster.delete("Deployment", DEPLOYMENT);
        let installs_itself = page.runs("helm install edgepod");
        let then = if installs_itself {
            UNINSTALL
        } else {
            GIVE_TOKEN
        };
        let outcome = shell.run(&format!("{INSTALL}\n{then}"))?;
        ensure!(outcome.has_succeeded, "{}", outcome.output);
        shell.node.switch_on();
        if !installs_itself {
            shell.node.lab.expect_ready();
        }
        Ok(shell)
    }

    pub fn save(&self, name: &str, content: &str) -> anyhow::Result<()> {
        let path = self.home.join(name.trim_start_matches("~/"));
        let is_in_repository = LINKED
            .iter()
            .any(|folder| path.starts_with(self.home.join(folder)));
        ensure!(
            path.starts_with(&self.home) && !is_in_repository,
            "{name} is not in the reader's folder"
        );
        fs::create_dir_all(path.parent().context("it has no folder")?)?;
        Ok(fs::write(path, content)?)
    }

    pub fn run(&mut self, command: &str) -> anyhow::Result<Outcome> {
        let log = self
            .node
            .lab
            .path(&format!("command-{}", self.groups.len()));
        let mut process = Process::start(&mut self.bash(command), &log);
        self.groups.push(Pid::from_raw(process.pid()));
        let began = Instant::now();
        loop {
            sleep(POLL_INTERVAL);
            let status = process.status();
            self.node.tend();
            let output = process.log();
            if let Some(status) = status {
                let has_succeeded = status.success();
                return Ok(Outcome {
                    has_succeeded,
                    output,
                });
            }
            ensure!(
                began.elapsed() < LONGEST_COMMAND,
                "{command} does not end:\n{output}"
            );
        }
    }

    fn bash(&self, command: &str) -> Command {
        let lab = &self.node.lab;
        let path = format!(
            "{}:{}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            lab.program.with_file_name("").display(),
            tools().join("bin").display(),
        );
        let mut bash = Command::new("bash");
        bash.args(["-e", "-o", "pipefail", "-c"])
            .arg(format!(". \"$0\"\n{command}\nexport -p >\"$0\""))
            .arg(lab.path("variables"))
            .current_dir(&self.home)
            .env_clear()
            .envs(lab.stand_in.environment())
            .env_remove("EDGEPOD_VISIT_AT")
            .env("PATH", path)
            .env("HOME", &self.home)
            .env("KUBECONFIG", lab.cluster.kubeconfig())
            .env("CURL_CA_BUNDLE", &lab.stand_in.edge_ca)
            .env("CLOUDFLARE_API_TOKEN", TOKEN)
            .env("CLOUDFLARE_ACCOUNT_ID", ACCOUNT)
            .env("EDGEPOD_STATE_DIR", &lab.env["EDGEPOD_STATE_DIR"])
            .env("LAB_APPS_CA", self.node.apps_ca());
        bash
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        for group in &self.groups {
            killpg(*group, Signal::SIGKILL).ok();
        }
    }
}

/// `…` stands for any text in a line, and on a line of its own for any lines.
pub fn is_as_shown(output: &str, shown: &str) -> bool {
    let mut pattern = String::from(r"\A");
    for line in comparable(shown).lines() {
        if line == "…" {
            pattern += r"(.*\n)*";
        } else {
            pattern += &regex::escape(line).replace('…', ".*");
            pattern += r"\n";
        }
    }
    pattern += r"\z";
    Regex::new(&pattern).unwrap().is_match(&comparable(output))
}

/// Leaves out the widths of columns, empty lines, and what changes by itself.
fn comparable(text: &str) -> String {
    let mut lines = String::new();
    for line in CHANGING.replace_all(text, "_").lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if !words.is_empty() {
            lines += &words.join(" ");
            lines += "\n";
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::is_as_shown;

    #[test]
    fn output_must_be_all_that_is_shown_and_no_more() {
        let output = "NAME   AGE\nweb    2m5s\nblog   3s\n";
        for (shown, expected) in [
            ("NAME AGE\nweb 1s\nblog 1s", true),
            ("NAME …\n…", true),
            ("…\nblog 9h", true),
            ("NAME AGE\nweb 1s", false),
            ("web 1s\n…", false),
            ("NAME AGE\nw.b 1s\n…", false),
        ] {
            assert_eq!(is_as_shown(output, shown), expected, "{shown}");
        }
    }
}
