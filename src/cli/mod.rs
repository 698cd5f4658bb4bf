//! The commands that a person or a pod runs.
//!
//! A command is a module with its `Arguments` and a `run`. To add one, give it a variant of
//! `Command`, whose doc comment is its help text, and run `make golden` to renew docs/reference.md.

mod check;
mod crds;
mod dashboard;
mod doctor;
mod enroll;
mod explain;
mod fleet;
mod handoff;
mod inspect;
mod install;
mod kubeconfig;
mod migrate;
mod options;
mod output;
mod parse;
mod plan;
mod pod;
mod probe;
mod proxy;
mod run;
mod static_pod;
mod status;
mod survey;
mod uninstall;

use crate::controller::Role;
use clap::{CommandFactory, Parser, Subcommand};
use std::io::{self, Write};
use std::process::ExitCode;

/// Puts a Kubernetes cluster on the internet through Cloudflare Tunnel, from one pod.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the edge pod: the controller, Envoy and cloudflared
    Run(Box<run::Arguments>),
    /// Make a site's tunnels, records and Access applications, and print what the site needs to run without an API token
    Enroll(Box<enroll::Arguments>),
    /// Print a static pod, or a systemd unit, that keeps a way in to a node with no control plane
    StaticPod(static_pod::Arguments),
    /// Hand the traffic to normal Deployments, or take it back
    Handoff(handoff::Arguments),
    /// Run the controller alone, as its Deployment does after a hand-off
    Controller(Box<run::Arguments>),
    /// Run one tunnel's Envoy and cloudflared, as a proxy pod does
    Proxy(proxy::ProxyArguments),
    /// Show the edge pod that the pod network works
    Canary(proxy::CanaryArguments),
    /// Show each hostname's way from DNS to its endpoints, and who may pass on each path
    Status(status::Arguments),
    /// Try each hop of a request's way, name the first that is broken, and say how to cure it
    Doctor(doctor::Arguments),
    /// Say which rule of which object takes a request, and why the others do not
    Explain(Box<explain::Arguments>),
    /// Serve a read-only page about the install, on this machine's loopback
    Dashboard(dashboard::Arguments),
    /// List every site's tunnels, and since when each has been down. It needs only a read token
    Fleet(fleet::Arguments),
    /// Print a kubeconfig that goes through the rescue path
    Kubeconfig(kubeconfig::Arguments),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Translate manifests offline, and print what edgepod would make of them
    Check(check::Arguments),
    /// Print the manifests that move Ingresses, Gateways and IngressRoutes to edgepod, and what would become of each
    Migrate(Box<migrate::Arguments>),
    /// Print what would change at Cloudflare
    Plan(plan::Arguments),
    /// Remove what this install owns at Cloudflare, and clear its finalizers
    Uninstall(uninstall::Arguments),
    /// Ask the edgepod in this pod whether it is alive or ready
    Probe(probe::Arguments),
    /// Ask the edgepod in this pod what it sees. `doctor` runs this
    Inspect(inspect::Arguments),
    /// Print the CustomResourceDefinitions
    Crds,
}

pub fn main() -> ExitCode {
    crate::heap::share_between_threads();
    let Err(error) = run_to_end(Cli::parse().command) else {
        return ExitCode::SUCCESS;
    };
    if !is_broken_pipe(&error) {
        eprintln!("edgepod: {error:#}");
    }
    if error.is::<migrate::Unfinished>() {
        return ExitCode::from(migrate::Unfinished::EXIT_CODE);
    }
    ExitCode::FAILURE
}

fn run_to_end(command: Command) -> anyhow::Result<()> {
    // One thread is enough, since no request passes through this process. Children die with the
    // thread that started them, and this one lasts as long as the process.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(16)
        .build()?;
    let outcome = runtime.block_on(Box::pin(command.execute()));
    // A lookup that is stuck on a dead DNS server must not delay the exit.
    runtime.shutdown_background();
    outcome
}

/// Whether the reader of the output has gone, as `head` does. That needs no message.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

impl Command {
    async fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Run(arguments) => run::run(*arguments, Role::Edge).await,
            Self::Enroll(arguments) => enroll::run(*arguments).await,
            Self::StaticPod(arguments) => static_pod::run(&arguments),
            Self::Handoff(arguments) => handoff::run(arguments).await,
            Self::Controller(arguments) => run::run(*arguments, Role::Controller).await,
            Self::Proxy(arguments) => proxy::run(arguments).await,
            Self::Canary(arguments) => proxy::run_canary(arguments).await,
            Self::Status(arguments) => status::run(arguments).await,
            Self::Doctor(arguments) => doctor::run(arguments).await,
            Self::Explain(arguments) => explain::run(*arguments).await,
            Self::Dashboard(arguments) => dashboard::run(arguments).await,
            Self::Fleet(arguments) => fleet::run(arguments).await,
            Self::Inspect(arguments) => inspect::run(arguments).await,
            Self::Kubeconfig(arguments) => kubeconfig::run(arguments).await,
            Self::Completions { shell } => print_completions(shell),
            Self::Check(arguments) => check::run(&arguments),
            Self::Migrate(arguments) => migrate::run(*arguments).await,
            Self::Plan(arguments) => plan::run(arguments).await,
            Self::Uninstall(arguments) => uninstall::run(arguments).await,
            Self::Probe(arguments) => probe::run(arguments).await,
            Self::Crds => crds::run(),
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "edgepod", &mut script);
    io::stdout().write_all(&script)?;
    Ok(())
}
