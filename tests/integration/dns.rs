use crate::support::*;

pub fn record(name: &str, zone: &str, record: &str) -> String {
    let zone = if zone.is_empty() {
        String::new()
    } else {
        format!("zoneId: '{zone}',")
    };
    object(
        "DnsRecord",
        name,
        &format!("{{{zone} record: {{{record}}}}}"),
    )
}

/// A DnsRecord as it is written, and the hostname and content that Cloudflare must then hold.
struct RecordCase {
    name: &'static str,
    written: String,
    hostname: &'static str,
    content: String,
}

fn a_record_of_each_type() -> [RecordCase; 6] {
    let long = "k".repeat(300);
    [
        RecordCase {
            name: "a",
            written: "aRecord: {name: relative, content: 192.0.2.1, proxied: true, ttl: 300, type: A, comment: mine, tags: ['team:a']}".into(),
            hostname: "relative.example.com",
            content: "192.0.2.1".into(),
        },
        RecordCase {
            name: "aaaa",
            written: "aaaaRecord: {name: App.Example.com., content: '2001:DB8:0::1', ttl: 300, settings: {ipv6Only: true}}".into(),
            hostname: "app.example.com",
            content: "2001:db8::1".into(),
        },
        RecordCase {
            name: "caa",
            written: "caaRecord: {name: '@', data: {flags: 0, tag: issue, value: 'ca.test; a=1'}}".into(),
            hostname: "example.com",
            content: "0 issue \"ca.test; a=1\"".into(),
        },
        RecordCase {
            name: "cname",
            written: "cnameRecord: {name: bücher.example.com, content: Target.Example.NET., settings: {flattenCname: true}}".into(),
            hostname: "xn--bcher-kva.example.com",
            content: "target.example.net".into(),
        },
        RecordCase {
            name: "txt",
            written: r#"txtRecord: {name: _a.example.com, content: 'say "hi"'}"#.into(),
            hostname: "_a.example.com",
            content: r#""say \"hi\"""#.into(),
        },
        RecordCase {
            name: "misspelt",
            written: format!("txtRecrod: {{name: _b.example.com, content: {long}}}"),
            hostname: "_b.example.com",
            content: format!("\"{}\" \"{}\"", &long[..255], &long[255..]),
        },
    ]
}

#[test]
fn every_type_is_written_once_whatever_cloudflare_normalises() {
    let mut lab = running_with_quick_resync();
    let zone = lab.zone_id("example.com");

    let cases = a_record_of_each_type();
    for case in &cases {
        lab.cluster.apply(&record(case.name, &zone, &case.written));
        lab.cluster
            .expect("DnsRecord", case.name, "Ready", "True/Ready");
        let found = lab.cloudflare().record(case.hostname);
        assert_eq!(found["content"], case.content);
        assert_eq!(
            lab.cluster.field("DnsRecord", case.name, "/status/id"),
            found["id"]
        );
    }
    let first = lab.cloudflare().record("relative.example.com");
    assert_eq!(first["ttl"], 1);
    assert_eq!(first["tags"], json!(["team:a"]));
    assert!(text(&first["comment"]).starts_with("edgepod:1:lab:"));
    assert!(text(&first["comment"]).ends_with(" mine"));

    lab.cluster.apply(&record(
        "again",
        "",
        "aaaaRecord: {name: app.example.com, content: '2001:db8::1'}",
    ));
    assert_contains(
        &lab.cluster
            .expect("DnsRecord", "again", "Ready", "False/HostnameConflict"),
        &["default/aaaa"],
    );
    let _app = lab.backend("app");
    lab.publish("app", "web.example.com", "app");
    lab.cluster.expect(
        "CloudflareTunnel",
        DEFAULT_TUNNEL,
        "DnsReady",
        "True/DnsReady",
    );
    lab.await_resyncs();
    let writes = lab.cloudflare().writes();
    let to_kubernetes = lab.metric("edgepod_kubernetes_writes_total");
    assert_eq!(
        writes
            .iter()
            .filter(|write| write.contains("dns_records"))
            .count(),
        cases.len() + 1
    );
    lab.await_resyncs();
    assert_eq!(lab.metric("edgepod_kubernetes_writes_total"), to_kubernetes);
    lab.stop();
    lab.start_ready();
    lab.await_resyncs();
    assert_eq!(
        lab.cloudflare().writes(),
        writes,
        "neither idling nor a restart writes"
    );
}

