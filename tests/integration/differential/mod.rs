//! The same request goes to the same awkward backend through edgepod and through a peer: cloudflared
//! alone on the tunnel, and nginx on the LAN. Both ends must see the same. `SEED` picks other cases.

mod backend;
mod case;
mod generate;
mod known;
mod outcome;
mod tls;
mod wire;

use crate::lan::node;
use crate::support::*;
use backend::Backend;
use case::Case;
use edgepod_lab::process::{Process, tool};
use known::Known;
use outcome::Way;
use std::collections::BTreeSet;
use std::process::Command;

const OURS: &str = "ours.example.com";
const THEIRS: &str = "theirs.example.com";
const BACKEND_PORT: u16 = 8001;
const NGINX_PORT: u16 = 8002;
const MIXTURES: usize = 300;
const ABSENT: &str = "absent";

/// It is the usual reverse proxy, with room for large headers.
const NGINX_PROXY: &str = "
    map $http_upgrade $connection_upgrade { default upgrade; '' ''; }
    underscores_in_headers on;
    ignore_invalid_headers off;
    large_client_header_buffers 4 128k;
    client_max_body_size 0;
    proxy_http_version 1.1;
    proxy_request_buffering off;
    proxy_buffering off;
    proxy_buffer_size 128k;
    proxy_buffers 4 128k;
    proxy_redirect off;
    proxy_set_header Host $host;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection $connection_upgrade;
";

#[test]
fn whatever_cloudflared_or_nginx_carries_is_carried() {
    let mut lab = lab();
    lab.set("EDGEPOD_LAN", true).start_ready();
    let address = node(BACKEND_PORT);
    let backend = Backend::start(address);
    lab.service("awkward", address);
    lab.put(ingress("awkward", OURS, "awkward"));
    let mut cloudflared =
        lab.plain_tunnel(THEIRS, json!([{"service": format!("http://{address}")}]));
    let _cloudflared = Process::start(&mut cloudflared, &lab.path("peer.log"));
    let server =
        format!("server {{ listen {NGINX_PORT}; location / {{ proxy_pass http://{address}; }} }}");
    let _nginx = start_nginx(&lab, &format!("{NGINX_PROXY} {server}"));

    let edge = lab.stand_in.visitors;
    let mut complaints = Vec::new();
    for (peer, ours, theirs, known) in [
        ("cloudflared", edge, edge, known::FROM_CLOUDFLARED),
        ("nginx", node(18080), node(NGINX_PORT), known::FROM_NGINX),
    ] {
        let pair = Pair {
            ours: Way {
                address: ours,
                host: OURS,
            },
            theirs: Way {
                address: theirs,
                host: THEIRS,
            },
            backend: &backend,
        };
        for complaint in pair.compare(&[known::FROM_BOTH, known].concat()) {
            complaints.push(format!("against {peer}, {complaint}"));
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

/// `http` is the content of that block.
fn start_nginx(lab: &Lab, http: &str) -> Process {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|purpose| format!("{purpose}_temp_path .;"))
        .concat();
    let settings = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}";
    let file = lab.path("nginx.conf");
    std::fs::write(
        &file,
        format!("{settings} http {{ access_log off; {folders} {http} }}"),
    )
    .unwrap();
    let mut nginx = Command::new(tool("nginx"));
    nginx
        .args(["-e", "stderr", "-p"])
        .arg(lab.path(""))
        .arg("-c")
        .arg(file);
    Process::start(&mut nginx, &lab.path("nginx.log"))
}

struct Pair<'a> {
    ours: Way,
    theirs: Way,
    backend: &'a Backend,
}

struct Difference {
    aspect: String,
    ours: String,
    theirs: String,
}

impl Pair<'_> {
    /// Complains of each difference that is not known, and of each known one that is gone.
    fn compare(&self, known: &[Known]) -> Vec<String> {
        for way in [&self.ours, &self.theirs] {
            settles(
                || way.carry(&Case::default(), self.backend)["got status"].clone(),
                "200",
            );
        }
        let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
        let mut random = fastrand::Rng::with_seed(seed);
        let twists = generate::twists(&mut random);
        let mut unseen = BTreeSet::from_iter(known);
        let mut complaints = Vec::new();
        let mut agreeable = Vec::new();
        for twist in &twists {
            let case = generate::case_of([twist]);
            let Some(differences) = self.differences(&case) else {
                println!("the peer does not carry {}", twist.name);
                continue;
            };
            if differences.is_empty() {
                agreeable.push(twist);
            }
            for difference in differences {
                let found = (&*twist.name, &*difference.aspect, &*difference.ours);
                if known.contains(&found) {
                    unseen.retain(|entry| **entry != found);
                } else {
                    complaints.push(difference.describe(&case));
                }
            }
        }
        let mut compared = 0;
        for _ in 0..MIXTURES {
            let case = generate::mixture(&agreeable, &mut random);
            let differences = self.differences(&case);
            compared += usize::from(differences.is_some());
            complaints.extend(
                differences
                    .iter()
                    .flatten()
                    .map(|found| found.describe(&case)),
            );
        }
        assert!(
            compared > MIXTURES * 9 / 10,
            "the peer carried only {compared}"
        );
        println!(
            "{} twists, of which {} agree",
            twists.len(),
            agreeable.len()
        );
        complaints.extend(
            unseen
                .iter()
                .map(|entry| format!("{entry:?} no longer differs")),
        );
        complaints
    }

    /// What the peer does not carry, edgepod is free to. That gives `None`.
    fn differences(&self, case: &Case) -> Option<Vec<Difference>> {
        let mut ours = self.ours.carry(case, self.backend);
        let mut theirs = self.theirs.carry(case, self.backend);
        let is_broken_on_purpose = !matches!(
            case.ending,
            case::Ending::KeepsOpen | case::Ending::Switches
        );
        if theirs["got status"] == "an error" && !is_broken_on_purpose {
            return None;
        }
        let mut aspects: BTreeSet<String> = ours.keys().chain(theirs.keys()).cloned().collect();
        if ours["got status"] != theirs["got status"] {
            aspects = ["got status".into()].into();
        }
        let mut differences = Vec::new();
        for aspect in aspects {
            let ours = ours.remove(&aspect).unwrap_or(ABSENT.into());
            let theirs = theirs.remove(&aspect).unwrap_or(ABSENT.into());
            if ours != theirs {
                differences.push(Difference {
                    aspect,
                    ours,
                    theirs,
                });
            }
        }
        Some(differences)
    }
}

impl Difference {
    fn describe(&self, case: &Case) -> String {
        let Self {
            aspect,
            ours,
            theirs,
        } = self;
        format!(
            "{:?}: {aspect} is {ours:.60}, not {theirs:.60}",
            case.twists
        )
    }
}
