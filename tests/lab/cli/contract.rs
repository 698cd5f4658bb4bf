//! `make contract`: what edgepod assumes of Cloudflare, against the stand-in or Cloudflare itself.

use crate::stop::Stop;
use anyhow::{Context, ensure};
use edgepod_lab::cloudflare::StandIn;
use edgepod_lab::cloudflare::state::TOKEN;
use edgepod_lab::contract::{self, Api};
use tokio::runtime::Runtime;

const CLOUDFLARE: &str = "https://api.cloudflare.com/client/v4";
/// This is not edgepod's own variable, so that no token in a shell is used by accident.
const TOKEN_VARIABLE: &str = "CONTRACT_API_TOKEN";

pub fn against_stand_in(runtime: &Runtime) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let stand_in = StandIn::start(runtime.handle(), folder.path(), ["127.0.0.1:0".parse()?; 3]);
    stand_in.cloudflare.state().add_pool("someone-elses");
    println!("Against the stand-in:");
    let api = Api::new(runtime.handle(), &stand_in.api_url(), TOKEN)?;
    run(runtime, api, "example.com")
}

pub fn against_cloudflare(runtime: &Runtime, zone: &str) -> anyhow::Result<()> {
    let token = std::env::var(TOKEN_VARIABLE)
        .with_context(|| format!("set {TOKEN_VARIABLE} to an API token for {zone}"))?;
    println!("Against Cloudflare, in {zone}:");
    run(
        runtime,
        Api::new(runtime.handle(), CLOUDFLARE, &token)?,
        zone,
    )
}

fn run(runtime: &Runtime, api: Api, zone: &str) -> anyhow::Result<()> {
    let stop = Stop::listen(runtime)?;
    let stopped = runtime.spawn(stop.signalled());
    let report = contract::run(api, zone, || stopped.is_finished())?;
    print!("{report}");
    ensure!(!report.has_failed(), "the contract does not hold");
    Ok(())
}
