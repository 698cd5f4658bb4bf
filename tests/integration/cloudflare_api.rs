use crate::support::*;

#[test]
fn a_missing_or_wrong_token_gives_one_message_and_a_new_file_cures_it() {
    let mut lab = lab();
    let file = lab.path("token");
    lab.set("EDGEPOD_API_TOKEN_FILE", file.display()).start();
    let times_logged = |part: &str| lab.process().log().matches(part).count();
    assert_contains(
        &lab.cluster
            .expect("EdgePod", INSTALL, "Ready", "False/NoApiToken"),
        &["apiTokenRef"],
    );
    lab.cluster
        .expect_event("CloudflareTunnel", "default", "NoApiToken");
    assert_contains(
        &String::from_utf8_lossy(&lab.cli(&["probe", "ready"]).stderr),
        &["there is no Cloudflare API token"],
    );

    std::fs::write(&file, "wrong").unwrap();
    lab.cluster.expect(
        "CloudflareTunnel",
        DEFAULT_TUNNEL,
        "Ready",
        "False/InvalidApiToken",
    );
    wait_until("it has tried three times", || {
        lab.cloudflare().log.len() >= 3
    });
    assert_eq!(times_logged("there is no Cloudflare API token"), 1);
    assert_eq!(times_logged("the API token is not valid"), 1);
    assert_eq!(lab.health("/healthz").status, 200);

    std::fs::write(&file, format!(" \"{TOKEN}\" \r\n")).unwrap();
    lab.expect_ready();
    lab.cloudflare().add_token("second", &Permission::ALL);
    lab.cloudflare().tokens.remove(TOKEN);
    std::fs::write(&file, "'second'\n").unwrap();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    lab.cluster
        .expect("EdgePod", INSTALL, "Ready", "True/Ready");
}

#[test]
fn rate_limits_bad_gateways_and_lost_answers_are_retried() {
    let mut lab = lab();
    {
        let mut cloudflare = lab.cloudflare();
        cloudflare.fail("GET /zones?", Failure::RateLimited(3), 1);
        cloudflare.fail("GET /zones?", Failure::Status(502), 4);
        cloudflare.fail("POST /accounts", Failure::CutAfterEffect, 1);
        cloudflare.fail("PUT /accounts", Failure::Status(502), 2);
        cloudflare.fail("/batch", Failure::CutAfterEffect, 1);
    }
    lab.start_ready();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    lab.cluster.expect(
        "CloudflareTunnel",
        DEFAULT_TUNNEL,
        "DnsReady",
        "True/DnsReady",
    );
    let cloudflare = lab.cloudflare();
    assert!(
        cloudflare
            .failures
            .iter()
            .all(|injected| injected.times == 0)
    );
    assert!(
        cloudflare.log[1].at - cloudflare.log[0].at >= Duration::from_secs(3),
        "Retry-After is obeyed"
    );
    assert_eq!(cloudflare.tunnels.len(), 1);
    assert_eq!(cloudflare.records().count(), 1);
}

#[test]
fn zones_and_the_account_are_found_from_the_token_alone() {
    let mut lab = lab();
    {
        let mut cloudflare = lab.cloudflare();
        for number in 3..60 {
            cloudflare.add_zone(&format!("zone-{number}.test"), ACCOUNT);
        }
        for name in [
            "sixtieth.test",
            "lab.example.com",
            "notexample.com",
            "new.example.com",
        ] {
            cloudflare.add_zone(name, ACCOUNT);
        }
        cloudflare.zone("new.example.com").status = "pending";
        cloudflare.add_token(
            TOKEN,
            &[Permission::ZoneRead, Permission::Dns, Permission::Tunnel],
        );
    }
    lab.start_ready();
    let _app = lab.backend("app");
    let cases = [
        ("a.sixtieth.test", "sixtieth.test"),
        ("a.lab.example.com", "lab.example.com"),
        ("a.notexample.com", "notexample.com"),
        ("a.new.example.com", "example.com"),
    ];
    for (host, zone) in cases {
        lab.publish(host, host, "app");
        assert_eq!(lab.cloudflare().zone(zone).records[0]["name"], host);
    }
    lab.cloudflare().add_zone("later.test", ACCOUNT);
    lab.publish("later", "a.later.test", "app");
}

#[test]
fn with_two_accounts_the_hostnames_zone_decides() {
    let mut lab = lab();
    let other = "f".repeat(32);
    {
        let mut cloudflare = lab.cloudflare();
        cloudflare.accounts.push(other.clone());
        cloudflare.add_zone("other.test", &other);
        cloudflare.add_token(TOKEN, &Permission::ALL);
    }
    lab.start();
    assert_contains(
        &lab.cluster.expect(
            "CloudflareTunnel",
            DEFAULT_TUNNEL,
            "Ready",
            "False/UnknownAccount",
        ),
        &[ACCOUNT, &other, "cloudflare.accountId"],
    );
    let _app = lab.backend("app");
    lab.publish("app", "app.other.test", "app");
    assert_eq!(lab.cloudflare().tunnels[0].account, other);
    lab.put(ingress("across", "app.example.com", "app"));
    assert_contains(
        &lab.cluster
            .expect_event("Ingress", "across", "WrongAccount"),
        &["accountId"],
    );
}

#[test]
fn an_ip_filter_and_a_missing_team_are_named() {
    let mut lab = running_with_quick_resync();
    let _app = lab.backend("app");
    lab.publish("app", crate::access::HOST, "app");
    lab.cloudflare().access.team_domain.clear();
    let policy = crate::access::policy("app", "{kind: Ingress, name: app}", "");
    lab.cluster.apply(&policy);
    lab.cluster
        .expect(crate::access::KIND, "app", "Ready", "False/NoZeroTrustTeam");

    lab.stop();
    lab.cloudflare().tokens.get_mut(TOKEN).unwrap().is_filtered = true;
    lab.start();
    let message = lab
        .cluster
        .expect("EdgePod", INSTALL, "Ready", "False/InvalidApiToken");
    assert_contains(&message, &["from location: 192.0.2.10", "IP filter"]);
}
