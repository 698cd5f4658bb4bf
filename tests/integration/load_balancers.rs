use crate::support::*;
use nix::sys::signal::Signal;

const KIND: &str = "CloudflareLoadBalancer";
const HOST: &str = "app.example.com";
const SHORT: &str = "cloudflare.unmango.dev/load-balancer";

fn balancer(fields: &str) -> String {
    object(KIND, "app", &format!("{{hostname: {HOST}, {fields}}}"))
}

/// How many of 200 visitors reach the backend with this name.
fn share(lab: &Lab, name: &str, headers: &[(&str, &str)]) -> usize {
    (0..200)
        .filter(|_| lab.get_with(HOST, "/", headers).outcome() == name)
        .count()
}

/// How many load balancers, pools and monitors Cloudflare has.
fn counts(lab: &Lab) -> [usize; 3] {
    let balancing = lab.cloudflare().balancing.clone();
    [
        balancing.balancers.len(),
        balancing.pools.len(),
        balancing.monitors.len(),
    ]
}

#[test]
fn two_clusters_share_a_hostname() {
    let mut lab = lab();
    lab.set("EDGEPOD_RESYNC_INTERVAL", "5s").start_ready();
    let (mut far, far_edgepod) = lab.other_cluster("far");
    let _near = lab.backend("near");
    lab.publish("app", HOST, "near");
    let load = Load::start(&lab, HOST);
    lab.swap(&mut far);
    let _far = lab.backend("far");
    lab.put(ingress("app", HOST, "far"));
    lab.swap(&mut far);
    far.apply(&balancer(""));
    assert_contains(
        &far.expect(KIND, "app", "Ready", "False/ForeignRecord"),
        &["install lab", "there too"],
    );
    lab.cluster.apply(&balancer(""));
    let healthy = || lab.cluster.field(KIND, "app", "/status/healthyPools");
    settles(healthy, "2/2");
    assert!(share(&lab, "near", &[]).abs_diff(100) < 40);
    far.expect(
        "CloudflareTunnel",
        DEFAULT_TUNNEL,
        "DnsReady",
        "True/DnsReady",
    );

    far.apply(&balancer("tunnels: [{name: default, weight: 25}]"));
    far.expect(KIND, "app", "Ready", "True/Ready");
    assert!(share(&lab, "far", &[]).abs_diff(40) < 28);
    lab.cluster.apply(&balancer("weight: 0"));
    lab.cluster.expect(KIND, "app", "Ready", "True/Ready");
    assert_eq!(share(&lab, "far", &[]), 200);

    let steering =
        "steering: {order: [far, lab], regions: {WEU: [lab, far]}}, sessionAffinity: Cookie";
    far.apply(&balancer(steering));
    assert_contains(
        &far.expect(KIND, "app", "SettingsApplied", "False/SettingsDiffer"),
        &["cluster lab"],
    );
    far.expect_event(KIND, "app", "SettingsDiffer");
    assert_eq!(
        lab.cloudflare().balancing.balancers[0]["steering_policy"],
        "random"
    );
    lab.cluster.apply(&balancer(steering));
    far.expect(KIND, "app", "SettingsApplied", "True/SettingsApplied");
    settles(
        || {
            (
                share(&lab, "far", &[]),
                share(&lab, "near", &[("lab-region", "WEU")]),
            )
        },
        (200, 200),
    );
    assert!(lab.get(HOST).header("set-cookie").starts_with("__cflb="));
    load.assert_lossless(&lab);

    // A frozen edgepod cannot start its connector again.
    far_edgepod.signal(Signal::SIGSTOP);
    for pid in far_edgepod.children("cloudflared") {
        edgepod_lab::process::signal(pid, Signal::SIGKILL);
    }
    settles(healthy, "1/2");
    assert_eq!(share(&lab, "near", &[]), 200);
    let pools = lab.cluster.field(KIND, "app", "/status/pools");
    assert_eq!(
        [
            &pools[0]["cluster"],
            &pools[0]["health"],
            &pools[1]["health"]
        ],
        ["far", "Unhealthy", "Healthy"]
    );
    far_edgepod.signal(Signal::SIGCONT);
    settles(healthy, "2/2");

    // The first cluster leaves, and takes its DNS record with it. Then the last goes back to plain DNS.
    let load = Load::start(&lab, HOST);
    let theirs = lab.cloudflare().balancing.pools[1].clone();
    lab.cluster.delete(KIND, "app");
    lab.cluster.expect_gone(KIND, "app");
    assert_eq!(counts(&lab), [1, 1, 1]);
    assert_eq!(lab.cloudflare().balancing.pools[0], theirs);
    lab.cluster.delete("Ingress", "app");
    settles(|| lab.cluster.list("DnsRecord").len(), 0);
    far.delete(KIND, "app");
    far.expect_gone(KIND, "app");
    assert_eq!(counts(&lab), [0; 3]);
    assert_eq!(lab.get(HOST).outcome(), "far");
    load.assert_lossless(&lab);
}

