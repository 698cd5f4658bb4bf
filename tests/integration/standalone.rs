//! `edgepod run --manifests`, with no API server and no API token.

use crate::sites::*;
use crate::support::*;
use edgepod_lab::cloudflare::access::TEAM_DOMAIN;
use std::fs;
use std::io::Write;
use std::net::SocketAddr;

const APP: &str = "app.example.com";
const ADMIN: &str = "admin.example.com";
const WEB: &str = "web.example.com";

/// A Service, and the EndpointSlice that leads it to `address`.
fn service(name: &str, address: SocketAddr) -> String {
    format!(
        "
apiVersion: v1
kind: Service
metadata: {{name: {name}}}
spec: {{ports: [{{port: 80}}]}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {{name: {name}, labels: {{kubernetes.io/service-name: {name}}}}}
addressType: IPv4
ports: [{{port: {}}}]
endpoints: [{{addresses: [{}]}}]
---
",
        address.port(),
        address.ip()
    )
}

fn ingress_text(name: &str, host: &str, service: &str) -> String {
    let mut object = ingress(name, host, service);
    object["metadata"]["namespace"] = Value::Null;
    format!("{object}\n---\n")
}

const GATEWAY: &str = "
kind: Gateway
metadata: {name: web}
spec: {gatewayClassName: cloudflare, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
kind: HTTPRoute
metadata: {name: web}
spec: {parentRefs: [{name: web}], hostnames: [web.example.com], rules: [{backendRefs: [{name: one, port: 80}]}]}
";

const DENIAL: &str = "
kind: RoutePolicy
metadata: {name: web}
spec: {targetRefs: [{kind: HTTPRoute, name: web}], addresses: {deny: [0.0.0.0/0]}}
";

#[test]
fn a_folder_is_served_and_followed_and_a_spoilt_file_changes_nothing() {
    let mut lab = lab();
    lab.cluster.stop_api_server();
    lab.open_team_domain();
    let tunnel = lab.make_tunnel("mine", "local");
    lab.make_cname("*.example.com", &tunnel);
    let laptop = lab.make_service_token();
    let audience = lab.make_application(ADMIN, &laptop);
    let [one, two] = ["one", "two"].map(|name| lab.echo(name));

    let folder = lab.path("manifests");
    fs::create_dir(&folder).unwrap();
    let services = service("one", one.server.address) + &service("two", two.server.address);
    write(&lab, "manifests/services.yaml", &services);
    write(&lab, "manifests/app.yaml", &ingress_text("app", APP, "one"));
    let login = format!(
        "kind: CloudflareAccessPolicy\nmetadata: {{name: admin}}\nspec:
  targetRefs: [{{kind: Ingress, name: admin}}]
  application: {{teamDomain: {TEAM_DOMAIN}, audience: '{audience}'}}"
    );
    write(
        &lab,
        "manifests/admin.yaml",
        &(ingress_text("admin", ADMIN, "one") + &login),
    );
    lab.env.remove("CLOUDFLARE_API_TOKEN");
    lab.set("TUNNEL_TOKEN", tunnel.token())
        .set("EDGEPOD_MANIFESTS", folder.display())
        .set("EDGEPOD_RESYNC_INTERVAL", "1s")
        .start_ready();
    lab.expect(APP, "one");
    lab.expect_log(&format!("{APP} CNAME {}.cfargotunnel.com", tunnel.id));
    assert_eq!(with_service_token(&lab, ADMIN, &laptop), "one");
    lab.cloudflare().access.rotate_key();
    settles(|| with_service_token(&lab, ADMIN, &laptop), "one");

    let admin = ingress_text("admin", ADMIN, "one") + &login;
    write(
        &lab,
        "manifests/admin.yaml",
        &format!("{admin}\n  allow: {{emails: [a@b.c]}}"),
    );
    lab.expect_log("cannot apply to an application");
    settles(|| with_service_token(&lab, ADMIN, &laptop), "503");
    write(&lab, "manifests/admin.yaml", &admin);

    let load = Load::start(&lab, APP);
    write(&lab, "manifests/app.yaml", &ingress_text("app", APP, "two"));
    lab.expect(APP, "two");
    write(&lab, "manifests/app.yaml", "kind: Ingress\nspec: [");
    assert_contains(
        &lab.expect_log("app.yaml: "),
        &["Its last good version is served"],
    );

    // The first half of this file is valid, and has the route without its guard.
    let mut slow_copy = fs::File::create(folder.join("web.yaml")).unwrap();
    slow_copy.write_all(GATEWAY.as_bytes()).unwrap();
    lab.expect_log("web.yaml: it is still being written");
    assert_eq!(lab.get(WEB).status, 404);
    write!(slow_copy, "---{DENIAL}").unwrap();
    drop(slow_copy);
    lab.expect(WEB, "403");
    write(&lab, "manifests/web.yaml", GATEWAY);
    lab.expect(WEB, "one");
    load.assert_lossless(&lab);

    lab.stop();
    lab.start_ready();
    assert_eq!(
        lab.get(APP).outcome(),
        "two",
        "the last good version outlives a restart"
    );
    fs::remove_file(folder.join("app.yaml")).unwrap();
    lab.expect(APP, "404");

    lab.stop();
    write(&lab, "manifests/denial.yaml", &DENIAL[..DENIAL.len() - 5]);
    lab.start_ready();
    assert_contains(&lab.expect_log("denial.yaml: "), &["It may hold a guard"]);
    assert_eq!(lab.get(WEB).status, 503);
    assert_eq!(with_service_token(&lab, ADMIN, &laptop), "one");
    assert_eq!(lab.cloudflare().log.len(), 0, "the API was called");
}