#[test]
fn an_update_is_one_call_and_drift_is_repaired() {
    let lab = running_with_quick_resync();
    lab.cluster.apply(&record(
        "web",
        "",
        "aRecord: {name: a.example.com, content: 192.0.2.1}",
    ));
    lab.cluster
        .expect("DnsRecord", "web", "Ready", "True/Ready");
    lab.cluster.apply(&record(
        "web",
        "",
        "cnameRecord: {name: b.example.com, tunnelRef: {name: later}}",
    ));
    assert_contains(
        &lab.cluster
            .expect("DnsRecord", "web", "Ready", "False/Pending"),
        &["default/later"],
    );
    assert_eq!(lab.cloudflare().record_names(), ["a.example.com"]);
    let tunnel = lab.tunnel("later", "{}");
    lab.cluster
        .expect("DnsRecord", "web", "Ready", "True/Ready");
    let updated = lab.cloudflare().record("b.example.com");
    assert_eq!(updated["content"], format!("{tunnel}.cfargotunnel.com"));
    assert_eq!(updated["proxied"], true);
    let mut batches = lab.cloudflare().log.clone();
    batches.retain(|call| call.path.ends_with("/batch"));
    let [_creation, change] = &batches[..] else {
        panic!("{batches:?}");
    };
    let count = |list| items(&change.body[list]).len();
    assert_eq!(["deletes", "puts", "posts"].map(count), [1, 0, 1]);

    lab.cloudflare().edit_record(
        "b.example.com",
        "PATCH",
        json!({"proxied": false, "ttl": 600}),
    );
    settles(
        || lab.cloudflare().record("b.example.com")["proxied"].clone(),
        true,
    );
    lab.cloudflare()
        .edit_record("b.example.com", "DELETE", Value::Null);
    settles(|| lab.cloudflare().record_names(), ["b.example.com"]);

    lab.cluster.apply(&record(
        "web",
        "",
        "aRecord: {name: b.example.com, content: not-an-address}",
    ));
    lab.cluster
        .expect("DnsRecord", "web", "Ready", "False/InvalidRecord");
    lab.cluster
        .expect_event("DnsRecord", "web", "InvalidRecord");
    assert_eq!(lab.cloudflare().record("b.example.com")["type"], "CNAME");
    lab.cluster.apply(&record(
        "web",
        "",
        "aRecord: {name: b.example.org, content: 192.0.2.1}",
    ));
    settles(|| lab.cloudflare().record_names(), ["b.example.org"]);
    lab.cluster.delete("DnsRecord", "web");
    lab.cluster.expect_gone("DnsRecord", "web");
    assert!(lab.cloudflare().record_names().is_empty());
}

