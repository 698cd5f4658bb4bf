//! `edgepod doctor`: every check, from the cluster outwards and then along a request's way.
//!
//! The checks themselves are in `crate::diagnose`, and `examiner` runs them in order.

mod cloudflare;
pub mod examiner;
mod kept;
pub mod report;
pub mod tries;

use super::install::{Install, read_snapshot};
use super::options;
use super::output::{Output, print_json};
use super::parse;
use crate::model::fault::DiagnosisFault;
use crate::model::{Fault, hostname::Host};
use crate::translate::Snapshot;
use examiner::Examiner;
use report::Report;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};
use tries::Purpose;
use url::Url;

/// The checks end this long before the time that the user has allowed.
const TIME_TO_PRINT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// Follow only this hostname, and show each hop. Of a URL, only the hostname counts
    #[arg(value_parser = hostname)]
    host: Option<Host>,
    /// How the result is printed
    #[arg(long, short, env = "EDGEPOD_OUTPUT", default_value = "text")]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

/// The dashboard has these too.
#[derive(clap::Args)]
#[command(mut_args = options::hide_those_of_resyncs)]
pub struct Flags {
    /// Send the test requests to this address of Cloudflare's, where the LAN's DNS leads the hostnames elsewhere
    #[arg(long, env = "EDGEPOD_VISIT_AT", value_name = "IP:PORT")]
    visit_at: Option<SocketAddr>,
    /// How long the checks may take in all
    #[arg(
        long,
        env = "EDGEPOD_DOCTOR_TIMEOUT",
        value_name = "TIME",
        default_value = "15s",
        value_parser = parse::time(5..=600)
    )]
    timeout: Duration,
    #[command(flatten)]
    pub install: Install,
    #[command(flatten)]
    state: options::StateDir,
    #[command(flatten)]
    cloudflare: options::Cloudflare,
}

fn hostname(text: &str) -> Result<Host, String> {
    let url = Url::parse(text).ok();
    let name = url.as_ref().and_then(Url::host_str).unwrap_or(text);
    Host::parse(Some(name)).map_err(|error| error.to_string())
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let flags = &arguments.flags;
    let purpose = match arguments.host {
        Some(host) => Purpose::OneHostname(host),
        None => Purpose::Everything,
    };
    let mut examiner = Examiner::new(flags, purpose);
    let mut report = Report::default();
    let deadline = flags.deadline();
    let examination = async {
        let kube = report.require("API server", flags.connect().await)?;
        examiner.check_access(&kube, &mut report).await?;
        let snapshot = list(&kube, &flags.install.namespace).await;
        let snapshot = report.require("objects can be read", snapshot)?;
        examiner
            .examine(&kube, snapshot, deadline, &mut report)
            .await
    };
    if timeout_at(deadline, examination).await.is_err() {
        report.fail("in time", &flags.out_of_time());
    }

    match arguments.output {
        Output::Json => print_json(&report)?,
        Output::Text => report.print(&mut std::io::stdout())?,
    }
    match report.first_failure() {
        Some(name) => anyhow::bail!("the first check that failed is: {name}"),
        None => Ok(()),
    }
}

impl Flags {
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.timeout - TIME_TO_PRINT
    }

    pub fn out_of_time(&self) -> Fault {
        let seconds = self.timeout.as_secs();
        DiagnosisFault::OutOfTime { seconds }.into()
    }

    pub async fn connect(&self) -> Result<kube::Client, Fault> {
        self.install.connect().await.map_err(|error| {
            let why = format!("{error:#}");
            DiagnosisFault::ApiServerUnreachable { why }.into()
        })
    }
}

async fn list(kube: &kube::Client, namespace: &str) -> Result<Snapshot, Fault> {
    read_snapshot(kube, namespace).await.map_err(|error| {
        let why = format!("{error:#}");
        DiagnosisFault::CannotList { why }.into()
    })
}
