//! `edgepod inspect`: what `doctor` and the dashboard run in each pod, by `exec`.

use super::options::StateDir;
use crate::inspection;
use anyhow::Context;
use std::io::Write;

#[derive(clap::Args)]
pub struct Arguments {
    /// The hostnames to try, as JSON. Its form, and that of the answer, may change with any release
    #[arg(default_value = "{}")]
    question: String,
    #[command(flatten)]
    state: StateDir,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let folder = arguments.state.path();
    let answer = inspection::ask(&folder, &arguments.question)
        .await
        .with_context(|| format!("no edgepod answers in {}", folder.display()))?;
    anyhow::ensure!(!answer.is_empty(), "edgepod could not read the question");
    Ok(std::io::stdout().write_all(&answer)?)
}
