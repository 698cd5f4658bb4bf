use crate::support::*;
use edgepod_lab::http::{dial, exchange, fetch, full};
use edgepod_lab::process::{Process, tool};
use std::process::Command;

pub const KIND: &str = "CloudflareAccessPolicy";
pub const HOST: &str = "app.example.com";
const TOKEN_HEADER: &str = "cf-access-jwt-assertion";

pub fn policy(place: &str, target: &str, more: &str) -> String {
    object(
        KIND,
        place,
        &format!("{{targetRefs: [{target}], allow: {{emails: [Me@example.com]}}, {more}}}"),
    )
}

/// The outcome of a request from someone who has logged in with this address.
pub fn as_person(lab: &Lab, host: &str, email: &str) -> String {
    let cookie = lab.cloudflare().access.log_in(email);
    lab.get_with(host, "/", &[("cookie", &cookie)]).outcome()
}

/// The domains of the Access applications at Cloudflare, sorted.
pub fn domains(lab: &Lab) -> Vec<String> {
    let mut names: Vec<_> = lab
        .cloudflare()
        .access
        .applications
        .iter()
        .map(|application| text(&application["domain"]).to_owned())
        .collect();
    names.sort();
    names
}

#[test]
fn envoy_refuses_a_missing_expired_or_wrong_token_when_the_application_is_gone() {
    let mut lab = running();
    let app = lab.backend("app");
    let _other = lab.backend("other");
    lab.publish("other", "other.example.com", "other");
    let mut socket = dial(envoy_address());
    assert_eq!(
        exchange(&mut socket, "GET /", "other.example.com").outcome(),
        "other"
    );
    lab.put(ingress("app", HOST, "app"));
    lab.cluster
        .apply(&policy("app", "{kind: Ingress, name: app}", ""));
    lab.expect(HOST, "302");
    assert_eq!(
        app.requests(),
        0,
        "applied together, with the Ingress first"
    );
    settles(|| as_person(&lab, HOST, "me@example.com"), "app");
    assert_eq!(as_person(&lab, HOST, "you@example.com"), "403");
    assert_eq!(
        exchange(&mut socket, "GET /", HOST).status,
        401,
        "an old connection is guarded too"
    );

    let audience = text(&lab.cloudflare().access.applications.remove(0)["aud"]).to_owned();
    let with_token = |lab: &Lab, audience: &str, seconds| {
        let token = lab.cloudflare().access.sign(audience, seconds);
        lab.get_with(HOST, "/", &[(TOKEN_HEADER, &token)]).outcome()
    };
    assert_eq!(lab.get(HOST).status, 401);
    assert_eq!(
        [
            with_token(&lab, &audience, 60),
            with_token(&lab, &audience, -120),
            with_token(&lab, "another", 60)
        ],
        ["app", "401", "403"]
    );
    lab.cloudflare().access.rotate_key();
    assert_eq!(
        with_token(&lab, &audience, 60),
        "401",
        "the key is not the one that was published"
    );

    assert_contains(
        &stdout(&lab.cli(&["plan"])),
        &["create Access application app.example.com"],
    );
    lab.stop();
    lab.set("EDGEPOD_RESYNC_INTERVAL", "1s").start_ready();
    settles(|| as_person(&lab, HOST, "me@example.com"), "app");
    let writes = lab.cloudflare().writes().len();
    lab.await_resyncs();
    assert_eq!(lab.cloudflare().writes().len(), writes);

    lab.cluster.apply(&object(
        KIND,
        "app",
        "{targetRefs: [{kind: Ingress, name: app}], allow: {emailDomains: [example.org]}}",
    ));
    settles(
        || ["me@example.com", "we@example.org"].map(|email| as_person(&lab, HOST, email)),
        ["403", "app"],
    );
    lab.cluster.delete(KIND, "app");
    lab.expect(HOST, "app");
    assert_eq!(domains(&lab).len(), 0);
    assert_eq!(lab.cloudflare().access.policies.len(), 0);
}

