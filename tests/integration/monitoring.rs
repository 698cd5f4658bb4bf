//! The chart's alerts and Grafana panels, in a real Prometheus that scrapes two sites.

use crate::handoff::{publish_control, start_client};
use crate::support::*;
use edgepod_lab::cluster::documents;
use edgepod_lab::http::{fetch, get};
use edgepod_lab::pki::Authority;
use edgepod_lab::process::{self, Process, output, tool};
use edgepod_lab::repository;
use nix::sys::signal::Signal;
use std::collections::BTreeSet;
use std::process::Command;

const PROMETHEUS: &str = "127.0.0.1:9090";
const HOST: &str = "app.example.com";

/// What the chart makes of the example values.
fn rendered(kind: &str, name: &str) -> Value {
    let mut helm = Command::new(tool("helm"));
    helm.current_dir(repository()).args([
        "template",
        "charts/edgepod",
        "--values",
        "deploy/values/remote-site.yaml",
    ]);
    documents(&output(&mut helm))
        .into_iter()
        .find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
        .unwrap()
}

/// The chart's rules, with each minute made a second, and with shorter waits still.
fn hastened_rules() -> Value {
    let written = rendered("PrometheusRule", "edgepod")["spec"].to_string();
    let mut rules: Value = serde_json::from_str(&written.replace("m])", "s])")).unwrap();
    for rule in rules["groups"][0]["rules"].as_array_mut().unwrap() {
        if !rule["for"].is_null() {
            rule["for"] = "2s".into();
        }
    }
    rules
}

struct Prometheus {
    _process: Process,
    runtime: tokio::runtime::Handle,
}

impl Prometheus {
    /// Each site comes with its health port.
    fn start(lab: &Lab, sites: &[(&str, u16)]) -> Self {
        let target = |(name, port): &(&str, u16)| json!({"targets": [format!("127.0.0.1:{port}")], "labels": {"site": name, "pod": "edgepod"}});
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "edgepod", "static_configs": Value::from_iter(sites.iter().map(target))}],
        });
        std::fs::write(lab.path("rules.yaml"), hastened_rules().to_string()).unwrap();
        std::fs::write(lab.path("prometheus.yaml"), config.to_string()).unwrap();
        let mut command = Command::new(tool("prometheus"));
        command.current_dir(lab.path("")).args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=series",
            &format!("--web.listen-address={PROMETHEUS}"),
        ]);
        let prometheus = Self {
            _process: Process::start(&mut command, &lab.path("prometheus.log")),
            runtime: lab.runtime.handle().clone(),
        };
        settles(|| prometheus.query("edgepod_ready == 1").len(), sites.len());
        prometheus
    }

    fn query(&self, expression: &str) -> Vec<Value> {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        let path = format!(
            "/api/v1/query?{}",
            query.append_pair("query", expression).finish()
        );
        let reply = self
            .runtime
            .block_on(fetch(PROMETHEUS.parse().unwrap(), get("localhost", &path)));
        assert_ne!(reply.status, 400, "{expression}: {}", reply.body);
        items(&reply.json()["data"]["result"]).into()
    }

    /// Repeats `meanwhile` until the alert fires for the lab's own site.
    #[track_caller]
    fn expect_alert(&self, name: &str, mut meanwhile: impl FnMut()) {
        let firing = format!(r#"ALERTS{{alertname="{name}", alertstate="firing", site="lab"}}"#);
        wait_until(&format!("{name} fires"), || {
            meanwhile();
            !self.query(&firing).is_empty()
        });
    }

    /// The alerts that have ever fired with these labels.
    fn ever_fired(&self, labels: &str) -> BTreeSet<String> {
        let fired = self.query(&format!(
            r#"max_over_time(ALERTS{{alertstate="firing", {labels}}}[1h])"#
        ));
        let names = fired
            .iter()
            .map(|series| text(&series["metric"]["alertname"]).into());
        names.collect()
    }
}

/// Each panel's title and query, with Grafana's variables filled in.
fn panels() -> Vec<(String, String)> {
    let config_map = rendered("ConfigMap", "edgepod-dashboard");
    let dashboard: Value = serde_json::from_str(text(&config_map["data"]["edgepod.json"])).unwrap();
    let read = |panel: &Value| {
        let query = text(&panel["targets"][0]["expr"]);
        let query = query
            .replace("$__rate_interval", "5m")
            .replace("$site", "lab");
        (text(&panel["title"]).into(), query)
    };
    items(&dashboard["panels"]).iter().map(read).collect()
}

