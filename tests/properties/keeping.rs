//! What an owner keeps while it is not served, and who may take a hostname all the same.

use crate::cluster::Cluster;
use crate::guards::Guard;
use crate::interpreter::{Answer, Scheme};
use crate::laws::past_a_limit::padded;
use crate::laws::{has_conflict, record_targets, target_of};
use crate::objects::{ANY_HOST, Annotation, Class, Id, Kind, Protocol, Spec};
use crate::scene::*;
use crate::snapshot::LanPath;
use edgepod::translate::Rescue;
use edgepod_lab::text;
use serde_json::{Value, json};

fn put(cluster: &mut Cluster, manifest: &Value) {
    cluster.apply_manifest(manifest);
    cluster.settle();
}

/// An upgrade from release 01be870 starts with no ledger.
fn delete_ledger(cluster: &mut Cluster) {
    for secret in cluster.all("Secret") {
        if text(&secret["metadata"]["name"]).starts_with("edgepod-ledger-") {
            cluster.delete_manifest(&secret);
        }
    }
}

#[test]
fn a_route_keeps_its_listeners_hostname_while_the_class_is_missing() {
    let gateway = gateway("wiki", Class::DefaultTunnel, &[(Protocol::Http, ADMIN)]);
    let shop = route(Kind::HTTPRoute, &gateway, &[]).in_namespace("shop");
    let waiting = ingress("blog", ADMIN, "/");
    let mut cluster = settled(LanPath::Off, &[&gateway, &shop, &waiting]);

    let mut slipped = gateway.manifests().remove(0);
    slipped["spec"]["gatewayClassName"] = "misspelt".into();
    put(&mut cluster, &slipped);
    assert!(has_conflict(&cluster, waiting.id));
    assert_eq!(record_targets(&cluster, ADMIN).len(), 1);

    apply(&mut cluster, &[&gateway]);
    assert_eq!(visit(&cluster, ADMIN, "/"), open(&shop));
}

#[test]
fn a_narrower_listener_of_another_namespace_does_not_get_the_hostname() {
    let gateway = gateway("wiki", Class::DefaultTunnel, &[(Protocol::Http, WILDCARD)]);
    let shop = route(Kind::HTTPRoute, &gateway, &[ADMIN]).in_namespace("shop");
    let mut cluster = settled(LanPath::Off, &[&gateway, &shop]);
    let mut inviting = gateway.manifests().remove(0);
    inviting["spec"]["allowedListeners"] = json!({"namespaces": {"from": "All"}});
    put(&mut cluster, &inviting);

    let listener = json!({"name": "http", "port": 80, "protocol": "HTTP", "hostname": ADMIN});
    put(
        &mut cluster,
        &json!({
            "kind": "ListenerSet",
            "metadata": {"namespace": "blog", "name": "grab"},
            "spec": {"parentRef": {"namespace": "wiki", "name": gateway.id.name()}, "listeners": [listener]},
        }),
    );
    let blog = shop.clone().in_namespace("blog");
    let mut manifests = blog.manifests();
    manifests[1]["spec"]["parentRefs"] = json!([{"kind": "ListenerSet", "name": "grab"}]);
    for manifest in &manifests {
        put(&mut cluster, manifest);
    }

    assert_ne!(visit(&cluster, ADMIN, "/"), open(&blog));
    assert!(has_conflict(&cluster, blog.id));
}

#[test]
fn a_tenant_does_not_lead_the_record_of_a_rule_for_one_path_away() {
    let mut cluster = settled(LanPath::Off, &[]);
    let rule = json!({"hostname": ADMIN, "path": "^/api", "service": "http://nas.test"});
    put(
        &mut cluster,
        &json!({
            "kind": "CloudflareTunnel",
            "metadata": {"namespace": "edgepod-system", "name": "default"},
            "spec": {"dns": {"discoverZones": true}, "config": {"ingress": [rule]}},
        }),
    );
    let blog = ingress("blog", ADMIN, "/");
    apply(&mut cluster, &[&blog]);
    assert!(!has_conflict(&cluster, blog.id));

    let elsewhere = blog.clone().numbered(1).with(Annotation::OwnTunnel);
    apply(&mut cluster, &[&elsewhere]);
    cluster.delete(blog.id);
    cluster.settle();
    let default = target_of(&Id::DEFAULT_TUNNEL.to_string());
    assert_eq!(record_targets(&cluster, ADMIN), [default]);
}