/// Another namespace can neither put its own policy over the hostname, nor serve beside the guard.
fn another_namespace_cannot_get_round_the_guard(lab: &Lab) {
    sleep(Duration::from_secs(1));
    lab.put(ingress_with(
        "team/side",
        HOST,
        &[path("Prefix", "/side", "theirs")],
    ));
    lab.cluster
        .apply(&policy("team/side", "{kind: Ingress, name: side}", ""));
    lab.cluster
        .expect(KIND, "team/side", "Ready", "False/RefNotPermitted");
    let at_envoy = || {
        lab.runtime
            .block_on(fetch(
                envoy_address(),
                http::Request::get("/side")
                    .header("host", HOST)
                    .body(full(""))
                    .unwrap(),
            ))
            .status
    };
    lab.cluster
        .expect_event("Ingress", "side", "AccessNotReady");
    let cookie = lab.cloudflare().access.log_in("me@example.com");
    let logged_in = || {
        lab.get_with(HOST, "/side", &[("cookie", &cookie)])
            .outcome()
    };
    settles(logged_in, "503");
    assert_eq!(at_envoy(), 401, "the hostname's login comes first");
    lab.cluster.delete(KIND, "team/side");
    settles(logged_in, "theirs");
    assert_eq!(at_envoy(), 401);
    lab.annotate(
        "Ingress",
        "team/side",
        "cloudflare.unmango.dev/access",
        "required",
    );
    lab.cluster
        .expect_event("Ingress", "side", "AccessRequired");
    settles(logged_in, "503");
}

fn a_foreign_hostname_gets_no_application(lab: &Lab) {
    lab.cloudflare()
        .add_record("example.org", "A", "www.example.org", "198.51.100.1");
    lab.put(ingress("www", "www.example.org", "wild"));
    lab.cluster.apply(&policy(
        "www",
        "{kind: Ingress, name: www}, {kind: Ingress, name: typo}",
        "",
    ));
    lab.cluster
        .expect(KIND, "www", "Ready", "False/TargetNotFound");
    lab.cluster.expect_event("Ingress", "www", "ForeignRecord");
    lab.annotate("Ingress", "www", "cloudflare.unmango.dev/dns", "false");
    lab.cluster
        .expect(KIND, "www", "Ready", "False/ForeignRecord");
    assert_eq!(
        domains(lab),
        [HOST],
        "someone else's hostname gets no application"
    );
}

#[test]
fn a_hostname_is_closed_until_its_own_application_exists() {
    let lab = running_with_quick_resync();
    lab.namespace("team");
    let app = lab.backend("app");
    let _wild = lab.backend("wild");
    let _theirs = lab.backend("team/theirs");
    lab.publish("wild", "*.example.com", "wild");
    lab.put(annotated(
        ingress("app", HOST, "app"),
        json!({"cloudflare.unmango.dev/access": "required"}),
    ));
    lab.expect(HOST, "503");
    lab.cluster.expect_event("Ingress", "app", "AccessRequired");

    let nobody = json!({"kind": KIND, "metadata": metadata("app"), "spec": {"targetRefs": [{"kind": "Ingress", "name": "app"}], "allow": {}}});
    assert_contains(
        &lab.cluster.try_apply(&nobody).unwrap_err(),
        &["at least one"],
    );
    lab.cloudflare()
        .tokens
        .get_mut(TOKEN)
        .unwrap()
        .permissions
        .retain(|permission| *permission != Permission::Access);
    lab.cluster
        .apply(&policy("app", "{kind: Ingress, name: app}", ""));
    assert_contains(
        &lab.cluster
            .expect(KIND, "app", "Ready", "False/PermissionDenied"),
        &["Apps and Policies"],
    );
    let apps = format!("/accounts/{ACCOUNT}/access/apps");
    let hand_made = lab
        .cloudflare()
        .as_person(
            "POST",
            &apps,
            json!({"name": "mine", "type": "self_hosted", "domain": HOST}),
        )
        .unwrap();
    lab.cloudflare().add_token(TOKEN, &Permission::ALL);
    lab.cluster
        .expect(KIND, "app", "Ready", "False/ForeignApplication");
    assert_eq!(lab.cloudflare().access.applications.remove(0), hand_made);
    assert_eq!(app.requests(), 0);
    settles(|| as_person(&lab, HOST, "me@example.com"), "app");

    another_namespace_cannot_get_round_the_guard(&lab);

    a_foreign_hostname_gets_no_application(&lab);
    assert_contains(
        &stdout(&lab.cli(&["uninstall", "--yes"])),
        &["delete Access application", "delete Access policy"],
    );
    assert_eq!(domains(&lab).len(), 0);
    assert_eq!(lab.cloudflare().access.policies.len(), 0);
}

