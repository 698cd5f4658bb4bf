//! Follows a page of the manual as its reader would. docs/development.md says how a page is written
//! for that.
//!
//! | Module | Job |
//! |---|---|
//! | `page` | reads a page into steps |
//! | `shell` | runs a command, and holds its output against the page |
//! | `node` | does for the cluster what a kubelet would |

mod node;
pub mod page;
mod shell;

use anyhow::{Context, bail};
use page::{Action, Page};
use shell::{Shell, is_as_shown};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// A command is repeated for this long, since the cluster takes a moment to follow the one before.
const SETTLING: Duration = Duration::from_secs(45);
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// The calling thread enters a sandbox, so it can follow only one page.
pub fn follow(program: &str, path: &Path) -> anyhow::Result<()> {
    let page = Page::read(path)?;
    if page.steps.is_empty() {
        return Ok(());
    }
    let mut shell = Shell::open(program, &page)?;
    for step in &page.steps {
        let place = || format!("{}:{}", path.display(), step.line);
        perform(&mut shell, &step.action).with_context(place)?;
    }
    Ok(())
}

fn perform(shell: &mut Shell, action: &Action) -> anyhow::Result<()> {
    let (command, shown) = match action {
        Action::Save { name, content } => return shell.save(name, content),
        Action::Run { command, shown } => (command, shown),
    };
    let began = Instant::now();
    let mut first_output = None;
    loop {
        let outcome = shell.run(command)?;
        let is_right = match shown.as_deref() {
            None => outcome.has_succeeded,
            Some("") => outcome.has_succeeded && outcome.output.trim().is_empty(),
            Some(shown) => is_as_shown(&outcome.output, shown),
        };
        if is_right {
            return Ok(());
        }
        let first = first_output.get_or_insert_with(|| outcome.output.clone());
        if began.elapsed() > SETTLING {
            let shown = shown.as_deref().unwrap_or("(success)\n");
            let last = outcome.output;
            bail!("$ {command}\n--- shown:\n{shown}--- at first:\n{first}--- at last:\n{last}");
        }
        sleep(BETWEEN_TRIES);
    }
}
