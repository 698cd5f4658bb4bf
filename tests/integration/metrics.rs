//! What `/metrics` and the log of requests hold. `monitoring` has Prometheus read them.

use crate::support::*;
use edgepod_lab::http::full;

#[test]
fn one_endpoint_has_every_childs_figures_and_the_log_has_the_ray() {
    let mut lab = lab();
    lab.cluster.install_gateway_api();
    lab.set("EDGEPOD_ACCESS_LOG", true).start_ready();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    let before = lab.metric("edgepod_envoy_responses_total{class=\"2xx\"}");
    let ray = lab
        .get(
            "app.example.com/a\"b?key=hidden"
                .replace('"', "%22")
                .as_str(),
        )
        .json()["headers"]["cf-ray"]
        .clone();
    assert_eq!(
        lab.metric("edgepod_envoy_responses_total{class=\"2xx\"}"),
        before + 1.0
    );
    for series in [
        "cloudflared_connections{tunnel=\"edgepod-system/default\"}",
        "cloudflared_requests_total",
        "envoy_memory_bytes",
        "handoff_phase{phase=\"Edge\"}",
        "reconciles_total{of=\"tunnel\"}",
        "reconciles_total{of=\"dns\"}",
        "cloudflare_calls_left",
    ] {
        assert!(lab.metric(&format!("edgepod_{series}")) >= 1.0, "{series}");
    }
    let line: Value = serde_json::from_str(&lab.expect_log(text(&ray))).unwrap();
    assert_eq!(line["ray"], ray);
    assert_eq!(line["status"], json!(200));
    assert_eq!(text(&line["path"]), "/a%22b");
    assert_eq!(text(&line["host"]), "app.example.com");

    lab.cluster.apply(&gateway(
        "web",
        "cloudflare",
        "{name: http, port: 80, protocol: HTTP}",
    ));
    let rewrite =
        "{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: /new}}}";
    lab.cluster.apply(&route(
        "moved",
        "moved.example.com",
        &format!("{{filters: [{rewrite}], {}}}", to("app")),
    ));
    lab.expect("moved.example.com", "app");
    let ray = lab.get("moved.example.com/old").json()["headers"]["cf-ray"].clone();
    assert_eq!(
        serde_json::from_str::<Value>(&lab.expect_log(text(&ray))).unwrap()["path"],
        "/new"
    );

    // Labels that visitors could choose would grow without end.
    let scrape = || lab.health("/metrics").body;
    let lines = scrape()
        .lines()
        .filter(|line| line.contains("envoy") || line.contains("cloudflared"))
        .count();
    for number in 0..20 {
        lab.get(&format!("app.example.com/{number}"));
    }
    let scraped = scrape();
    assert_eq!(
        scraped
            .lines()
            .filter(|line| line.contains("envoy") || line.contains("cloudflared"))
            .count(),
        lines
    );
}

#[test]
fn each_hostname_is_counted_under_its_configured_name_up_to_the_cap() {
    let mut lab = lab();
    lab.set("EDGEPOD_MEASURED_HOSTNAMES", 2).start_ready();
    let _app = lab.backend("app");
    let rewritten = json!({"nginx.ingress.kubernetes.io/upstream-vhost": "a.example.com"});
    lab.put(annotated(
        ingress("wild", "*.example.org", "app"),
        rewritten,
    ));
    for name in ["a", "b"] {
        lab.put(ingress(name, &format!("{name}.example.com"), "app"));
    }
    // Until a hostname has its record, its requests end at the edge.
    wait_until("the records are there", || {
        lab.cloudflare().record_names().len() == 3
    });
    let series =
        |name: &str, labels: &str| lab.metric(&format!("edgepod_hostname_{name}{{{labels}"));
    let of_a = r#"hostname="a.example.com""#;

    let upload = http::Request::post("/?status=503&delay_ms=300").header("host", "a.example.com");
    let reply = lab.send(upload.body(full(vec![0; 5000])).unwrap());
    assert_eq!(lab.get("a.example.com").status, 200);
    for number in 0..20 {
        assert_eq!(
            lab.get(&format!("made-up-{number}.example.org")).status,
            200
        );
    }
    assert_eq!(lab.get("b.example.com").status, 200);
    let stray = edgepod_lab::http::get("evil.example.net", "/");
    let stray = lab
        .runtime
        .block_on(edgepod_lab::http::fetch(envoy_address(), stray));
    assert_eq!(stray.status, 404);

    settles(
        || series("requests_total", r#"hostname="(unknown)",class="4xx""#),
        1.0,
    );
    assert_eq!(
        series("requests_total", &format!(r#"{of_a},class="5xx""#)),
        1.0
    );
    assert_eq!(
        series("requests_total", &format!(r#"{of_a},class="2xx""#)),
        1.0
    );
    assert_eq!(
        series("requests_total", r#"hostname="*.example.org""#),
        20.0
    );
    assert_eq!(series("requests_total", r#"hostname="(other)""#), 1.0);
    assert_eq!(series("received_bytes_total", of_a), 5000.0);
    assert!(series("sent_bytes_total", of_a) > reply.body.len() as f64);
    assert!((0.3..5.0).contains(&series("latency_seconds_sum", of_a)));
    let page = lab.health("/metrics").body;
    for name in ["made-up", "evil", "b.example.com"] {
        assert!(!page.contains(name), "{name}");
    }
    assert_eq!(page.lines().filter(|line| line.contains(of_a)).count(), 19);

    lab.cluster.delete("Ingress", "a");
    settles(|| series("requests_total", of_a), 0.0);
    lab.get("b.example.com");
    settles(
        || series("requests_total", r#"hostname="b.example.com""#),
        1.0,
    );
}
