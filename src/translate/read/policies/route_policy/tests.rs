//! Policies on one Ingress. `tests/golden/route-policy-*` have whole clusters.

use crate::model::policy::Demand;
use crate::model::route::{Action, HeaderEdit, Rule};
use crate::model::upstream::{Tls, Transport};
use crate::translate::{Settings, Snapshot, faults::Faults, inputs::Inputs, read};
use itertools::Itertools;
use kube::api::ObjectMeta;
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

struct Outcome {
    rules: Vec<Arc<Rule>>,
    /// The reason of each policy's Ready, oldest first.
    reasons: Vec<String>,
}

fn settings() -> Settings {
    Settings {
        namespace: "edgepod-system".into(),
        owner_id: "test".into(),
        origin_ports: 17610..=17999,
        origin_sockets: None,
        tunnel_per_ingress: false,
        shares_hosts: true,
        gateway_class: None,
        claim_classless: false,
        service_domain: None,
        balance_services: false,
        rescue: None,
        lan: None,
        mesh: None,
        logs_requests: false,
    }
}

/// Each of `policies` is the fields of one, and the first is the oldest.
fn outcome(annotations: &str, policies: &[&str]) -> Outcome {
    let backend = "{service: {name: app, port: {number: 80}}}";
    let rule = format!(
        "{{host: a.test, http: {{paths: [{{path: /, pathType: Prefix, backend: {backend}}}]}}}}"
    );
    let mut manifests = vec![
        "{kind: IngressClass, metadata: {name: ours}, \
          spec: {controller: cloudflare.unmango.dev/ingress-controller}}"
            .to_owned(),
        "{kind: Service, metadata: {namespace: apps, name: app}, spec: {ports: [{port: 80}]}}"
            .into(),
        format!(
            "{{kind: Ingress, metadata: {{namespace: apps, name: app, annotations: {{{annotations}}}}}, \
              spec: {{ingressClassName: ours, rules: [{rule}]}}}}"
        ),
    ];
    for (age, fields) in policies.iter().enumerate() {
        // The names sort the other way round.
        let name = 99 - age;
        manifests.push(format!(
            "{{kind: RoutePolicy, metadata: {{namespace: apps, name: p{name}, \
              creationTimestamp: '2026-01-01T00:00:{age:02}Z'}}, \
              spec: {{targetRefs: [{{kind: Ingress, name: app}}], {fields}}}}}"
        ));
    }
    let mut snapshot = Snapshot::default();
    for yaml in manifests {
        let manifest: Value = serde_saphyr::from_str(&yaml).unwrap();
        let collection = Snapshot::collection_of(&manifest).unwrap();
        let inserted =
            snapshot.insert_text(collection, &ObjectMeta::default(), &manifest.to_string());
        inserted.unwrap();
    }

    let inputs = Inputs {
        snapshot: &snapshot,
        settings: &settings(),
    };
    let directory = read::directory_of(inputs);
    let read = read::read(inputs, &directory, &mut Faults::default());
    let reasons = read.findings.route_policies.iter().map(|account| {
        let shortfalls = account.shortfalls(&snapshot);
        let first = shortfalls.first();
        first.map_or("Ready", |fault| fault.reason()).to_owned()
    });
    Outcome {
        rules: read.offers[0].rules().to_vec(),
        reasons: reasons.collect(),
    }
}

impl Outcome {
    fn is_closed(&self) -> bool {
        let unmet = Demand::unmet();
        self.rules
            .iter()
            .all(|rule| rule.demands().contains(&unmet))
    }

    fn transport(&self) -> &Transport {
        let Action::Forward(forward) = &self.rules[0].action else {
            panic!("it does not forward");
        };
        &forward.destinations[0].upstream.as_ref().unwrap().transport
    }
}

#[test]
fn the_objects_own_field_wins_and_then_the_older_policys() {
    let annotated = "nginx.ingress.kubernetes.io/proxy-body-size: 3k";
    let cases = [
        (
            "",
            ["maxBodySize: 1", "maxBodySize: 2"],
            1,
            "Ready Overridden",
        ),
        ("", ["maxBodySize: 1", "maxBodySize: 1"], 1, "Ready Ready"),
        (
            "",
            ["maxBodySize: x", "maxBodySize: 2"],
            2,
            "InvalidPolicy Ready",
        ),
        (
            annotated,
            ["maxBodySize: 1", "compression: true"],
            3072,
            "Overridden Ready",
        ),
    ];
    for (annotations, policies, bytes, reasons) in cases {
        let outcome = outcome(annotations, &policies);
        let policy = outcome.rules[0].policy.as_ref().unwrap();
        assert_eq!(policy.max_body, Some(bytes), "{policies:?}");
        assert_eq!(outcome.reasons.join(" "), reasons, "{policies:?}");
    }
}

