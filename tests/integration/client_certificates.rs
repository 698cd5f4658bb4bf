//! Hostnames that ask for a client's certificate.

use crate::lan::{node, on_lan, with_lan};
use crate::support::*;
use edgepod_lab::http::exchange;
use edgepod_lab::pki::{Authority, Identity};

const VAULT: &str = "vault.example.com";
const OPEN: &str = "open.example.com";

fn with_tls(mut ingress: Value) -> Value {
    ingress["spec"]["tls"] = json!([{"secretName": "tls"}]);
    ingress
}

/// A client's certificate, with so many intermediates between it and the root.
fn issued_below(root: &Authority, intermediates: usize) -> Identity {
    if intermediates == 0 {
        return root.issue(&["tablet"]);
    }
    let intermediate = root.intermediate(&format!("level {intermediates}"));
    let mut identity = issued_below(&intermediate, intermediates - 1);
    identity.certificate += &intermediate.pem();
    identity
}

#[test]
fn a_hostname_with_client_certificates_is_reached_only_with_one() {
    let lab = with_lan();
    let _app = lab.backend("app");
    let home = Authority::new("home");
    let family = Authority::new("family");
    let phone = family.issue(&["phone"]);
    let strangers = Authority::new("stranger").issue(&["phone"]);
    lab.put(home.issue(&["*.example.com"]).secret("default/tls"));
    lab.put(json!({"kind": "Secret", "metadata": metadata("ca"), "stringData": {"ca.crt": family.pem()}}));
    lab.put(with_tls(ingress("open", OPEN, "app")));
    let vault = with_tls(ingress("vault", VAULT, "app"));
    lab.put(vault.clone());
    // Another Ingress of the hostname asks for nothing, and is behind the certificate too.
    lab.put(ingress_with(
        "extra",
        VAULT,
        &[path("Prefix", "/extra", "app")],
    ));

    let ask = |server_name: &str, client: Option<&Identity>, request: &str| {
        exchange(
            &mut home.connect_as(client, node(18443), server_name),
            request,
            VAULT,
        )
    };
    settles(|| ask(VAULT, None, "GET /").outcome(), "app");
    let mut earlier = home.connect(node(18443), VAULT);
    assert_eq!(exchange(&mut earlier, "GET /", VAULT).outcome(), "app");

    lab.put(annotated(
        vault.clone(),
        json!({
            "nginx.ingress.kubernetes.io/auth-tls-secret": "default/ca",
            "nginx.ingress.kubernetes.io/auth-tls-verify-depth": "1",
            "nginx.ingress.kubernetes.io/auth-tls-pass-certificate-to-upstream": "true",
        }),
    ));
    let verdict =
        || ask(VAULT, Some(&phone), "GET /").json()["headers"]["ssl-client-verify"].clone();
    settles(verdict, "SUCCESS");
    let seen = ask(VAULT, Some(&phone), "GET /").json();
    assert_eq!(text(&seen["headers"]["ssl-client-issuer-dn"]), "CN=family");
    assert_contains(
        text(&seen["headers"]["ssl-client-cert"]),
        &["BEGIN%20CERTIFICATE"],
    );
    assert_eq!(ask(VAULT, Some(&phone), "GET /extra").outcome(), "app");

    // Status 0 is a failed handshake.
    assert_eq!(
        ask(VAULT, Some(&issued_below(&family, 1)), "GET /").status,
        200
    );
    assert_eq!(
        ask(VAULT, Some(&issued_below(&family, 2)), "GET /").status,
        0
    );
    assert_eq!(ask(VAULT, None, "GET /").status, 0);
    assert_eq!(ask(VAULT, None, "GET /extra").status, 0);
    assert_eq!(ask(VAULT, Some(&strangers), "GET /").status, 0);
    assert_eq!(ask(OPEN, None, "GET /").status, 421);
    assert_eq!(exchange(&mut earlier, "GET /", VAULT).status, 421);
    assert_eq!(on_lan(&lab, VAULT, &[]).status, 403);
    lab.expect(VAULT, "403");
    lab.expect("vault.example.com/extra", "403");
    lab.expect(OPEN, "app");
    let event = lab
        .cluster
        .expect_event("Ingress", "vault", "ClientCertificateRequired");
    assert_contains(&event, &["closed on the tunnel", "lan: only"]);

    // The same by a RoutePolicy, which closes the hostname until its CA is there.
    let spec = "{targetRefs: [{kind: Ingress, name: vault}], clientCertificate: {caRef: {kind: ConfigMap, name: ca}}}";
    lab.cluster.apply(&object("RoutePolicy", "family", spec));
    lab.put(vault);
    settles(|| ask(VAULT, None, "GET /").outcome(), "503");
    lab.put(
        json!({"kind": "ConfigMap", "metadata": metadata("ca"), "data": {"ca.crt": family.pem()}}),
    );
    settles(verdict, "SUCCESS");
    assert_eq!(ask(VAULT, None, "GET /").status, 0);
}
