//! `edgepod probe`: what the kubelet runs to ask the edgepod in its pod about its health.

use super::options::StateDir;
use crate::telemetry::{health, probe};
use anyhow::Context;
use std::path::Path;
use std::time::Duration;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

const TIMEOUT: Duration = Duration::from_secs(5);
/// For this long after its start, an edgepod that is live is given time to become ready.
const START: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Arguments {
    check: Check,
    #[command(flatten)]
    state: StateDir,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Check {
    Live,
    Ready,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let socket = arguments.state.path().join(health::SOCKET);
    match arguments.check {
        Check::Ready => ask(&socket, "/readyz").await,
        Check::Live => {
            ask(&socket, "/healthz").await?;
            outlast_start(&socket).await;
            Ok(())
        }
    }
}

/// The kubelet asks whether a container is ready as soon as its startup probe has passed, and after
/// that only seldom. So the startup probe waits here until the pod is ready, or `START` is over.
async fn outlast_start(socket: &Path) {
    let opened = socket.metadata().and_then(|socket| socket.modified());
    let age = opened.ok().and_then(|time| time.elapsed().ok());
    let until_ready = async {
        while ask(socket, "/readyz").await.is_err() {
            sleep(POLL).await;
        }
    };
    let patience = START.saturating_sub(age.unwrap_or(START));
    timeout(patience, until_ready).await.ok();
}

async fn ask(socket: &Path, path: &str) -> anyhow::Result<()> {
    let reply = probe::get(UnixStream::connect(socket), path, TIMEOUT)
        .await
        .with_context(|| format!("no edgepod answers at {}", socket.display()))?;
    if !reply.status().is_success() {
        anyhow::bail!("{}", String::from_utf8_lossy(reply.body()).trim_end());
    }
    Ok(())
}
