//! `make demo`: publishes the sample app in a [`LocalLab`], and shows a request that reaches it.

use crate::local::{self, Cloudflare, LocalLab, await_ready};
use crate::stop::Stop;
use edgepod_lab::cloudflare::state::TOKEN;
use edgepod_lab::eventually;
use edgepod_lab::http::{fetch, get};
use edgepod_lab::process::{output, tool};
use serde_json::{Value, json};
use std::process::Command;
use tokio::runtime::Runtime;

#[derive(PartialEq)]
pub enum Afterwards {
    Exit,
    StayUp,
}

pub fn show(runtime: &Runtime, program: &str, afterwards: Afterwards) -> anyhow::Result<()> {
    let (cloudflare, host) = match (given("CLOUDFLARE_API_TOKEN"), given("HOST")) {
        (Some(token), Some(host)) => (Cloudflare::Real { token }, host),
        _ => (Cloudflare::StandIn, "app.example.com".into()),
    };
    let stop = Stop::listen(runtime)?;
    let peer = match cloudflare {
        Cloudflare::Real { .. } => "Cloudflare itself",
        Cloudflare::StandIn => "a stand-in for Cloudflare",
    };
    println!(
        "Starting etcd, kube-apiserver and edgepod, with {peer}. Logs are in {}.",
        local::folder().display()
    );
    let lab = LocalLab::start(runtime, program, cloudflare)?;
    lab.wait_until_ready()?;

    println!("Applying an Ingress for {host}.\n");
    publish(&lab, &host)?;
    let body = eventually("the app answers", || visit(runtime, &lab, &host));
    println!("{}", list_objects(&lab));
    println!("GET {host}/hello went edge → cloudflared → Envoy → app, and the app saw:\n{body}");
    if afterwards == Afterwards::Exit {
        return Ok(());
    }

    let (_dashboard, address) = lab.start_dashboard();
    println!("{address}");
    lab.write_env_file()?;
    let request = match lab.stand_in {
        Some(_) => format!("-H 'Host: {host}' $EDGE_URL/"),
        None => format!("https://{host}/"),
    };
    println!(
        "Try it from another shell; Ctrl-C here ends it.\n\n  . {}\n  curl {request}",
        local::env_file().display()
    );
    stop.wait(runtime);
    Ok(())
}

/// A variable that the user has set. The stand-in's token, left by an earlier lab, does not count.
fn given(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    if value.is_empty() || value == TOKEN {
        return None;
    }
    Some(value)
}

fn publish(lab: &LocalLab, host: &str) -> anyhow::Result<()> {
    let backend = json!({"service": {"name": "echo", "port": {"number": 80}}});
    let path = json!({"path": "/", "pathType": "Prefix", "backend": backend});
    let ingress = json!({
        "kind": "Ingress",
        "metadata": {"name": "demo"},
        "spec": {
            "ingressClassName": "cloudflare",
            "rules": [{"host": host, "http": {"paths": [path]}}],
        },
    });
    lab.cluster
        .try_apply(&ingress)
        .map_err(anyhow::Error::msg)?;
    await_ready("the DNS record is ready or has failed", || {
        match lab.cluster.list("DnsRecord").first() {
            Some(record) => record["status"]["conditions"][0].clone(),
            None => Value::Null,
        }
    })
}

/// Returns the body, if it was the sample app that answered.
fn visit(runtime: &Runtime, lab: &LocalLab, host: &str) -> Option<String> {
    let body = match &lab.stand_in {
        Some(stand_in) => {
            runtime
                .block_on(fetch(stand_in.visitors, get(host, "/hello")))
                .body
        }
        None => curl(&format!("https://{host}/hello"))?,
    };
    let answer: Value = serde_json::from_str(&body).ok()?;
    (answer["name"] == "echo").then_some(body)
}

fn curl(url: &str) -> Option<String> {
    let output = Command::new("curl")
        .args(["-sm5", url])
        .output()
        .expect("install curl");
    String::from_utf8(output.stdout).ok()
}

fn list_objects(lab: &LocalLab) -> String {
    let mut kubectl = Command::new(tool("kubectl"));
    kubectl
        .args(["get", "ingresses,cloudflaretunnels,dnsrecords"])
        .env("KUBECONFIG", lab.cluster.kubeconfig());
    output(&mut kubectl)
}