#[test]
fn the_rescue_path_takes_its_hostname_from_a_tenant() {
    let blog = ingress("blog", ADMIN, "/").with(Annotation::NoDns);
    let mut cluster = settled(LanPath::Off, &[&blog]);
    let rescue = json!({"apiHostname": ADMIN, "sshPort": 22, "allow": {}});
    cluster.settings.rescue = Some(serde_json::from_value::<Rescue>(rescue).unwrap());
    cluster.settle();

    assert_eq!(
        record_targets(&cluster, ADMIN),
        [target_of("edgepod-system/rescue")]
    );
    assert!(has_conflict(&cluster, blog.id));
}

#[test]
fn without_a_ledger_the_group_on_the_record_goes_before_anothers_application() {
    let gateway = gateway("shop", Class::DefaultTunnel, &[(Protocol::Http, ANY_HOST)]);
    let shop = route(Kind::HTTPRoute, &gateway, &[ADMIN]);
    let blog = ingress("blog", ADMIN, "/");
    let mut cluster = settled(LanPath::Off, &[&gateway, &shop, &blog]);

    // Release 01be870 could make an application for an object that did not serve the hostname.
    let mut stray = policy(&blog).manifest();
    stray["status"] =
        json!({"applications": {ADMIN: "stray"}, "teamDomain": "team.test", "keys": "{}"});
    delete_ledger(&mut cluster);
    put(&mut cluster, &stray);

    assert_eq!(visit(&cluster, ADMIN, "/"), open(&shop));
    assert!(has_conflict(&cluster, blog.id));
}

#[test]
fn without_a_ledger_a_record_stays_with_the_sharer_that_asks_for_it() {
    for no_record in [Annotation::NoDns, Annotation::LanOnly] {
        let oldest = ingress("shop", ADMIN, "/internal").with(no_record);
        let blog = ingress("blog", ADMIN, "/");
        let elsewhere = ingress("shop", ADMIN, "/")
            .numbered(1)
            .with(Annotation::OwnTunnel);
        let unpublished = elsewhere.clone().with(Annotation::NoDns);
        let mut cluster = settled(LanPath::On, &[&oldest, &blog, &unpublished]);
        let default = || [target_of(&Id::DEFAULT_TUNNEL.to_string())];
        assert_eq!(record_targets(&cluster, ADMIN), default());

        // Release 01be870 left the record where it was when another tunnel asked for it.
        delete_ledger(&mut cluster);
        apply(&mut cluster, &[&elsewhere]);

        assert_eq!(record_targets(&cluster, ADMIN), default());
        assert_eq!(visit(&cluster, ADMIN, "/"), open(&blog));
        assert!(has_conflict(&cluster, elsewhere.id));
    }
}

#[test]
fn without_a_ledger_a_login_stays_even_if_the_record_must_move() {
    let oldest = ingress("shop", ADMIN, "/internal").with(Annotation::NoDns);
    let blog = ingress("blog", ADMIN, "/");
    let elsewhere = ingress("shop", ADMIN, "/")
        .numbered(1)
        .with(Annotation::OwnTunnel);
    let login = policy(&elsewhere);
    let unpublished = elsewhere.clone().with(Annotation::NoDns);
    let mut cluster = settled(LanPath::Off, &[&oldest, &blog, &unpublished, &login]);
    assert_eq!(visit(&cluster, ADMIN, "/"), behind(&blog, &login, ADMIN));

    delete_ledger(&mut cluster);
    apply(&mut cluster, &[&elsewhere]);

    assert_eq!(visit(&cluster, ADMIN, "/"), behind(&blog, &login, ADMIN));
}

#[test]
fn a_route_with_no_record_keeps_its_gateways_login_beside_an_older_gateway() {
    let listeners = [(Protocol::Http, ANY_HOST)];
    for class in [Class::DefaultTunnel, Class::OwnTunnel] {
        let older = gateway("wiki", class, &listeners);
        let guarded = gateway("blog", Class::DefaultTunnel, &listeners);
        let login = policy(&guarded);
        let mut shop = route(Kind::HTTPRoute, &guarded, &[ADMIN])
            .in_namespace("shop")
            .with(Annotation::NoDns);
        let mut cluster = settled(LanPath::Off, &[&older, &guarded, &login, &shop]);

        if let Spec::Route { parents, .. } = &mut shop.spec {
            parents.extend(whole(&older));
        }
        delete_ledger(&mut cluster);
        apply(&mut cluster, &[&shop]);

        assert_eq!(visit(&cluster, ADMIN, "/"), behind(&shop, &login, ADMIN));
    }
}