#[test]
fn a_tunnel_owns_a_record_for_each_hostname() {
    let lab = running();
    let com = lab.zone_id("example.com");
    let org = lab.zone_id("example.org");
    let entry = |host: &str, dns: &str| {
        format!("{{hostname: {host}, service: 'http://app', dns: {{{dns}}}}}")
    };
    let apply = |dns: &str, entries: &[String]| {
        lab.tunnel(
            "web",
            &format!(
                "{{dns: {{{dns}}}, config: {{ingress: [{}]}}}}",
                entries.join(", ")
            ),
        )
    };
    let zone = format!("zoneId: '{com}', ttl: 120");
    let in_com = entry("a.example.com", "");
    let in_org = entry("b.example.org", &format!("zoneId: '{org}', proxied: false"));
    let id = apply(&zone, &[in_com.clone(), in_com.clone(), in_org.clone()]);
    let counts = || {
        ["dnsRecords", "dnsRecordsReady"].map(|field| {
            lab.cluster
                .field("CloudflareTunnel", "web", &format!("/status/{field}"))
        })
    };
    settles(counts, [2, 2]);
    lab.cluster
        .expect("CloudflareTunnel", "web", "DnsReady", "True/DnsReady");
    let overridden = lab.cloudflare().record("b.example.org");
    assert_eq!(
        [
            &overridden["content"],
            &overridden["proxied"],
            &overridden["ttl"]
        ],
        [
            &json!(format!("{id}.cfargotunnel.com")),
            &json!(false),
            &json!(120)
        ]
    );
    assert!(
        lab.cluster
            .list("DnsRecord")
            .iter()
            .all(|record| record["metadata"]["ownerReferences"][0]["name"] == "web")
    );

    lab.cluster.apply(&record(
        "hand-made",
        "",
        "aRecord: {name: e.example.com, content: 192.0.2.1}",
    ));
    for (skipped, reason) in [
        (
            vec![
                entry("c.example.com", "proxied: true"),
                entry("c.example.com", "proxied: false"),
            ],
            "DnsConflict",
        ),
        (vec![entry("d.example.org", "")], "OutsideZone"),
        (vec![entry("e.example.com", "")], "HostnameConflict"),
    ] {
        apply(
            &zone,
            &[vec![in_com.clone(), in_org.clone()], skipped].concat(),
        );
        assert_contains(
            &lab.cluster.expect(
                "CloudflareTunnel",
                "web",
                "Degraded",
                &format!("True/{reason}"),
            ),
            &["is skipped"],
        );
        lab.cluster.expect(
            "CloudflareTunnel",
            "web",
            "DnsReady",
            &format!("False/{reason}"),
        );
    }
    settles(
        || lab.cloudflare().record_names(),
        ["a.example.com", "b.example.org", "e.example.com"],
    );
    assert_eq!(lab.cloudflare().record("e.example.com")["type"], "A");

    apply(&zone, &[entry("renamed.example.com", ""), in_org.clone()]);
    settles(
        || lab.cloudflare().record_names(),
        ["b.example.org", "e.example.com", "renamed.example.com"],
    );
    apply("", &[entry("renamed.example.com", ""), in_org]);
    settles(
        || lab.cloudflare().record_names(),
        ["b.example.org", "e.example.com"],
    );
    settles(counts, [1, 1]);
}

#[test]
fn without_the_zones_name_the_check_is_skipped_and_refusals_show_on_the_record() {
    let mut lab = lab();
    lab.cloudflare()
        .add_token(TOKEN, &[Permission::AccountRead, Permission::Tunnel]);
    lab.set("EDGEPOD_RESYNC_INTERVAL", "1s").start_ready();
    let zone = lab.zone_id("example.com");
    lab.tunnel(
        "web",
        &format!(
            "{{dns: {{zoneId: '{zone}'}}, config: {{ingress: [{{hostname: a.example.com, service: 'http://app'}}]}}}}"
        ),
    );
    let name = eventually("the DnsRecord is made", || {
        lab.cluster.list("DnsRecord").pop()
    })["metadata"]["name"]
        .clone();
    assert_contains(
        &lab.cluster
            .expect("DnsRecord", text(&name), "Ready", "False/PermissionDenied"),
        &["Authentication error", "Zone / DNS / Edit"],
    );
    lab.cluster.expect(
        "CloudflareTunnel",
        "web",
        "DnsReady",
        "False/PermissionDenied",
    );
    lab.cluster
        .expect("CloudflareTunnel", "web", "Degraded", "False/AsExpected");

    lab.cloudflare().add_token(
        TOKEN,
        &[Permission::AccountRead, Permission::Tunnel, Permission::Dns],
    );
    lab.cluster.apply(&record(
        "refused",
        &zone,
        "aRecord: {name: short.example.com, content: 192.0.2.1, ttl: 30}",
    ));
    lab.cluster.apply(&record(
        "relative",
        &zone,
        "aRecord: {name: www, content: 192.0.2.1}",
    ));
    assert_contains(
        &lab.cluster
            .expect("DnsRecord", "refused", "Ready", "False/RefusedByCloudflare"),
        &["TTL must be"],
    );
    lab.cluster
        .expect("DnsRecord", "relative", "Ready", "True/Ready");
    settles(
        || lab.cloudflare().record_names(),
        ["a.example.com", "www.example.com"],
    );

    lab.cloudflare().zone("example.com").quota = 2;
    lab.cluster.apply(&record(
        "full",
        &zone,
        "aRecord: {name: full.example.com, content: 192.0.2.1}",
    ));
    lab.cluster
        .expect("DnsRecord", "full", "Ready", "False/ZoneFull");
    lab.cloudflare().zones.remove(0);
    lab.cluster.delete("DnsRecord", "relative");
    lab.cluster.expect_gone("DnsRecord", "relative");
}