#[test]
fn each_header_has_its_own_winner() {
    let older = "requestHeaders: {set: {X-A: old}}";
    let newer = "requestHeaders: {set: {x-a: new}, remove: [X-B]}";
    let expected = [
        HeaderEdit::Set("x-a".into(), "old".into()),
        HeaderEdit::Remove("x-b".into()),
    ];
    assert_eq!(
        outcome("", &[older, newer]).rules[0].edits.request,
        expected
    );
}

#[test]
fn a_mistake_closes_only_where_it_is_in_a_guard() {
    let closing = [
        "addresses: {}",
        "addresses: {deny: [10.0.0.0/8, nine]}",
        "addresses: {allow: [10.0.0.1]}, hostnames: ['https://a.test']",
        "forwardAuth: {url: auth}",
        "forwardAuth: {url: 'http://app.apps.svc', responseHeaders: ['a b']}",
        "forwardAuth: {url: 'http://app.apps.svc', signIn: login}",
        "jwt: {issuer: me, jwks: '{}'}",
        "jwt: {issuer: me, jwksUrl: 'http://app.apps.svc', claims: {groups: []}}",
        "backend: {protocol: H2C, tls: {}}",
        "basicAuth: [users]",
        "satisfy: Some",
        "rateLimit: {requests: 99999999999999999999}",
    ];
    for fields in closing {
        let outcome = outcome("", &[fields]);
        assert!(outcome.is_closed(), "{fields}");
        assert_eq!(outcome.reasons, ["GuardNotHonoured"], "{fields}");
    }

    let harmless = [
        "rateLimit: {requests: 0}",
        "rateLimit: {requests: 1, per: 1ms}",
        "timeouts: {idle: soon}",
        "retries: {count: 1, statuses: [200]}",
        "appRoot: /",
        "rewrite: {pattern: '(', replacement: /}",
        "rewrite: {pattern: a, replacement: /$1}",
        "requestHeaders: {set: {Host: a}}",
        r#"responseHeaders: {set: {a: "b\r\nc: d"}}"#,
        "cors: {allowOrigins: [example.com]}",
        "errorPages: [{statuses: [500-400], service: {name: app, port: 80}}]",
        "affinity: {cookie: {name: 'a=b'}}",
        "compression: true, paths: [admin]",
        "paths: [/]",
    ];
    for fields in harmless {
        let outcome = outcome("", &[fields]);
        assert_eq!(outcome.rules[0].policy, None, "{fields}");
        assert_eq!(outcome.reasons, ["InvalidPolicy"], "{fields}");
    }
}

#[test]
fn a_guard_is_closed_while_its_secret_is_being_read() {
    let outcome = outcome("", &["basicAuth: {secretRef: {name: users}}"]);
    assert!(outcome.is_closed());
    assert_eq!(outcome.reasons, ["Pending"]);
}

#[test]
fn a_backend_is_dialled_as_asked() {
    let transport = |http2, tls| Transport {
        http2,
        tls,
        ..Transport::default()
    };
    let verified = Tls {
        verify: true,
        server_name: Some("app.apps.svc".into()),
        ..Tls::default()
    };
    let impatient = Transport {
        connect_timeout: Some(Duration::from_secs(2)),
        ..Transport::default()
    };
    let cases = [
        ("backend: {protocol: H2C}", transport(true, None)),
        (
            "backend: {protocol: GRPCS}",
            transport(true, Some(Tls::default())),
        ),
        (
            "backend: {tls: {verify: true}}",
            transport(false, Some(verified)),
        ),
        ("timeouts: {connect: 2s}", impatient),
    ];
    for (fields, expected) in cases {
        assert_eq!(*outcome("", &[fields]).transport(), expected, "{fields}");
    }
}

#[test]
fn too_many_policies_close_their_target_if_one_guards() {
    let guards = (0..33).map(|number| format!("addresses: {{deny: [10.0.0.{number}]}}"));
    let guards = guards.collect_vec();
    let guards = guards.iter().map(String::as_str).collect_vec();
    assert!(!outcome("", &guards[..32]).is_closed());
    assert!(outcome("", &guards).is_closed());

    let shaping = outcome("", &["compression: true"; 33]);
    assert_eq!(shaping.rules[0].policy, None);
    assert_eq!(shaping.reasons[0], "OverLimit");
}