#[test]
fn an_annotation_is_the_short_form_and_needs_the_subscription() {
    let mut lab = lab();
    lab.cluster.install_gateway_api();
    lab.set("EDGEPOD_BALANCE_SERVICES", true)
        .set("EDGEPOD_SERVICE_DOMAIN", "example.org")
        .start_ready();
    lab.cloudflare().balancing.is_unsubscribed = true;
    let _app = lab.backend("app");
    lab.publish("app", HOST, "app");
    let load = Load::start(&lab, HOST);
    lab.annotate("Ingress", "app", SHORT, "true");
    assert_contains(
        &lab.cluster.expect_event("Ingress", "app", "NoSubscription"),
        &["subscribe", "plain DNS"],
    );
    let generated = format!(
        "edgepod-system/{}",
        text(&lab.cluster.list(KIND)[0]["metadata"]["name"])
    );
    lab.cluster
        .expect(KIND, &generated, "Ready", "False/NoSubscription");
    lab.cloudflare().balancing.is_unsubscribed = false;
    lab.annotate("Ingress", "app", SHORT, "30");
    lab.cluster.expect(KIND, &generated, "Ready", "True/Ready");
    let pool = text(&lab.cloudflare().balancing.pools[0]["id"]).to_owned();
    settles(
        || {
            lab.cloudflare().balancing.balancers[0]["random_steering"]["pool_weights"][&pool]
                .clone()
        },
        0.3,
    );

    // Neither a slip in the annotation nor a move to the long form makes the pool again.
    lab.annotate("Ingress", "app", SHORT, "300");
    lab.cluster
        .expect_event("Ingress", "app", "InvalidAnnotation");
    lab.cluster.apply(&balancer("monitor: {path: /healthz}"));
    lab.cluster.expect_gone(KIND, &generated);
    settles(
        || lab.cloudflare().balancing.monitors[0]["path"].clone(),
        "/healthz",
    );
    assert_eq!(lab.cloudflare().balancing.pools[0]["id"], pool);
    lab.cluster.expect(KIND, "app", "Ready", "True/Ready");
    assert_eq!(
        stdout(&lab.cli(&["plan"])),
        "Nothing would change at Cloudflare.\n"
    );
    lab.cluster.delete(KIND, "app");
    settles(|| counts(&lab), [0; 3]);
    load.assert_lossless(&lab);

    lab.cluster.patch(
        "Service",
        "app",
        json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "cloudflare.unmango.dev/tunnel"}}),
    );
    lab.cluster.apply(&gateway(
        "web",
        "cloudflare",
        "{name: http, port: 80, protocol: HTTP}",
    ));
    lab.annotate("Gateway", "web", SHORT, "true");
    lab.cluster
        .apply(&route("wild", "*.example.com", &rule_to("app")));
    let names = || {
        lab.cloudflare()
            .balancing
            .balancers
            .iter()
            .map(|balancer| text(&balancer["name"]).to_owned())
            .collect::<std::collections::BTreeSet<_>>()
    };
    settles(
        || Vec::from_iter(names()),
        ["*.example.com", "app-default.example.org"],
    );
    assert_eq!(lab.get("any.example.com").json()["host"], "any.example.com");
    assert_contains(
        &stdout(&lab.cli(&["uninstall", "--yes"])),
        &["delete load balancer *.example.com", "delete pool"],
    );
    assert_eq!(counts(&lab), [0; 3]);
}

