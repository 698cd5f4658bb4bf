use crate::support::*;

const READ_TOKEN: &str = "a-token-that-may-only-read";

/// Runs with no kubeconfig, and no way to the cluster.
fn fleet(lab: &Lab, arguments: &[&str]) -> std::process::Output {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_edgepod"));
    command
        .env_clear()
        .envs(lab.stand_in.environment())
        .env("KUBECONFIG", "/nonexistent")
        .env("CLOUDFLARE_API_TOKEN", READ_TOKEN);
    command.arg("fleet").args(arguments).output().unwrap()
}

fn may_read(lab: &Lab, permissions: &[Permission]) {
    let mut cloudflare = lab.cloudflare();
    cloudflare.add_token(READ_TOKEN, permissions);
    cloudflare.tokens.get_mut(READ_TOKEN).unwrap().is_read_only = true;
}

#[test]
fn a_read_token_shows_each_site_and_since_when_it_is_down() {
    let mut lab = running();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    let own_tunnel = json!({"ingress.cloudflare.unmango.dev/name": "shop"});
    lab.put(annotated(
        ingress("shop", "shop.example.org", "app"),
        own_tunnel,
    ));
    lab.expect("shop.example.org", "app");
    stdout(&lab.cli(&["enroll", "site-17", "--hostname", "site-17.example.com"]));
    let tunnels = format!("/accounts/{ACCOUNT}/cfd_tunnel");
    lab.cloudflare()
        .as_person("POST", &tunnels, json!({"name": "not-ours"}))
        .unwrap();
    may_read(
        &lab,
        &[Permission::ZoneRead, Permission::Dns, Permission::Tunnel],
    );

    let listed =
        |lab: &Lab| serde_json::from_str::<Value>(&stdout(&fleet(lab, &["-o", "json"]))).unwrap();
    let line = |tunnel: &Value| {
        let fields = ["site", "name", "status", "hostnames"];
        fields
            .map(|field| tunnel[field].to_string())
            .join(" ")
            .replace('"', "")
    };
    let before = listed(&lab);
    let expected = [
        "lab edgepod-lab healthy [app.example.com]",
        "lab shop healthy [shop.example.org]",
        "site-17 edgepod-site-17 inactive [site-17.example.com]",
    ];
    assert_eq!(
        Vec::from_iter(items(&before["tunnels"]).iter().map(line)),
        expected
    );
    let [connector] = items(&before["tunnels"][0]["connectors"]) else {
        panic!("{before}");
    };
    assert_eq!(
        connector["version"],
        lab.cloudflare().connections[0].version
    );
    assert_ne!(connector["version"], "");

    let stopped = jiff::Timestamp::now();
    lab.stop();
    settles(|| listed(&lab)["tunnels"][0]["status"].take(), "down");
    let since: jiff::Timestamp = text(&listed(&lab)["tunnels"][0]["downSince"])
        .parse()
        .unwrap();
    assert!((stopped..jiff::Timestamp::now()).contains(&since));
    let table = stdout(&fleet(&lab, &["lab"]));
    assert!(
        table.contains("down for ") && !table.contains("site-17"),
        "{table}"
    );

    may_read(&lab, &[Permission::ZoneRead, Permission::Tunnel]);
    assert_contains(
        &stdout(&fleet(&lab, &[])),
        &["never connected", "Zone / DNS / Read"],
    );
    may_read(&lab, &[Permission::ZoneRead]);
    let refused = String::from_utf8(fleet(&lab, &[]).stderr).unwrap();
    assert_contains(&refused, &["Cloudflare Tunnel / Read"]);
}
