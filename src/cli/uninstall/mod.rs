//! `edgepod uninstall`. It can be run again after any failure, because finalizers go last.
//!
//! It shows what would go and asks. Then it stops the controller and the connectors, removes what
//! the install owns at Cloudflare, and releases the install's objects in the cluster.

mod cloudflare;
mod cluster;

use super::options::{self, Mode};
use super::output::user_confirms;
use super::survey::{self, Survey};
use crate::api::names::UNINSTALLED;
use crate::cloudflare::Client;
use crate::cluster::write::Handle;
use crate::model::Kind;
use anyhow::bail;
use std::io::{self, Write};
use std::time::Duration;

/// Connectors that are on their way out can keep a tunnel from being deleted for a moment.
const ATTEMPTS: u64 = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// Go ahead without asking
    #[arg(long, short, env = "EDGEPOD_YES")]
    yes: bool,
    #[command(flatten)]
    cluster: options::Cluster,
    #[command(flatten)]
    cloudflare: options::Cloudflare,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    survey::log_warnings();
    let take_survey = async || Survey::take(&arguments.cluster, &arguments.cloudflare).await;

    let survey = take_survey().await?;
    print_what_would_go(&survey).await?;
    if !arguments.yes && !user_confirms("Remove them?")? {
        bail!("nothing was removed; add --yes to go ahead");
    }

    let install = Handle::of(&survey.kube, &survey.settings.install().of(Kind::EdgePod));
    let is_deployed = cluster::has_edge_deployment(&survey).await?;
    let was_running = cluster::stop_controller(&install).await?;

    // The controller may have made more before it stopped.
    let survey = take_survey().await?;
    cluster::stop_connectors(&survey).await?;
    let client = arguments.cloudflare.client_with_token(Mode::Apply)?;
    remove_with_retries(&survey, &client).await?;
    cluster::release_objects(&take_survey().await?).await?;

    // Any controller, even one that is only restarting, would take a missing EdgePod as leave to
    // start over.
    if was_running || is_deployed {
        writeln!(
            io::stdout(),
            "Removed. The controller stays stopped for as long as its EdgePod has the annotation \
             {UNINSTALLED}."
        )?;
    } else {
        install.delete(None).await?;
        writeln!(io::stdout(), "Removed.")?;
    }
    Ok(())
}

async fn print_what_would_go(survey: &Survey) -> anyhow::Result<()> {
    // The survey's client only reads, so this removes nothing.
    let changes = cloudflare::remove_all(survey, &survey.cloudflare).await?;
    let mut out = io::stdout();
    for change in &changes {
        writeln!(out, "{change}")?;
    }
    writeln!(
        out,
        "Install {} owns {} objects at Cloudflare that would go.",
        survey.view.owner.id,
        changes.len()
    )?;
    Ok(())
}

async fn remove_with_retries(survey: &Survey, client: &Client) -> anyhow::Result<()> {
    let mut attempt = 1;
    while let Err(error) = cloudflare::remove_all(survey, client).await {
        if attempt == ATTEMPTS || error.is_forbidden() {
            bail!("{}; run this command again", error.fault());
        }
        tokio::time::sleep(Duration::from_secs(attempt)).await;
        attempt += 1;
    }
    Ok(())
}