#[test]
fn a_policy_attaches_to_a_route_a_listener_or_a_service() {
    let lab = running_with_gateway();
    let _app = lab.backend("app");
    let listeners = "{name: open, port: 80, protocol: HTTP, hostname: '*.example.com'}, {name: staff, port: 80, protocol: HTTP, hostname: '*.example.org'}";
    lab.cluster
        .apply(&gateway("default/web", "cloudflare", listeners));
    for (name, host) in [
        ("open", "open.example.com"),
        ("one", "one.example.com"),
        ("staff", "staff.example.org"),
    ] {
        lab.cluster.apply(&route(name, host, &rule_to("app")));
    }
    lab.annotate(
        "Service",
        "app",
        "cloudflare.unmango.dev/hostname",
        "service.example.com",
    );
    lab.cluster.apply(&policy(
        "all",
        "{kind: HTTPRoute, name: one}, {kind: Gateway, name: web, sectionName: staff}, {kind: Service, name: app}",
        "",
    ));
    let guarded = [
        "one.example.com",
        "service.example.com",
        "staff.example.org",
    ];
    settles(|| domains(&lab), guarded);
    for host in guarded {
        settles(|| as_person(&lab, host, "me@example.com"), "app");
    }
    lab.expect("open.example.com", "app");

    // Served under the wider policy, the route would let in more people than its own allows.
    lab.cluster
        .apply(&policy("narrow", "{kind: HTTPRoute, name: staff}", ""));
    lab.cluster
        .expect(KIND, "narrow", "Ready", "False/HostnameConflict");
    settles(
        || as_person(&lab, "staff.example.org", "me@example.com"),
        "503",
    );
}

#[test]
fn no_inherited_lent_or_held_rule_serves_beside_the_guard() {
    let lab = running_with_gateway();
    let _app = lab.backend("app");
    let at_envoy = |host: &str, path: &str| {
        let request = http::Request::get(path)
            .header("host", host)
            .header("x-forwarded-proto", "http");
        lab.runtime
            .block_on(fetch(envoy_address(), request.body(full("")).unwrap()))
            .outcome()
    };
    lab.publish("wild", "*.example.com", "app");
    lab.put(ingress_with(
        "admin",
        HOST,
        &[path("Prefix", "/admin", "app")],
    ));
    lab.cluster
        .apply(&policy("admin", "{kind: Ingress, name: admin}", ""));
    settles(|| at_envoy(HOST, "/inherited"), "401");

    // The route needs a backend of its own, or the wildcard's answer would pass for its answer.
    let _held = lab.backend("held");
    lab.cluster
        .apply(&route("held", "held.example.com", &rule_to("held")));
    lab.expect("held.example.com", "held");
    let refused = format!(
        "{{matches: [{{path: {{type: RegularExpression, value: '/a{{1000}}{{1000}}'}}}}], {}}}",
        to("held")
    );
    lab.cluster
        .apply(&route("held", "held.example.com", &refused));
    lab.cluster
        .expect_event("HTTPRoute", "held", "RejectedByEnvoy");
    assert_eq!(at_envoy("held.example.com", "/"), "held");
    lab.annotate(
        "HTTPRoute",
        "held",
        "cloudflare.unmango.dev/access",
        "required",
    );
    settles(|| at_envoy("held.example.com", "/"), "503");

    lab.class(
        "secure",
        "{publishHttps: true, tunnelRef: {namespace: edgepod-system, name: default}}",
    );
    let listeners = "{name: http, port: 80, protocol: HTTP}, {name: https, port: 443, protocol: HTTPS, hostname: lent.example.org}";
    lab.cluster
        .apply(&gateway("default/secure", "secure", listeners));
    let parent = "parentRefs: [{name: secure, sectionName: http}], hostnames: ['*.example.org']";
    lab.cluster.apply(&object(
        "HTTPRoute",
        "lent",
        &format!("{{{parent}, rules: [{{{}}}]}}", to("app")),
    ));
    settles(|| at_envoy("lent.example.org", "/"), "app");
    lab.annotate(
        "HTTPRoute",
        "lent",
        "cloudflare.unmango.dev/access",
        "required",
    );
    settles(|| at_envoy("lent.example.org", "/"), "503");
}

