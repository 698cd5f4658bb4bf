//! Tests of the lab itself.

use crate::support::*;
use edgepod_lab::cloudflare::StandIn;
use edgepod_lab::process::{output, signal, tools};
use edgepod_lab::{repository, sandbox};
use nix::sys::signal::Signal;
use std::path::Path;
use std::process::Command;

#[test]
fn cloudflares_own_sdk_accepts_the_stand_in() {
    sandbox::enter();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let stand_in = StandIn::start(
        runtime.handle(),
        folder.path(),
        ["127.0.0.1:0".parse().unwrap(); 3],
    );
    stand_in
        .cloudflare
        .state()
        .add_token("zones-only", &[Permission::ZoneRead]);
    let mut python = Command::new(tools().join("python/bin/python"));
    python
        .env_clear()
        .envs(stand_in.environment())
        .env("CLOUDFLARE_API_TOKEN", TOKEN)
        .arg(repository().join("tests/lab/sdk/check.py"));
    assert_contains(&output(&mut python), &["rate limit: ok"]);
}

#[test]
fn the_demo_and_lab_up_keep_their_contract() {
    sandbox::enter();
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let edgepod = Path::new(env!("CARGO_BIN_EXE_edgepod"));
    let lab = |arguments: &[&str]| {
        let mut command = Command::new(edgepod.with_file_name("examples/lab"));
        output(
            command
                .env("EDGEPOD_LAB_DIR", folder.path().join("lab"))
                .env_remove("CLOUDFLARE_API_TOKEN")
                .args(arguments),
        )
    };
    assert_contains(
        &lab(&["demo", edgepod.to_str().unwrap(), "--once"]),
        &["edge → cloudflared → Envoy → app", "\"cf-ray\""],
    );

    lab(&["up", edgepod.to_str().unwrap()]);
    let script = r#"set -e; . lab/env
        command -v edgepod kubectl helm cloudflared
        curl -fsS -H "Authorization: Bearer $CLOUDFLARE_API_TOKEN" "$CLOUDFLARE_BASE_URL/zones?account.id=$CLOUDFLARE_ACCOUNT_ID"
        kubectl create ingress app --class=cloudflare '--rule=app.example.org/*=echo:80'
        curl -fs --retry 30 --retry-delay 1 --retry-all-errors -H 'Host: app.example.org' "$EDGE_URL/"
        edgepod plan"#;
    let used = Command::new("sh")
        .current_dir(folder.path())
        .args(["-c", script])
        .output()
        .unwrap();
    lab(&["down"]);
    assert_contains(
        &stdout(&used),
        &[
            "\"example.com\"",
            "\"host\": \"app.example.org\"",
            "Nothing would change",
        ],
    );
    assert!(!folder.path().join("lab/env").exists());
}

#[test]
fn a_connector_that_goes_silent_is_dropped_within_seconds() {
    let lab = running();
    sleep(Duration::from_secs(6));
    assert_eq!(
        lab.cloudflare().connections.len(),
        4,
        "an idle connector keeps its connections"
    );
    // edgepod is frozen too, or it would replace its child.
    lab.process().signal(Signal::SIGSTOP);
    signal(lab.process().children("cloudflared")[0], Signal::SIGSTOP);
    let silenced = Instant::now();
    settles(|| lab.cloudflare().live_connectors(), 0);
    assert!(
        (3..8).contains(&silenced.elapsed().as_secs()),
        "{:?}",
        silenced.elapsed()
    );
}