#[test]
fn with_no_record_the_lan_stays_with_the_older_ingress() {
    let older = ingress("shop", ADMIN, "/").with(Annotation::LanOnly);
    let newer = ingress("shop", ADMIN, "/")
        .numbered(1)
        .with(Annotation::OwnTunnel)
        .with(Annotation::NoDns);
    let cluster = settled(LanPath::On, &[&older, &newer]);

    assert_eq!(on_lan(&cluster, Scheme::Http, ADMIN), open(&older));
}

#[test]
fn a_login_in_force_stays_when_only_a_losing_route_brings_its_policy() {
    let listeners = [(Protocol::Http, ANY_HOST)];
    let serving = gateway("shop", Class::DefaultTunnel, &listeners);
    let other = gateway("shop", Class::DefaultTunnel, &listeners).numbered(1);
    let shop = route(Kind::HTTPRoute, &serving, &[ADMIN]);
    let stranger = route(Kind::HTTPRoute, &other, &[ADMIN]).in_namespace("blog");
    let login = policy(&serving);
    let mut cluster = settled(LanPath::Off, &[&serving, &other, &shop, &login, &stranger]);

    apply(&mut cluster, &[&policy(&other)]);
    assert!(has_conflict(&cluster, stranger.id));
    assert_eq!(visit(&cluster, ADMIN, "/"), behind(&shop, &login, ADMIN));
}

#[test]
fn a_record_stays_when_only_the_losing_route_of_a_stream_asks_for_it() {
    let gateway = gateway("shop", Class::DefaultTunnel, &[(Protocol::Tls, ANY_HOST)]);
    let winner = route(Kind::TLSRoute, &gateway, &[ADMIN]);
    let loser = winner.clone().numbered(1);
    let mut cluster = settled(LanPath::Off, &[&gateway, &winner, &loser]);

    apply(&mut cluster, &[&winner.with(Annotation::NoDns)]);
    assert_eq!(record_targets(&cluster, ADMIN).len(), 1);

    cluster.delete(loser.id);
    cluster.settle();
    assert_eq!(record_targets(&cluster, ADMIN).len(), 0);
}

#[test]
fn a_guarded_path_past_a_limit_does_not_fall_to_a_wider_rule() {
    let wider = ingress("shop", ADMIN, "/app");
    let guarded = ingress("shop", ADMIN, "/app/admin")
        .numbered(1)
        .with(Annotation::Guarded(Guard::Addresses));
    let mut cluster = settled(LanPath::Off, &[&wider, &guarded]);

    let mut grown = padded(&guarded);
    let mut other = grown["spec"]["rules"][0].clone();
    other["http"]["paths"][0]["path"] = "/other".into();
    grown["spec"]["rules"].as_array_mut().unwrap().push(other);
    put(&mut cluster, &grown);

    assert_eq!(
        visit(&cluster, ADMIN, "/app/admin").answer,
        Answer::Status(503)
    );
    assert_eq!(visit(&cluster, ADMIN, "/app"), open(&wider));
}

#[test]
fn a_guarded_path_that_has_lost_to_its_own_namespace_is_closed() {
    let wider = ingress("shop", ADMIN, "/");
    let gateway = gateway("shop", Class::DefaultTunnel, &[(Protocol::Http, ANY_HOST)]);
    let mut guarded =
        route(Kind::HTTPRoute, &gateway, &[ADMIN]).with(Annotation::Guarded(Guard::Password));
    if let Spec::Route { path, .. } = &mut guarded.spec {
        *path = "/admin";
    }
    let cluster = settled(LanPath::Off, &[&wider, &gateway, &guarded]);

    assert!(has_conflict(&cluster, guarded.id));
    assert_eq!(visit(&cluster, ADMIN, "/admin").answer, Answer::Status(503));
    assert_eq!(visit(&cluster, ADMIN, "/"), open(&wider));
}
