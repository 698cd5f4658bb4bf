//! The records that do not lead to an address: mail, services, keys and delegations.

use crate::dns::record;
use crate::support::*;

fn declare(lab: &Lab, object: &str, kind: &str, name: &str, content: &str) {
    let fields = format!("{kind}Record: {{name: '{name}', content: '{content}'}}");
    lab.cluster.apply(&record(object, "", &fields));
}

fn expect(lab: &Lab, object: &str, outcome: &str) -> String {
    lab.cluster.expect("DnsRecord", object, "Ready", outcome)
}

#[test]
fn each_type_is_written_once_owned_and_removed() {
    let lab = running_with_quick_resync();
    let cases = [
        ("mx", "5 Mail.Example.net.", "mail.example.net"),
        ("srv", "1 2 5060 sip.example.net", "2 5060 sip.example.net"),
        ("https", "1 . port=8 alpn=h2", r#"1 . alpn="h2" port="8""#),
        ("svcb", "0 svc.example.net", "0 svc.example.net"),
        ("ns", "NS1.example.net.", "ns1.example.net"),
        ("ptr", "host.example.net", "host.example.net"),
        ("tlsa", "3 1 1 ab cd", "3 1 1 ABCD"),
        ("sshfp", "4 2 abcd", "4 2 ABCD"),
        ("ds", "2371 13 2 abcd", "2371 13 2 ABCD"),
    ];
    for (kind, written, _) in cases {
        declare(&lab, kind, kind, &format!("{kind}.example.com"), written);
    }
    for (kind, _, stored) in cases {
        expect(&lab, kind, "True/Ready");
        let found = lab.cloudflare().record(&format!("{kind}.example.com"));
        assert_eq!(found["content"], stored);
    }
    assert_eq!(lab.cloudflare().record("mx.example.com")["priority"], 5);
    let writes = lab.cloudflare().writes();
    lab.await_resyncs();
    assert_eq!(lab.cloudflare().writes(), writes);

    lab.cloudflare()
        .edit_record("mx.example.com", "PATCH", json!({"priority": 7}));
    assert_contains(&expect(&lab, "mx", "False/ForeignRecord"), &["repointed"]);
    for (kind, _, _) in cases {
        lab.cluster.delete("DnsRecord", kind);
    }
    settles(|| lab.cloudflare().record_names(), ["mx.example.com"]);
}

#[test]
fn mail_is_not_split_with_a_strangers_server() {
    let lab = running();
    lab.cloudflare()
        .add_record("example.com", "MX", "@", "old.example.net");
    declare(&lab, "first", "mx", "example.com", "10 a.example.net");
    let message = expect(&lab, "first", "False/ForeignRecord");
    assert_contains(&message, &["MX 10 old.example.net"]);

    lab.annotate(
        "DnsRecord",
        "first",
        "cloudflare.unmango.dev/takeover",
        "true",
    );
    expect(&lab, "first", "True/Ready");
    declare(&lab, "second", "mx", "example.com", "20 b.example.net");
    expect(&lab, "second", "True/Ready");
    assert_eq!(lab.cloudflare().records().count(), 2);
}

#[test]
fn a_delegation_hides_no_record_in_silence() {
    let lab = running();
    let _app = lab.backend("app");
    lab.cloudflare()
        .add_record("example.com", "NS", "away", "ns.away.example.com");
    lab.put(ingress("app", "app.away.example.com", "app"));
    let message = lab.cluster.expect_event("Ingress", "app", "Delegated");
    assert_contains(&message, &["away.example.com is delegated to ns.away"]);

    let cases = [
        ("a", "ns.away.example.com", "192.0.2.1", "True/Ready"),
        (
            "a",
            "other.away.example.com",
            "192.0.2.1",
            "False/Delegated",
        ),
        ("txt", "away.example.com", "hello", "False/Delegated"),
        ("ds", "away.example.com", "1 13 2 ab", "True/Ready"),
        ("txt", "a.here.example.com", "hello", "True/Ready"),
        (
            "ns",
            "here.example.com",
            "ns.example.net",
            "False/WouldHide",
        ),
    ];
    for (number, (kind, name, content, outcome)) in cases.into_iter().enumerate() {
        let object = format!("case-{number}");
        declare(&lab, &object, kind, name, content);
        expect(&lab, &object, outcome);
    }
}

#[test]
fn the_addresses_of_two_name_servers_block_neither() {
    let lab = running();
    let servers = ["ns1", "ns2"].map(|name| (name, format!("{name}.sub.example.com")));
    for (_, server) in &servers {
        lab.cloudflare()
            .add_record("example.com", "A", server, "192.0.2.1");
    }
    for (name, server) in &servers {
        declare(&lab, name, "ns", "sub.example.com", server);
    }
    for (name, _) in servers {
        expect(&lab, name, "True/Ready");
    }
}