#[test]
fn a_load_balancer_takes_nothing_that_is_someone_elses() {
    let lab = running();
    lab.namespace("team");
    let _backends = ["app", "team/theirs"].map(|place| lab.backend(place));
    lab.cloudflare()
        .add_record("example.com", "A", HOST, "198.51.100.1");
    lab.put(ingress("app", HOST, "app"));
    lab.cluster
        .apply(&object(KIND, "team/grab", &format!("{{hostname: {HOST}}}")));
    assert_contains(
        &lab.cluster
            .expect(KIND, "team/grab", "Ready", "False/RefNotPermitted"),
        &["Ingress default/app"],
    );
    lab.cluster
        .apply(&balancer("steering: {regions: {Europe: [lab]}}"));
    assert_contains(
        &lab.cluster
            .expect(KIND, "app", "Ready", "False/InvalidSteering"),
        &["WEU"],
    );
    lab.cluster.apply(&balancer("weight: 50"));
    assert_contains(
        &lab.cluster
            .expect(KIND, "app", "Ready", "False/ForeignRecord"),
        &["takeover=true"],
    );
    assert_eq!(counts(&lab), [0; 3]);

    let pools = format!("/accounts/{ACCOUNT}/load_balancers/pools");
    let balancers = format!("/zones/{}/load_balancers", lab.zone_id("example.com"));
    let pool = lab
        .cloudflare()
        .as_person(
            "POST",
            &pools,
            json!({"name": "old", "origins": [{"name": "a", "address": "198.51.100.1"}]}),
        )
        .unwrap();
    let fields = json!({"name": HOST, "proxied": false, "default_pools": [pool["id"]], "fallback_pool": pool["id"]});
    let made = lab
        .cloudflare()
        .as_person("POST", &balancers, fields)
        .unwrap();
    lab.cluster.apply(&balancer("weight: 60"));
    lab.cluster.expect(KIND, "app", "Ready", "False/NotProxied");
    assert_eq!(counts(&lab), [1, 1, 0]);
    let path = format!("{balancers}/{}", text(&made["id"]));
    let before = lab
        .cloudflare()
        .as_person("PATCH", &path, json!({"proxied": true}))
        .unwrap();
    lab.cluster
        .apply(&balancer("steering: {regions: {WEU: [lab]}}"));
    assert_contains(
        &lab.cluster
            .expect(KIND, "app", "SettingsApplied", "False/SettingsDiffer"),
        &["person"],
    );
    let joined = lab.cloudflare().balancing.balancers[0].clone();
    assert_eq!(joined["default_pools"][0], pool["id"]);
    assert_eq!(items(&joined["default_pools"]).len(), 2);
    assert_eq!(joined["steering_policy"], json!(""));
    assert_eq!(joined["region_pools"], json!({}));
    for place in ["team/grab", "app"] {
        lab.cluster.delete(KIND, place);
        lab.cluster.expect_gone(KIND, place);
    }
    let read = lab.cloudflare().as_person("GET", &path, Value::Null);
    let mut after = read.unwrap();
    assert_eq!(
        after["random_steering"]
            .as_object_mut()
            .unwrap()
            .remove("pool_weights"),
        Some(json!({}))
    );
    assert_eq!(
        after["random_steering"]["default_weight"].as_f64(),
        Some(1.0)
    );
    after["random_steering"] = before["random_steering"].clone();
    assert_eq!(after, before);
    assert_eq!(counts(&lab), [1, 1, 0]);
}

#[test]
fn a_load_balancer_cannot_take_a_hostname_from_another_namespace() {
    let lab = running();
    lab.namespace("team");
    let _backends = ["app", "team/theirs"].map(|place| lab.backend(place));
    lab.cluster.apply(&object(
        KIND,
        "team/grab",
        &format!("{{hostname: {HOST}, tunnels: [{{name: default}}]}}"),
    ));
    lab.cluster
        .expect(KIND, "team/grab", "Ready", "False/NotServed");
    lab.put(ingress("team/first", HOST, "theirs"));
    lab.cluster.expect(KIND, "team/grab", "Ready", "True/Ready");

    lab.cluster.delete("Ingress", "team/first");
    lab.put(ingress("app", HOST, "app"));
    lab.cluster
        .expect(KIND, "team/grab", "Ready", "False/RefNotPermitted");
    assert_eq!(counts(&lab), [0; 3]);
    lab.expect(HOST, "app");

    // Ages are counted in seconds.
    sleep(Duration::from_secs(1));
    let drained = json!({"cloudflare.unmango.dev/load-balancer": "0"});
    lab.put(annotated(ingress("team/later", HOST, "theirs"), drained));
    lab.put(ingress("team/other", "other.example.com", "theirs"));
    lab.expect("other.example.com", "theirs");
    assert_eq!(lab.get(HOST).outcome().as_str(), "app");
    assert_eq!(counts(&lab), [0; 3]);
}