fn the_rescue_tunnel_outlives_the_edgepod_object(lab: &Lab) {
    let uid = lab
        .cluster
        .field("CloudflareTunnel", "edgepod-system/rescue", "/metadata/uid");
    lab.cluster.delete("EdgePod", INSTALL);
    lab.cluster
        .expect("EdgePod", INSTALL, "Ready", "True/Ready");
    let after = lab
        .cluster
        .field("CloudflareTunnel", "edgepod-system/rescue", "/metadata");
    assert_eq!(after["uid"], uid);
    assert_eq!(after["deletionTimestamp"], Value::Null);
    assert_eq!(after["ownerReferences"], Value::Null);
}

/// Starts `cloudflared access` with these credentials. Returns that process, and a function that
/// says whether kubectl gets an answer through it.
fn kubectl_through_rescue(
    lab: &Lab,
    credentials: &[(&str, &str)],
) -> (Process, impl Fn() -> bool + use<>) {
    let (client, local) = lab.access_tcp_with("api.example.com", credentials);
    let printed = stdout(&lab.cli(&["kubeconfig", "--local-port", &local.port().to_string()]));
    assert_contains(
        &printed,
        &[
            "cloudflared access tcp --hostname api.example.com",
            "USER@ssh.example.com",
        ],
    );
    let file = lab.path(&format!("kubeconfig-{}", local.port()));
    std::fs::write(&file, printed).unwrap();
    drop(dial(local));
    (client, move || {
        Command::new(tool("kubectl"))
            .env("KUBECONFIG", &file)
            .args([
                "get",
                "--raw",
                "/api/v1/namespaces/default",
                "--request-timeout=2s",
            ])
            .output()
            .unwrap()
            .status
            .success()
    })
}

#[test]
fn the_rescue_path_admits_only_who_has_access() {
    let mut lab = lab();
    lab.open_team_domain();
    let sshd = edgepod_lab::echo::Echo::start(
        lab.runtime.handle(),
        "sshd",
        "127.0.0.1:22".parse().unwrap(),
        None,
    );
    let token = lab
        .cloudflare()
        .as_person(
            "POST",
            &format!("/accounts/{ACCOUNT}/access/service_tokens"),
            json!({"name": "laptop"}),
        )
        .unwrap();
    lab.set("EDGEPOD_RESCUE_API_HOSTNAME", "api.example.com")
        .set("EDGEPOD_RESCUE_SSH_HOSTNAME", "ssh.example.com")
        .start_ready();
    lab.cluster
        .expect_event("CloudflareTunnel", "rescue", "AccessRequired");
    lab.expect("ssh.example.com", "503");
    lab.stop();
    lab.set("EDGEPOD_RESCUE_SERVICE_TOKENS", text(&token["id"]))
        .start_ready();
    lab.cluster
        .expect(KIND, "edgepod-system/rescue", "Ready", "True/Ready");

    let credentials = [
        ("TUNNEL_SERVICE_TOKEN_ID", text(&token["client_id"])),
        ("TUNNEL_SERVICE_TOKEN_SECRET", text(&token["client_secret"])),
    ];

    let (_allowed_client, allowed) = kubectl_through_rescue(&lab, &credentials);
    let (_strangers_client, stranger) = kubectl_through_rescue(&lab, &[]);
    settles(&allowed, true);
    assert!(!stranger());
    let (_client, local) = lab.access_tcp_with("ssh.example.com", &credentials);
    settles(
        || exchange(&mut dial(local), "GET /", "a").outcome(),
        "sshd",
    );
    let in_pod = stdout(&lab.command(&["kubeconfig"]).output().unwrap());
    assert!(
        in_pod.contains("certificate-authority-data") && !in_pod.contains("token:"),
        "{in_pod}"
    );

    the_rescue_tunnel_outlives_the_edgepod_object(&lab);

    let before = sshd.requests();
    let (_client, local) = lab.access_tcp("ssh.example.com");
    lab.cloudflare().access.applications.clear();
    assert_eq!(
        exchange(&mut dial(local), "GET /", "a").status,
        0,
        "cloudflared verifies too"
    );
    assert_eq!(sshd.requests(), before, "cloudflared verifies too");

    lab.stop();
    lab.env
        .retain(|name, _| !name.starts_with("EDGEPOD_RESCUE"));
    lab.start_ready();
    settles(|| lab.cloudflare().live_tunnels().count(), 1);
    assert!(lab.cloudflare().record_names().is_empty());
    lab.cluster.expect_gone(KIND, "edgepod-system/rescue");
}