fn serve_a_certificate_that_ends_soon(lab: &Lab) {
    let now = jiff::Timestamp::now();
    let day = Duration::from_secs(86_400);
    let old = Authority::new("home").issue_for(&[HOST], now - day * 85..now + day * 5);
    lab.put(old.secret("default/tls"));
    let tls = json!({"spec": {"tls": [{"hosts": [HOST], "secretName": "tls"}]}});
    lab.cluster.patch("Ingress", "app", tls);
}

/// A proxy connects, and then it and the canary fall silent, as when the pod network breaks.
fn fall_back(lab: &Lab) {
    lab.cluster
        .patch("EdgePod", INSTALL, json!({"spec": {"handoff": "Auto"}}));
    let certificate = publish_control(lab);
    let canary = start_client(lab, &certificate, "canary", "edgepod-system/edgepod-canary");
    let phase = || {
        lab.cluster
            .field("EdgePod", INSTALL, "/status/handoff/phase")
    };
    settles(phase, "Proving");
    let connectors = lab.cloudflare().live_connectors();
    let proxy = start_client(
        lab,
        &certificate,
        "proxy",
        "edgepod-system/edgepod-proxy-default",
    );
    settles(|| lab.cloudflare().live_connectors(), connectors + 1);
    // The proxy reports every second.
    sleep(Duration::from_secs(3));
    drop((canary, proxy));
    settles(phase, "FallenBack");
}

#[test]
fn each_alert_fires_in_its_fault_and_only_for_the_site_that_has_it() {
    let mut lab = lab();
    let _sound_site = lab.other_cluster("sound");
    let failing_token = "the-token-of-the-site-that-fails";
    lab.cloudflare().add_token(failing_token, &Permission::ALL);
    lab.set("CLOUDFLARE_API_TOKEN", failing_token)
        .set("EDGEPOD_RESYNC_INTERVAL", "1s")
        .set("EDGEPOD_HANDOFF_SETTLE", "0s")
        .set("EDGEPOD_LAN", true)
        .start_ready();
    let _app = lab.backend("app");
    lab.publish("app", HOST, "app");
    wait_until("the other site connects", || {
        lab.cloudflare().live_connectors() == 2
    });
    let prometheus = Prometheus::start(&lab, &[("lab", 17600), ("sound", 18600)]);
    assert_eq!(prometheus.ever_fired(r#"site="lab""#), BTreeSet::new());

    serve_a_certificate_that_ends_soon(&lab);
    lab.put(ingress("lost", "lost.example.com", "typo"));
    for alert in [
        "ServerErrors",
        "HostnameFailing",
        "ObjectsRefused",
        "CertificateEnding",
    ] {
        prometheus.expect_alert(&format!("Edgepod{alert}"), || {
            lab.get("lost.example.com");
        });
    }
    for (title, query) in panels() {
        let has_figures = || {
            prometheus
                .query(&query)
                .iter()
                .any(|series| series["value"][1] != "NaN")
        };
        wait_until(&format!("the panel {title:?} has figures"), has_figures);
    }

    prometheus.expect_alert("EdgepodChildRestarting", || {
        for envoy in lab.process().children("envoy") {
            process::signal(envoy, Signal::SIGKILL);
        }
    });
    fall_back(&lab);
    prometheus.expect_alert("EdgepodFallenBack", || {});

    // With its secret changed, this site's tunnel cannot connect again, and the other's stays.
    lab.cloudflare().tokens.remove(failing_token);
    let tunnel = lab.cloudflare().tunnel("edgepod-lab").unwrap().id;
    let path = format!("/accounts/{ACCOUNT}/cfd_tunnel/{tunnel}");
    lab.cloudflare()
        .as_person("PATCH", &path, json!({"tunnel_secret": TUNNEL_SECRET}))
        .unwrap();
    lab.cloudflare()
        .as_person("DELETE", &format!("{path}/connections"), Value::Null)
        .unwrap();
    for alert in ["CloudflareFailing", "TunnelDown", "NotReady"] {
        prometheus.expect_alert(&format!("Edgepod{alert}"), || {});
    }
    lab.edgepod = None;
    prometheus.expect_alert("EdgepodAbsent", || {});

    let rules = hastened_rules();
    let all = items(&rules["groups"][0]["rules"]).iter();
    let all: BTreeSet<String> = all.map(|rule| text(&rule["alert"]).into()).collect();
    assert_eq!(prometheus.ever_fired(r#"site="lab""#), all);
    assert_eq!(prometheus.ever_fired(r#"site="sound""#), BTreeSet::new());
}

#[test]
fn the_pod_monitor_finds_the_health_port_and_names_the_site() {
    let monitor = rendered("PodMonitor", "edgepod");
    let relabelings = &monitor["spec"]["podMetricsEndpoints"][0]["relabelings"];
    assert_eq!(relabelings[0]["replacement"], "$1:17600");
    assert_eq!(relabelings[2]["targetLabel"], "site");
}