#[test]
fn a_persons_load_balancer_keeps_its_places_and_cannot_lose_its_last_pool() {
    let lab = running_with_quick_resync();
    let _app = lab.backend("app");
    lab.publish("app", HOST, "app");
    let settings = "steering: {countries: {DE: [lab]}}, sessionAffinity: IPCookie";
    lab.cluster.apply(&balancer(settings));
    lab.cluster.expect(KIND, "app", "Ready", "True/Ready");
    let made = lab.cloudflare().balancing.balancers[0].clone();
    assert_eq!(made["country_pools"], json!({"DE": made["default_pools"]}));
    assert_eq!(text(&made["session_affinity"]), "ip_cookie");
    assert_eq!(text(&made["steering_policy"]), "geo");

    // Without its mark, the load balancer counts as a person's.
    let path = format!(
        "/zones/{}/load_balancers/{}",
        lab.zone_id("example.com"),
        text(&made["id"])
    );
    lab.cloudflare()
        .as_person("PATCH", &path, json!({"description": "mine"}))
        .unwrap();
    lab.await_resyncs();
    lab.cluster
        .expect(KIND, "app", "SettingsApplied", "True/SettingsApplied");
    lab.cluster.apply(&balancer(&settings.replace("DE", "FR")));
    assert_contains(
        &lab.cluster
            .expect(KIND, "app", "SettingsApplied", "False/SettingsDiffer"),
        &["person"],
    );
    assert_eq!(
        lab.cloudflare().balancing.balancers[0]["country_pools"],
        made["country_pools"]
    );

    lab.cluster.delete(KIND, "app");
    lab.cluster.expect_event(KIND, "app", "LastPool");
    assert_eq!(counts(&lab), [1, 1, 1]);
    lab.cloudflare()
        .as_person("DELETE", &path, Value::Null)
        .unwrap();
    lab.cluster.expect_gone(KIND, "app");
    assert_eq!(counts(&lab), [0; 3]);
    assert_eq!(lab.get(HOST).outcome(), "app");
}

/// The tunnels in this cluster's pool.
fn origins(lab: &Lab) -> Vec<String> {
    let pools = lab.cloudflare().balancing.pools.clone();
    let origins = pools.iter().flat_map(|pool| items(&pool["origins"]));
    origins
        .map(|origin| text(&origin["address"]).replace(".cfargotunnel.com", ""))
        .collect()
}

#[test]
fn the_pool_has_only_the_owners_tunnels_and_outlasts_a_later_record() {
    let lab = running();
    lab.namespace("team");
    let _backends = ["app", "team/theirs"].map(|place| lab.backend(place));
    let own_tunnel = |name: &str| json!({"ingress.cloudflare.unmango.dev/name": name});
    lab.put(annotated(
        ingress("wild", "*.example.com", "app"),
        own_tunnel("wild"),
    ));
    lab.expect(HOST, "app");
    lab.put(annotated(
        ingress("app", HOST, "app"),
        json!({"cloudflare.unmango.dev/dns": "false"}),
    ));
    lab.cluster.apply(&balancer(""));
    lab.cluster.expect(KIND, "app", "Ready", "True/Ready");
    let default = [text(
        &lab.cluster
            .field("CloudflareTunnel", DEFAULT_TUNNEL, "/status/id"),
    )
    .to_owned()];
    settles(|| origins(&lab), default.clone());

    lab.annotate("Ingress", "app", "cloudflare.unmango.dev/dns", "true");
    settles(|| lab.cloudflare().record_names(), ["*.example.com", HOST]);
    sleep(Duration::from_secs(1));
    lab.cluster.apply(&object(
        "DnsRecord",
        "team/late",
        &format!("{{record: {{aRecord: {{name: {HOST}, content: 198.51.100.1}}}}}}"),
    ));
    lab.cluster
        .expect("DnsRecord", "team/late", "Ready", "False/HostnameConflict");
    lab.cluster.apply(&balancer("weight: 50"));
    lab.cluster.expect(KIND, "app", "Ready", "True/Ready");
    lab.cluster.delete("DnsRecord", "team/late");

    // edgepod's namespace may speak for any other, and still takes in no latecomer.
    lab.cluster.delete(KIND, "app");
    lab.cluster.expect_gone(KIND, "app");
    lab.put(annotated(
        ingress("team/late", HOST, "theirs"),
        own_tunnel("late"),
    ));
    lab.cluster.expect(
        "CloudflareTunnel",
        "team/late",
        "Available",
        "True/Available",
    );
    lab.cluster.apply(&object(
        KIND,
        "edgepod-system/app",
        &format!("{{hostname: {HOST}}}"),
    ));
    lab.cluster
        .expect(KIND, "edgepod-system/app", "Ready", "True/Ready");
    assert_eq!(origins(&lab), default);
}

