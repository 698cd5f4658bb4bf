//! What a visitor is told when no backend answers.

use crate::lan::on_lan;
use crate::support::*;
use edgepod_lab::http::{Server, full};
use tokio::io::AsyncWriteExt;

const HOST: &str = "app.example.com";
const JSON: &[(&str, &str)] = &[("accept", "application/json")];

#[test]
fn a_failure_names_its_hop_and_nothing_of_the_cluster() {
    let mut lab = lab();
    lab.set("EDGEPOD_LAN", true).start_ready();
    let plain = lab.backend("inner-ok");
    let address = |last| ([192, 0, 2, last], 8080).into();
    lab.service("inner-refuses", address(50));
    let _rude = [
        (51, "inner-closes", ""),
        (52, "inner-babbles", "SSH-2.0\r\n"),
    ]
    .map(|(last, name, words)| {
        lab.service(name, address(last));
        Server::start(
            lab.runtime.handle(),
            address(last),
            move |mut stream| async move {
                stream.readable().await.ok();
                stream.write_all(words.as_bytes()).await.ok();
            },
        )
    });
    lab.cluster.apply(&object(
        "Service",
        "inner-tls",
        "{ports: [{name: http, port: 80, appProtocol: https}]}",
    ));
    lab.endpoints("inner-tls", &[(plain.server.address, "ready")]);
    lab.service("inner-down", address(53));
    lab.endpoints("inner-down", &[(address(53), "unready")]);
    let names = [
        "ok", "refuses", "closes", "babbles", "tls", "down", "missing",
    ];
    let paths = names.map(|name| path("Exact", &format!("/{name}"), &format!("inner-{name}")));
    let private = ingress_with("private", HOST, &[path("Exact", "/private", "inner-ok")]);
    lab.put(annotated(
        private,
        json!({"cloudflare.unmango.dev/lan": "only"}),
    ));
    lab.put(ingress_with("app", HOST, &paths));
    lab.expect("app.example.com/ok", "inner-ok");

    for (target, status, hop, error) in [
        ("/nothing", 404, "proxy", "no_route"),
        ("/private", 404, "proxy", "no_route"),
        ("/missing", 503, "app", "unavailable"),
        ("/down", 503, "app", "unavailable"),
        ("/refuses", 503, "app", "unreachable"),
        ("/tls", 503, "app", "unreachable"),
        ("/closes", 503, "app", "closed"),
        ("/babbles", 502, "app", "invalid_answer"),
    ] {
        let for_programs = lab.get_with(HOST, target, JSON);
        let said = for_programs.json();
        assert_eq!(for_programs.header("content-type"), "application/json");
        assert_eq!(
            (
                for_programs.status,
                text(&said["hop"]),
                text(&said["error"])
            ),
            (status, hop, error),
            "{target}"
        );
        assert_eq!(said["status"], status);
        assert!(text(&said["ray"]).ends_with("-LAB"), "{said}");

        let page = lab.get_with(
            HOST,
            target,
            &[("accept", "text/html"), ("cf-ray", "<script>")],
        );
        assert_eq!(page.header("content-type"), "text/html; charset=utf-8");
        assert_contains(
            &page.body,
            &[text(&said["message"]), &format!("{hop} ✗"), "-LAB</code>"],
        );
        for reply in [for_programs, page] {
            let all = format!("{:?} {}", reply.headers, reply.body);
            assert_eq!(all.contains("TLS handshake"), target == "/tls", "{all}");
            for secret in ["inner-", "default", "192.0.2.", "<script>", "envoy"] {
                assert!(!all.contains(secret), "{all}");
            }
        }
    }

    let policy = "{targetRefs: [{kind: Ingress, name: app}], timeouts: {request: 1s}}";
    lab.cluster.apply(&object("RoutePolicy", "hurry", policy));
    let slow = || lab.get_with(HOST, "/ok?delay_ms=1500", JSON).json();
    settles(|| slow()["error"].clone(), "timed_out");

    let own_error = lab.get_with(HOST, "/ok?status=503", JSON);
    assert_eq!(
        (own_error.status, own_error.outcome()),
        (503, "inner-ok".into())
    );
    assert_eq!(own_error.header("edgepod-error"), "");
    let head = lab.send(
        http::Request::head("/refuses")
            .header("host", HOST)
            .body(full(""))
            .unwrap(),
    );
    assert_eq!((head.status, head.body.len()), (503, 0));
    let at_home = on_lan(&lab, HOST, &[JSON[0], ("x-request-id", "<script>")]).json();
    assert_eq!(text(&at_home["request"]).len(), 36, "{at_home}");
}
