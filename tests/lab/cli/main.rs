//! The lab from the command line: `make demo`, `lab-up`, `bench` and `soak`, and the outside world
//! of `make e2e`.

mod background;
mod bench;
mod contract;
mod demo;
mod gibibyte;
mod load;
mod local;
mod outside;
mod soak;
mod stop;
mod strain;
mod warp;

use edgepod_lab::echo::Echo;
use std::net::SocketAddr;
use std::path::Path;
use stop::Stop;
use tokio::runtime::Runtime;

const USAGE: &str = "usage: lab demo EDGEPOD [--once] | lab up EDGEPOD | lab down | \
    lab bench EDGEPOD [ROW...] | lab soak EDGEPOD MINUTES SEED | lab strain EDGEPOD [ROW...] | \
    lab contract [ZONE] | lab stand-in FOLDER IP | lab echo ADDRESS | lab load EDGE HOST COUNT | \
    lab warp EDGE | lab manual EDGEPOD PAGE";

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let runtime = Runtime::new()?;
    match arguments.as_slice() {
        ["demo", edgepod] => demo::show(&runtime, edgepod, demo::Afterwards::StayUp),
        ["demo", edgepod, "--once"] => demo::show(&runtime, edgepod, demo::Afterwards::Exit),
        ["up", edgepod] => background::up(edgepod),
        ["background", edgepod] => background::run(&runtime, edgepod),
        ["down"] => {
            background::down();
            Ok(())
        }
        ["bench", edgepod, rows @ ..] => bench::run(edgepod, rows),
        ["soak", edgepod, minutes, seed] => soak::run(edgepod, minutes.parse()?, seed.parse()?),
        ["strain", edgepod, rows @ ..] => strain::run(edgepod, rows),
        ["manual", edgepod, page] => {
            let edgepod = std::fs::canonicalize(edgepod)?;
            edgepod_lab::manual::follow(&edgepod.to_string_lossy(), Path::new(page))
        }
        ["contract"] => contract::against_stand_in(&runtime),
        ["contract", zone] => contract::against_cloudflare(&runtime, zone),
        ["stand-in", folder, ip] => outside::run(&runtime, Path::new(folder), ip.parse()?),
        ["echo", address] => echo(&runtime, address.parse()?),
        ["load", edge, host, at_least] => {
            load::run(&runtime, edge.parse()?, host, at_least.parse()?)
        }
        ["warp", edge] => warp::run(&runtime, edge.parse()?),
        _ => anyhow::bail!(USAGE),
    }
}

fn echo(runtime: &Runtime, address: SocketAddr) -> anyhow::Result<()> {
    let _echo = Echo::start(runtime.handle(), "echo", address, None);
    Stop::listen(runtime)?.wait(runtime);
    Ok(())
}