#[test]
fn the_short_form_follows_dns_and_reaches_across_namespaces() {
    let lab = running_with_gateway();
    lab.namespace("infra");
    let _app = lab.backend("app");
    let held_back = json!({SHORT: "true", "cloudflare.unmango.dev/dns": "no"});
    lab.put(annotated(
        ingress("quiet", "quiet.example.com", "app"),
        held_back,
    ));
    lab.cluster
        .expect_event("Ingress", "quiet", "InvalidAnnotation");

    lab.class("each", "{template: {spec: {dns: {discoverZones: true}}}}");
    let listener =
        "{name: http, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}";
    lab.cluster.apply(&gateway("infra/web", "each", listener));
    lab.annotate("Gateway", "infra/web", SHORT, "true");
    lab.cluster.apply(
        &route("app", HOST, &rule_to("app")).replace("namespace: default", "namespace: infra"),
    );
    let names = || {
        Vec::from_iter(
            lab.cloudflare()
                .balancing
                .balancers
                .iter()
                .map(|balancer| balancer["name"].clone()),
        )
    };
    settles(names, [HOST]);
    lab.annotate("HTTPRoute", "app", "cloudflare.unmango.dev/dns", "no");
    lab.annotate("HTTPRoute", "app", SHORT, "0");
    settles(|| lab.cluster.list(KIND)[0]["spec"]["weight"].clone(), 0);

    let rules = |host: &str| {
        format!(
            "{{dns: {{discoverZones: true}}, config: {{ingress: [{{hostname: '{host}', service: hello_world}}]}}}}"
        )
    };
    lab.tunnel("hand", &rules("hand.example.com"));
    lab.annotate("CloudflareTunnel", "hand", SHORT, "true");
    let live = || {
        lab.cluster
            .list(KIND)
            .iter()
            .filter(|balancer| balancer["metadata"]["deletionTimestamp"].is_null())
            .count()
    };
    settles(live, 2);
    lab.tunnel("hand", &rules("hand..example.com"));
    lab.cluster
        .expect("CloudflareTunnel", "hand", "Ready", "False/InvalidRule");
    lab.publish("later", "later.example.com", "app");
    assert_eq!(live(), 2);
}

#[test]
fn a_pool_is_probed_from_one_region_unless_the_plan_allows_more() {
    let lab = running_with_quick_resync();
    let _app = lab.backend("app");
    lab.publish("app", HOST, "app");
    let regions = || lab.cloudflare().balancing.pools[0]["check_regions"].clone();
    lab.cluster.apply(&balancer(""));
    lab.cluster.expect(KIND, "app", "Ready", "True/Ready");
    assert_eq!(regions(), json!(["WEU"]));

    for (monitor, refusal) in [
        ("intervalSeconds: 15", "[60, 3600]"),
        ("regions: [ENAM, OC]", "one region"),
    ] {
        lab.cluster
            .apply(&balancer(&format!("monitor: {{{monitor}}}")));
        let message = || {
            lab.cluster
                .expect(KIND, "app", "Ready", "False/RefusedByCloudflare")
        };
        wait_until(refusal, || message().contains(refusal));
    }
    lab.cloudflare().balancing.is_enterprise = true;
    settles(regions, json!(["ENAM", "OC"]));
}
