use crate::dns::record;
use crate::support::*;

const TAKEOVER: &str = "cloudflare.unmango.dev/takeover";

/// An Ingress with this many hostnames.
fn hosts(count: usize) -> Value {
    let rule = |number| json!({"host": format!("host-{number}.example.com"), "http": {"paths": [path("Prefix", "/", "app")]}});
    json!({"kind": "Ingress", "metadata": {"name": "many"}, "spec": {"ingressClassName": "cloudflare", "rules": (0..count).map(rule).collect::<Vec<_>>()}})
}

#[test]
fn a_foreign_record_blocks_its_hostname_until_it_is_taken_over() {
    let lab = running();
    let _app = lab.backend("app");
    let old = "11111111-1111-1111-1111-111111111111.cfargotunnel.com";
    let cases = [
        ("hand", ("A", "192.0.2.1"), None, "hand-made"),
        (
            "strrl",
            ("CNAME", old),
            Some(("_ctic_managed.strrl", r#"{"controller":"strrl.dev"}"#)),
            "STRRL",
        ),
        (
            "adyanth",
            ("CNAME", old),
            Some(("_managed.adyanth", r#"{"DnsId":"a","TunnelId":"b"}"#)),
            "adyanth",
        ),
        (
            "external",
            ("CNAME", old),
            Some((
                "cname-external",
                "heritage=external-dns,external-dns/owner=prod",
            )),
            "external-dns (owner prod)",
        ),
    ];
    for (name, (r#type, content), marker, whose) in cases {
        let host = format!("{name}.example.com");
        let theirs = lab
            .cloudflare()
            .add_record("example.com", r#type, name, content);
        if let Some((name, content)) = marker {
            lab.cloudflare()
                .add_record("example.com", "TXT", name, content);
        }
        lab.put(ingress(name, &host, "app"));
        assert_contains(
            &lab.cluster.expect_event("Ingress", name, "ForeignRecord"),
            &[whose, &format!("{TAKEOVER}=true")],
        );
        lab.cluster.expect(
            "CloudflareTunnel",
            DEFAULT_TUNNEL,
            "DnsReady",
            "False/ForeignRecord",
        );
        assert_eq!(lab.cloudflare().record(&host), theirs);
        lab.annotate("Ingress", name, TAKEOVER, "true");
        lab.expect(&host, "app");
        let is_same_record = lab.cloudflare().record(&host)["id"] == theirs["id"];
        assert_eq!(
            is_same_record,
            r#type == "CNAME",
            "a type cannot be changed"
        );
    }
    assert_eq!(
        lab.cloudflare().records().count(),
        4,
        "the other operators' marks are gone"
    );

    let mail = [("MX", "mail.example.net"), ("TXT", "v=spf1 -all")].map(|(r#type, content)| {
        lab.cloudflare()
            .add_record("example.org", r#type, "@", content)
    });
    lab.publish("apex", "example.org", "app");
    lab.cluster.delete("Ingress", "apex");
    settles(
        || lab.cloudflare().zone("example.org").records.clone(),
        mail,
    );
}

#[test]
fn a_repointed_record_is_no_longer_ours() {
    let lab = running_with_quick_resync();
    let _app = lab.backend("app");
    for name in ["left", "back"] {
        let host = format!("{name}.example.com");
        lab.put(annotated(
            ingress(name, &host, "app"),
            json!({TAKEOVER: "true"}),
        ));
        lab.expect(&host, "app");
        lab.cloudflare()
            .edit_record(&host, "PATCH", json!({"content": "elsewhere.example.net"}));
        assert_contains(
            &lab.cluster.expect_event("Ingress", name, "ForeignRecord"),
            &["pointed it elsewhere", "takeover=repointed"],
        );
    }
    let repointed = lab.cloudflare().record("left.example.com");
    lab.cluster.delete("Ingress", "left");
    settles(|| lab.cluster.list("DnsRecord").len(), 1);
    lab.annotate("Ingress", "back", TAKEOVER, "repointed");
    lab.expect("back.example.com", "app");
    assert_eq!(lab.cloudflare().record("left.example.com"), repointed);
}

#[test]
fn a_rebuilt_cluster_takes_its_own_back_and_another_install_touches_nothing() {
    let mut lab = running();
    let publish = |lab: &Lab| {
        let backend = lab.backend("app");
        lab.publish("app", "app.example.com", "app");
        backend
    };
    let _first = publish(&lab);
    lab.publish("gone", "gone.example.com", "app");
    let writes = lab.cloudflare().writes();
    let ours: Vec<_> = lab.cloudflare().records().cloned().collect();
    lab.rebuild_cluster();
    lab.start_ready();
    let _second = publish(&lab);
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
    assert_eq!(lab.cloudflare().writes(), writes);
    assert_contains(
        &stdout(&lab.cli(&["plan"])),
        &["kept record gone.example.com", "Nothing would change"],
    );

    lab.rebuild_cluster();
    lab.env.remove("EDGEPOD_CLUSTER_NAME");
    lab.start_ready();
    let _third = lab.backend("app");
    lab.put(annotated(
        ingress("app", "app.example.com", "app"),
        json!({TAKEOVER: "true"}),
    ));
    assert_contains(
        &lab.cluster.expect_event("Ingress", "app", "ForeignRecord"),
        &["edgepod install lab", "takeover=edgepod:lab"],
    );
    lab.publish("own", "own.example.com", "app");

    // Naming a cluster later keeps what it made under its derived id.
    lab.set("EDGEPOD_CLUSTER_NAME", "second").start_ready();
    settles(
        || {
            text(&lab.cloudflare().record("own.example.com")["comment"])
                .starts_with("edgepod:1:second:")
        },
        true,
    );
    stdout(&lab.cli(&["uninstall", "--yes"]));
    assert_eq!(
        lab.cloudflare().records().cloned().collect::<Vec<_>>(),
        ours
    );
    assert_eq!(
        lab.cloudflare()
            .live_tunnels()
            .map(|tunnel| tunnel.name.clone())
            .collect::<Vec<_>>(),
        ["edgepod-lab"]
    );
}

#[test]
fn nothing_is_deleted_on_a_failed_or_partial_read() {
    let lab = running();
    lab.cloudflare().page_limit = 2;
    lab.put(hosts(5));
    settles(
        || {
            lab.cluster.field(
                "CloudflareTunnel",
                DEFAULT_TUNNEL,
                "/status/dnsRecordsReady",
            )
        },
        5,
    );
    let writes = lab.cloudflare().writes();
    for (call, failure) in [
        ("dns_records?page=2", Failure::Status(500)),
        ("dns_records?page=1", Failure::Cut),
        ("dns_records?page=3", Failure::ShortPage),
    ] {
        let since = {
            let mut cloudflare = lab.cloudflare();
            cloudflare.failures.clear();
            cloudflare.fail(call, failure, usize::MAX);
            cloudflare.log.len()
        };
        lab.put(hosts(4));
        wait_until("the read has failed twice", || {
            lab.cloudflare().log[since..]
                .iter()
                .filter(|logged| logged.path.contains(call))
                .count()
                >= 2
        });
        lab.cluster
            .expect("EdgePod", INSTALL, "Ready", "False/CloudflareUnavailable");
        assert_eq!(lab.cloudflare().writes(), writes);
        assert_eq!(lab.cluster.list("DnsRecord").len(), 5);
    }
    lab.cloudflare().failures.clear();
    settles(|| lab.cloudflare().records().count(), 4);
}

#[test]
fn nothing_is_deleted_while_a_kind_is_unlisted_or_the_class_is_missing() {
    let mut lab = running_with_quick_resync();
    lab.put(hosts(2));
    settles(|| lab.cloudflare().records().count(), 2);
    lab.stop();
    let writes = lab.cloudflare().writes();
    let mut rules = lab.cluster.field("ClusterRole", "edgepod", "/rules");
    rules
        .as_array_mut()
        .unwrap()
        .retain(|rule| rule["resources"][0] != "ingresses");
    rules
        .as_array_mut()
        .unwrap()
        .push(json!({"apiGroups": ["networking.k8s.io"], "resources": ["ingressclasses"], "verbs": ["list", "watch"]}));
    lab.cluster
        .patch("ClusterRole", "edgepod", json!({"rules": rules}));
    std::fs::remove_dir_all(lab.path("state")).unwrap();
    lab.start();
    settles(|| lab.health("/readyz").body, "waiting to list Ingress\n");
    assert_eq!(lab.metric("edgepod_kubernetes_writes_total"), 0.0);

    lab.cluster.install_chart(edgepod_lab::NAMESPACE, &[]);
    lab.expect_ready();
    // `helm uninstall` removes the class while the pod still runs.
    lab.cluster.delete("IngressClass", "cloudflare");
    lab.expect("host-0.example.com", "404");
    lab.await_resyncs();
    assert!(
        lab.cluster
            .list("DnsRecord")
            .iter()
            .all(|record| record["metadata"]["deletionTimestamp"].is_null())
    );
    assert_eq!(lab.cloudflare().writes(), writes);
    assert_eq!(lab.cluster.list("DnsRecord").len(), 2);
}

#[test]
fn a_mass_deletion_waits_for_one_approval() {
    let lab = running();
    let _app = lab.backend("app");
    let count = || lab.cloudflare().records().count();
    let held = || {
        lab.cluster
            .expect("EdgePod", INSTALL, "DeletionsHeld", "True/DeletionsHeld")
    };
    lab.put(hosts(50));
    settles(count, 50);
    lab.put(hosts(36));
    settles(count, 36);

    lab.put(hosts(20));
    settles(|| held().starts_with("16 of 36"), true);
    lab.cluster
        .expect_event("EdgePod", "edgepod", "DeletionsHeld");
    // Undoing the slip needs no approval and no write.
    let writes = lab.cloudflare().writes();
    lab.put(hosts(36));
    settles(
        || {
            lab.cluster.field(
                "CloudflareTunnel",
                DEFAULT_TUNNEL,
                "/status/dnsRecordsReady",
            )
        },
        36,
    );
    lab.cluster
        .expect("EdgePod", INSTALL, "DeletionsHeld", "False/AsExpected");
    assert_eq!(lab.cloudflare().writes(), writes);

    lab.put(hosts(20));
    lab.cluster.apply(&record(
        "new",
        "",
        "aRecord: {name: new.example.com, content: 192.0.2.1}",
    ));
    settles(|| held().starts_with("16 of 37"), true);
    let plan: Value = serde_json::from_str(&stdout(&lab.cli(&["plan", "-o", "json"]))).unwrap();
    assert_eq!(items(&plan["changes"]).len(), 16);
    assert_eq!(text(&plan["held"]), held().as_str());
    assert_eq!(count(), 37);
    lab.annotate(
        "EdgePod",
        INSTALL,
        "cloudflare.unmango.dev/approve-deletions",
        held().rsplit('=').next().unwrap(),
    );
    settles(count, 21);

    lab.put(hosts(1));
    settles(|| held().starts_with("19 of 21"), true);
    assert_eq!(count(), 21, "an approval is for one set of deletions");
}

#[test]
fn of_two_namespaces_the_older_keeps_a_hostname() {
    let lab = running();
    lab.namespace("a-team");
    let _backends = ["app", "a-team/rival"].map(|place| lab.backend(place));
    lab.publish("app", "app.example.com", "app");
    let id = lab.cloudflare().record("app.example.com")["id"].clone();
    lab.put(annotated(
        ingress("a-team/rival", "app.example.com", "rival"),
        json!({"ingress.cloudflare.unmango.dev/name": "rival", TAKEOVER: "true"}),
    ));
    assert_contains(
        &lab.cluster
            .expect_event("Ingress", "rival", "HostnameConflict"),
        &["Ingress default/app"],
    );
    lab.cluster.expect(
        "CloudflareTunnel",
        "a-team/rival",
        "Available",
        "True/Available",
    );
    assert_eq!(lab.get("app.example.com").outcome(), "app");
    lab.cluster.delete("Ingress", "app");
    lab.expect("app.example.com", "rival");
    assert_eq!(lab.cloudflare().record("app.example.com")["id"], id);
}
