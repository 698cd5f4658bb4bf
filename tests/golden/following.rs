//! The incremental translation, on clusters that the random histories of `tests/properties` do not reach.

use crate::follower::Follower;
use crate::snapshot::{self, LanPath};
use crate::{INSTALL, TRANSLATED, TRANSLATED_WITH_LAN, cases_in, cluster_of, objects_of};
use edgepod::model::upstream::ServicePort;
use edgepod::translate::incremental::{Extent, Incremental};
use edgepod::translate::{Mesh, Settings, Snapshot, translate};
use edgepod_lab::{cluster::documents, text};
use serde_json::{Value, json};

const GATEWAY: &str = "
kind: Gateway
metadata: {namespace: apps, name: web}
spec:
  gatewayClassName: cloudflare
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - name: tls
      port: 443
      protocol: TLS
      tls: {mode: Passthrough}
      allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {team: ours}}}}
";

fn put(cluster: &mut Snapshot, object: &Value) {
    let key = snapshot::key_of(object);
    snapshot::set(cluster, text(&object["kind"]), &key, Some(object));
}

fn ingress(name: &str, host: &str, paths: usize) -> Value {
    let backend = json!({"service": {"name": "a", "port": {"number": 80}}});
    let path = |n| json!({"path": format!("/{n}"), "pathType": "Prefix", "backend": backend});
    let rule = json!({"host": host, "http": {"paths": Vec::from_iter((0..paths).map(path))}});
    json!({
        "kind": "Ingress",
        "metadata": {"namespace": "apps", "name": name},
        "spec": {"ingressClassName": "cloudflare", "rules": [rule]},
    })
}

fn route(kind: &str, namespace: &str, name: &str) -> Value {
    json!({
        "kind": kind,
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "parentRefs": [{"namespace": "apps", "name": "web"}],
            "hostnames": [format!("{name}.example.com")],
            "rules": [{"backendRefs": [{"name": "a", "port": 80}]}],
        },
    })
}

fn namespace(name: &str, team: &str) -> Value {
    json!({"kind": "Namespace", "metadata": {"name": name, "labels": {"team": team}}})
}

fn slice(address: &str) -> Value {
    let labels = json!({"kubernetes.io/service-name": "a"});
    json!({
        "kind": "EndpointSlice",
        "metadata": {"namespace": "apps", "name": "a", "labels": labels},
        "addressType": "IPv4",
        "ports": [{"port": 80}],
        "endpoints": [{"addresses": [address]}],
    })
}

/// It has 100 Ingresses, 100 HTTPRoutes and a wildcard.
fn large_cluster() -> Snapshot {
    let mut objects = documents(INSTALL);
    objects.extend(documents(GATEWAY));
    objects.extend([slice("10.0.0.1"), ingress("wild", "*.example.com", 1)]);
    for number in 0..100 {
        let name = format!("ingress-{number}");
        objects.push(ingress(&name, &format!("{name}.example.com"), 1));
        objects.push(route("HTTPRoute", "apps", &format!("route-{number}")));
    }
    cluster_of(&objects, LanPath::On)
}

/// Makes each change in turn, with parts of the usual size.
fn assert_extents(mut cluster: Snapshot, settings: &Settings, changes: &[(Value, Extent)]) {
    let mut incremental = Incremental::default();
    let (_, extent) = incremental.translate(&cluster, settings);
    assert_eq!(extent, Extent::AllParts);
    for (object, expected) in changes {
        put(&mut cluster, object);
        let (followed, extent) = incremental.translate(&cluster, settings);
        assert_eq!(extent, *expected, "{}", object["metadata"]);
        let difference = crate::follower::difference(followed, translate(&cluster, settings));
        assert_eq!(difference, None, "{}", object["metadata"]);
    }
}

/// Each object is taken out and put back, while all others stay.
#[test]
fn every_case_is_followed_as_it_is_translated_from_scratch() {
    let mut extents = Vec::new();
    for (folder, lan_path) in [
        (TRANSLATED, LanPath::Off),
        (TRANSLATED_WITH_LAN, LanPath::On),
    ] {
        let settings = snapshot::settings(lan_path);
        for case in cases_in(folder) {
            let objects = objects_of(&case);
            let mut cluster = cluster_of(&objects, lan_path);
            let mut follower = Follower::new();
            for object in &objects {
                let (kind, key) = (text(&object["kind"]), snapshot::key_of(object));
                for version in [None, Some(object)] {
                    snapshot::set(&mut cluster, kind, &key, version);
                    match follower.follow(&cluster, &settings) {
                        Ok(translated) => extents.extend(translated),
                        Err(how) => panic!("{}, at {kind} {key}: {how}", case.display()),
                    }
                }
            }
        }
    }
    let all = extents.len();
    extents.retain(|extent| *extent == Extent::SomeParts);
    let partial = extents.len();
    assert!(partial * 10 > all, "only {partial} of {all} were partial");
}

#[test]
fn a_change_costs_what_it_touches() {
    let policy = json!({
        "kind": "CloudflareAccessPolicy",
        "metadata": {"namespace": "apps", "name": "staff"},
        "spec": {"targetRefs": [{"kind": "Ingress", "name": "ingress-7"}]},
    });
    let changes = [
        (ingress("new", "new.example.com", 1), Extent::SomeParts),
        (route("HTTPRoute", "apps", "newer"), Extent::SomeParts),
        (
            ingress("rival", "route-9.example.com", 1),
            Extent::SomeParts,
        ),
        (policy, Extent::SomeParts),
        (namespace("fresh", "ours"), Extent::SomeParts),
        (slice("10.0.0.2"), Extent::Nothing),
        (ingress("wild", "*.example.com", 2), Extent::AllParts),
        // No part has too many copies of these rules, but the whole has.
        (ingress("wild", "*.example.com", 600), Extent::Whole),
    ];
    assert_extents(large_cluster(), &snapshot::settings(LanPath::On), &changes);
}

#[test]
fn a_stream_is_let_in_and_put_out_by_the_labels_of_its_namespace() {
    let changes = [
        (route("TLSRoute", "db", "db"), Extent::AllParts),
        (namespace("db", "ours"), Extent::AllParts),
        (namespace("db", "theirs"), Extent::AllParts),
    ];
    assert_extents(large_cluster(), &snapshot::settings(LanPath::On), &changes);
}

#[test]
fn sidecars_that_a_last_good_route_holds_keep_their_addresses() {
    let mesh = Mesh {
        address: "http://10.0.0.9:8500".into(),
        service: "edgepod".into(),
        secret: None,
        allowed: [("apps".into(), "a".into())].into(),
    };
    let settings = Settings {
        mesh: Some(mesh),
        ..snapshot::settings(LanPath::Off)
    };
    let annotations = json!({"cloudflare.unmango.dev/consul-service": "a"});
    let metadata = json!({"namespace": "apps", "name": "a", "annotations": annotations});
    let service =
        json!({"kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 80}]}});
    let mut objects = documents(INSTALL);
    objects.extend([service, slice("10.0.0.1")]);
    objects.extend(["x", "y", "z"].map(|name| ingress(name, &format!("{name}.example.com"), 1)));
    let mut cluster = cluster_of(&objects, LanPath::Off);
    let sidecars = ServicePort::try_from(String::from("apps/a:20000")).unwrap();
    cluster.verdicts.held.insert(sidecars.clone());

    let (followed, extent) = Incremental::with_parts_of(1).translate(&cluster, &settings);
    assert_eq!(extent, Extent::AllParts);
    assert_eq!(followed.model.endpoints[&sidecars].len(), 1);
}