#[test]
fn an_annotation_leaves_dns_to_someone_else() {
    let lab = running_with_gateway();
    let _app = lab.backend("app");
    lab.cluster
        .apply(&route("route", "route.example.com", &rule_to("app")));
    lab.publish("ingress", "ingress.example.com", "app");
    lab.publish("typo", "typo.example.com", "app");
    lab.expect("route.example.com", "app");
    lab.annotate("Ingress", "typo", "cloudflare.unmango.dev/dns", "flase");
    lab.cluster
        .expect_event("Ingress", "typo", "InvalidAnnotation");
    lab.annotate("Ingress", "ingress", "cloudflare.unmango.dev/dns", "false");
    lab.annotate("HTTPRoute", "route", "cloudflare.unmango.dev/dns", "false");
    settles(|| lab.cloudflare().record_names(), ["typo.example.com"]);

    let target = lab.cluster.field(
        "Ingress",
        "ingress",
        "/status/loadBalancer/ingress/0/hostname",
    );
    lab.cloudflare()
        .add_record("example.com", "CNAME", "ingress", text(&target));
    lab.cloudflare()
        .edit_record("ingress.example.com", "PATCH", json!({"proxied": true}));
    assert_eq!(lab.get("ingress.example.com").outcome(), "app");
}

#[test]
fn a_thousand_hostnames_take_few_calls() {
    let lab = running();
    let _app = lab.backend("app");
    let before = lab.cloudflare().log.len();
    for number in 0..1000 {
        lab.put(ingress(
            &format!("app-{number}"),
            &format!("app-{number}.example.com"),
            "app",
        ));
    }
    for step in 1..=5 {
        wait_until("more records are ready", || {
            lab.cluster
                .field(
                    "CloudflareTunnel",
                    DEFAULT_TUNNEL,
                    "/status/dnsRecordsReady",
                )
                .as_u64()
                >= Some(step * 200)
        });
    }
    lab.expect("app-999.example.com", "app");
    let cloudflare = lab.cloudflare();
    assert_eq!(cloudflare.records().count(), 1000);
    println!(
        "1,000 hostnames took {} calls",
        cloudflare.log.len() - before
    );
    assert!(
        cloudflare.log.len() - before <= 40,
        "{:#?}",
        cloudflare.log[before..]
            .iter()
            .map(|call| &call.path)
            .collect::<Vec<_>>()
    );
}

#[test]
fn a_generated_record_that_gave_way_to_a_hand_made_one_stays_deleted() {
    let lab = running();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    let generated = text(&lab.cluster.list("DnsRecord")[0]["metadata"]["name"]).to_owned();
    let spec = "{record: {aRecord: {name: app.example.com, content: 192.0.2.1}}}";
    lab.cluster.apply(&object("DnsRecord", "mine", spec));
    lab.cluster
        .expect_event("Ingress", "app", "HostnameConflict");
    lab.cluster
        .delete("DnsRecord", &format!("edgepod-system/{generated}"));
    lab.cluster
        .expect("DnsRecord", "mine", "Ready", "True/Ready");
    settles(|| lab.cluster.list("DnsRecord").len(), 1);
}

#[test]
fn a_hostname_that_comes_back_and_goes_again_while_cloudflare_is_slow_leaves_no_record() {
    let lab = running_with_quick_resync();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    settles(
        || {
            lab.cluster.field(
                "CloudflareTunnel",
                DEFAULT_TUNNEL,
                "/status/dnsRecordsReady",
            )
        },
        1,
    );
    let await_reading = || {
        let since = lab.cloudflare().log.len();
        let is_reading = || {
            lab.cloudflare().log[since..]
                .iter()
                .any(|call| call.path.contains("/dns_records?"))
        };
        wait_until("a pass has begun", is_reading);
    };
    lab.cloudflare().api_delay = Duration::from_secs(3);
    await_reading();
    lab.cluster.delete("Ingress", "app");
    settles(
        || lab.cluster.list("DnsRecord")[0]["metadata"]["deletionTimestamp"].is_string(),
        true,
    );
    lab.put(ingress("app", "app.example.com", "app"));
    // This pass will let the old DnsRecord go, and leave the record for the next.
    await_reading();
    lab.cluster.delete("Ingress", "app");
    lab.cloudflare().api_delay = Duration::ZERO;
    settles(
        || {
            (
                lab.cloudflare().record_names().len(),
                lab.cluster.list("DnsRecord").len(),
            )
        },
        (0, 0),
    );
}
