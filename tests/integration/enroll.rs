//! `edgepod enroll`, and the sites that run on what it writes.

use crate::sites::*;
use crate::support::*;
use edgepod_lab::cluster::documents;
use edgepod_lab::echo::Echo;
use edgepod_lab::http::{dial, exchange};
use edgepod_lab::process::Process;
use std::fs;
use std::os::unix::fs::PermissionsExt;

const SSH: &str = "site-7-node1-ssh.example.com";
const APP: &str = "app.example.com";

/// Runs the command as on a laptop that has the API token. Returns what it says that it changed.
fn enroll(lab: &Lab, name: &str, flags: &str) -> String {
    let mut command = lab.command(&["enroll", name]);
    command
        .args(flags.split(' '))
        .env_remove("EDGEPOD_API_TOKEN_FILE")
        .env("CLOUDFLARE_API_TOKEN", TOKEN);
    let output = command.output().unwrap();
    stdout(&output) + str::from_utf8(&output.stderr).unwrap()
}

/// Runs what the static pod would, with the node's folder.
fn start_static_pod(lab: &Lab) -> Process {
    let folder = lab.path("site/node1");
    let printed = stdout(&lab.cli(&["static-pod", "--dir", folder.to_str().unwrap()]));
    let pod = documents(&printed).remove(0);
    lab.put(pod.clone());
    let container = &pod["spec"]["containers"][0];
    let words: Vec<_> = items(&container["args"]).iter().map(text).collect();
    let mut command = lab.command(&words);
    for variable in items(&container["env"]) {
        command.env(text(&variable["name"]), text(&variable["value"]));
    }
    command.env("EDGEPOD_STATE_DIR", lab.path("node-state"));
    Process::start(&mut command, &lab.path("node.log"))
}

/// All that is at Cloudflare, by name.
fn inventory(lab: &Lab) -> Value {
    let cloudflare = lab.cloudflare();
    let tunnels: Vec<_> = cloudflare
        .live_tunnels()
        .map(|tunnel| &tunnel.name)
        .collect();
    let access = &cloudflare.access;
    json!([
        tunnels,
        cloudflare.record_names(),
        access.applications,
        access.policies
    ])
}

#[test]
fn a_site_is_enrolled_served_rotated_and_undone() {
    let mut lab = lab();
    lab.open_team_domain();
    take_api_token_away(&mut lab);
    let token = lab.make_service_token();
    let node = format!(
        "--node node1 --domain example.com --allow-service-tokens {}",
        text(&token["id"])
    );
    let printed = enroll(&lab, "site-70", &node);
    assert_contains(
        &printed,
        &["TUNNEL_TOKEN: ", "clusterName: site-70", "node1/token"],
    );
    let others = inventory(&lab);

    let flags = format!(
        "{node} --hostname {APP} --output-dir {}",
        lab.path("site").display()
    );
    let made = enroll(&lab, "site-7", &flags);
    assert_contains(
        &made,
        &["create tunnel edgepod-site-7.node-node1", SSH, APP],
    );
    let writes = lab.cloudflare().writes();
    assert_contains(&enroll(&lab, "site-7", &flags), &["nothing has changed"]);
    assert_eq!(lab.cloudflare().writes(), writes);
    let token_file = fs::metadata(lab.path("site/node1/token")).unwrap();
    assert_eq!(token_file.permissions().mode() & 0o777, 0o600);

    let calls = lab.cloudflare().log.len();
    let _sshd = Echo::start(
        lab.runtime.handle(),
        "sshd",
        ([127, 0, 0, 1], 22).into(),
        None,
    );
    lab.put(json!({"kind": "ServiceAccount", "metadata": metadata("kube-system/default")}));
    let node = start_static_pod(&lab);
    let admin = Laptop::new(&lab, SSH, Some(&token));
    wait_until("SSH answers", || admin.reaches("sshd"));
    assert!(!Laptop::new(&lab, SSH, None).reaches("sshd"));
    assert!(!node.log().contains("rescue.yaml"), "{}", node.log());
    let _app = lab.backend("app");
    the_cluster_serves_beside_it(&mut lab);
    assert_eq!(lab.cloudflare().log.len(), calls, "the site called the API");

    let mut session = dial(admin.address);
    assert_eq!(exchange(&mut session, "GET /", "a").outcome(), "sshd");
    let old = node.children("cloudflared");
    let folder = lab.path("site");
    enroll(
        &lab,
        "site-7",
        &format!("--rotate --node node1 --output-dir {}", folder.display()),
    );
    wait_until("the new token is in use", || {
        node.children("cloudflared").len() > old.len()
    });
    assert_eq!(exchange(&mut session, "GET /", "a").outcome(), "sshd");
    drop(session);
    wait_until("the old one has left", || {
        !node.children("cloudflared").contains(&old[0])
    });
    assert!(admin.reaches("sshd"));

    // The cluster still has its old token, as a thief would.
    lab.expect(APP, "app");
    assert_contains(
        &enroll(&lab, "site-7", "--rotate --disconnect"),
        &["add --node node1"],
    );
    wait_until("it is cut off", || {
        lab.health("/readyz").body.contains("has been rotated")
    });
    assert!(admin.reaches("sshd"));

    an_api_token_finds_the_records_its_own(&lab);
    lab.stop();
    assert_contains(
        &enroll(&lab, "site-7", "--undo --yes"),
        &["delete tunnel edgepod-site-7\n"],
    );
    assert_eq!(inventory(&lab), others);
    assert_contains(
        &enroll(&lab, "site-7", "--undo"),
        &["nothing at Cloudflare to remove"],
    );
}

fn the_cluster_serves_beside_it(lab: &mut Lab) {
    let read = |name| documents(&fs::read_to_string(lab.path(name)).unwrap()).remove(0);
    let (secret, values) = (read("site/secret.yaml"), read("site/values.yaml"));
    lab.put(secret.clone());
    write(
        lab,
        "tunnel-token",
        text(&secret["stringData"]["TUNNEL_TOKEN"]),
    );
    lab.set("EDGEPOD_CLUSTER_NAME", text(&values["clusterName"]))
        .start_ready();
    lab.publish("app", APP, "app");
}

fn an_api_token_finds_the_records_its_own(lab: &Lab) {
    let writes = lab.cloudflare().writes();
    write(lab, "api-token", TOKEN);
    let ready = || {
        lab.cluster.field(
            "CloudflareTunnel",
            DEFAULT_TUNNEL,
            "/status/dnsRecordsReady",
        )
    };
    settles(ready, 1);
    lab.expect(APP, "app");
    assert_eq!(lab.cloudflare().writes(), writes);
}

#[test]
fn a_slip_in_the_flags_is_refused_before_anything_is_made() {
    let lab = lab();
    let cases = [
        ("enroll a --node n", "add --domain"),
        (
            "enroll a --node n --domain example.com",
            "add --allow-emails",
        ),
        ("enroll a --hostname app.example.net", "none of the zones"),
        ("enroll a --rotate --node n", "the site has no node n"),
        ("static-pod --env TUNNEL_TOKEN=x", "put the tunnel token in"),
        (
            "run --manifests /nowhere",
            "cannot read --manifests /nowhere",
        ),
    ];
    for (words, message) in cases {
        let output = lab.cli(&Vec::from_iter(words.split(' ')));
        assert!(!output.status.success(), "{words}");
        assert_contains(str::from_utf8(&output.stderr).unwrap(), &[message]);
    }
    assert!(lab.cloudflare().writes().is_empty());
}
