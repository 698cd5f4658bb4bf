//! The dashboard in Chromium. Its screenshots are left in `target/screenshots`.

use crate::guards::{htpasswd, users};
use crate::support::*;
use edgepod_lab::browser::Browser;
use edgepod_lab::echo::Echo;
use edgepod_lab::http::{fetch, full};
use edgepod_lab::process::Process;
use std::net::SocketAddr;

const ADDRESS: &str = "127.0.0.1:9000";
const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";
const RIGHT: &str = "\u{e014}";
const MARKUP: &str = "<img/src=x/onerror=alert(1)>";

/// Returns the process and the page's URL.
fn start_dashboard(lab: &Lab, timeout: &str) -> (Process, String) {
    let mut command = lab.command(&["dashboard", "--port", "9000", "--timeout", timeout]);
    command.env("KUBECONFIG", lab.cluster.kubeconfig());
    let dashboard = Process::start(&mut command, &lab.path("dashboard.log"));
    let line = eventually("it prints its address", || {
        Some(dashboard.log()).filter(|log| log.ends_with('\n'))
    });
    let url = line.split_whitespace().last().unwrap().into();
    (dashboard, url)
}

/// For each row, its hostname and what a screen reader says of each chip that is not plain.
fn rows(browser: &Browser) -> Vec<String> {
    let script = "return [...document.querySelectorAll('summary')].map(row => [
        row.querySelector('.name').textContent,
        ...[...row.querySelectorAll('.chip:not(.ok, .skipped)')].map(chip => chip.ariaLabel),
    ].join(' | '))";
    let rows = browser.run(script);
    items(&rows).iter().map(|row| text(row).into()).collect()
}

fn text_of(browser: &Browser, selector: &str) -> String {
    text(&browser.run(&format!(
        "return document.querySelector('{selector}').innerText"
    )))
    .into()
}

fn publish_a_homelab(lab: &Lab) -> [Echo; 4] {
    let names = ["blog", "grafana", "photos", "wiki"];
    let apps = names.map(|name| lab.backend(name));
    for name in names {
        lab.publish(name, &format!("{name}.example.com"), name);
    }
    let login = "{targetRefs: [{kind: Ingress, name: grafana}, {kind: Ingress, name: photos}], allow: {emailDomains: [example.com]}}";
    lab.cluster
        .apply(&object("CloudflareAccessPolicy", "family", login));
    lab.put(users("default/users", &htpasswd("-B", "ann", "right")));
    let password =
        "{targetRefs: [{kind: Ingress, name: wiki}], basicAuth: {secretRef: {name: users}}}";
    lab.cluster.apply(&object("RoutePolicy", "wiki", password));
    lab.expect("photos.example.com", "302");
    lab.expect("wiki.example.com", "401");
    apps
}

fn it_works_by_keyboard(browser: &Browser) {
    browser.press(&format!("{TAB}WIK"));
    settles(|| rows(browser), ["wiki.example.com"]);
    browser.press(&format!("{TAB}{TAB}{ENTER}"));
    wait_until("the row opens", || {
        text_of(browser, "details").contains("ann")
    });
    // The row keeps the focus, and stays open, while the page follows the cluster.
    sleep(Duration::from_secs(3));
    assert_contains(
        &text_of(browser, "details[open]:focus-within"),
        &["password", "default/wiki:80"],
    );

    browser.open(&browser.url());
    browser.press(&format!("{TAB}{TAB}{RIGHT}{RIGHT}"));
    settles(
        || rows(browser),
        ["blog.example.com | public, no guard: warning"],
    );
    browser.open(&browser.url());
}

fn it_fits_a_phone_in_light_and_dark(browser: &Browser) {
    let mut backgrounds = Vec::new();
    for (name, width, height, scheme) in [
        ("light", 1200, 920, "light"),
        ("dark", 1200, 920, "dark"),
        ("phone", 360, 1500, "dark"),
    ] {
        browser.emulate(width, height, scheme);
        browser.run("scrollTo(0, 0)");
        assert_eq!(
            browser.run("return document.documentElement.scrollWidth <= innerWidth && innerWidth"),
            width
        );
        backgrounds.push(browser.run("return getComputedStyle(document.body).backgroundColor"));
        browser.screenshot(name);
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
}

/// The requests and the server errors of the last minutes.
fn totals(browser: &Browser) -> Vec<u32> {
    let line = text_of(browser, "#totals").replace(',', "");
    line.split(' ')
        .filter_map(|word| word.parse().ok())
        .collect()
}

fn traffic_and_errors_are_counted(lab: &Lab, browser: &Browser) {
    let before = totals(browser);
    for _ in 0..50 {
        assert_eq!(lab.get("blog.example.com/?status=500").status, 500);
    }
    settles(|| totals(browser)[1], before[1] + 50);
    assert!(totals(browser)[0] >= before[0] + 50);
}

fn text_stays_text(lab: &Lab, browser: &Browser) {
    let allowed = "nginx.ingress.kubernetes.io/whitelist-source-range";
    lab.annotate("Ingress", "blog", allowed, MARKUP);
    wait_until("the fault is shown", || {
        text_of(browser, "#findings").contains(MARKUP)
    });
    assert!(!browser.has("img"));
    let foreign = "return performance.getEntriesByType('resource').filter(entry => !entry.name.startsWith(location.href)).length";
    assert_eq!(browser.run(foreign), 0);
}

fn others_cannot_read_it(lab: &Lab, browser: &Browser, url: &str) {
    let path = url.strip_prefix(&format!("http://{ADDRESS}")).unwrap();
    let status = |method, host, path: &str| {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("host", host);
        let request = request.body(full("")).unwrap();
        lab.runtime
            .block_on(fetch(ADDRESS.parse().unwrap(), request))
            .status
    };
    assert_eq!(status("GET", "localhost:1", &format!("{path}board")), 200);
    assert_eq!(
        status("GET", "other.example.net:9000", &format!("{path}board")),
        403
    );
    assert_eq!(status("GET", ADDRESS, "/board"), 403);
    assert_eq!(
        status("GET", ADDRESS, "/00000000000000000000000000000000/board"),
        403
    );
    assert_eq!(status("POST", ADDRESS, &format!("{path}board")), 405);
    let on_node = SocketAddr::from(([192, 0, 2, 10], 9000));
    assert!(std::net::TcpStream::connect(on_node).is_err());

    // Even a site that knew the key would not be given the answer.
    browser.open("http://other.example.net/");
    assert_eq!(browser.json()["name"], "other");
    let read = format!("return fetch('{url}board').then(reply => reply.text(), () => 'refused')");
    assert_eq!(browser.run(&read), "refused");
}

#[test]
fn the_page_turns_red_where_a_hostname_breaks() {
    let lab = running();
    let [_blog, _grafana, photos, _wiki] = publish_a_homelab(&lab);
    let (dashboard, url) = start_dashboard(&lab, "15s");
    let other_site = lab.echo("other");
    let browser = Browser::start(&lab, &[("other.example.net:80", other_site.server.address)]);
    browser.open(&url);
    let sound = [
        "blog.example.com | public, no guard: warning",
        "grafana.example.com",
        "photos.example.com",
        "wiki.example.com",
    ];
    settles(|| rows(&browser), sound);
    assert_eq!(text_of(&browser, "#handoff"), "Hand-off: Edge");
    it_works_by_keyboard(&browser);

    let load = Load::start(&lab, "blog.example.com");
    drop(photos);
    settles(
        || rows(&browser).first().cloned(),
        Some("photos.example.com | backend: failed".to_owned()),
    );
    wait_until("the load is drawn", || totals(&browser)[0] > 100);
    load.assert_lossless(&lab);
    assert_contains(&text_of(&browser, "#findings"), &["refuses connections"]);
    browser.click("summary");
    wait_until("the row opens", || {
        text_of(&browser, "details").contains("*@example.com")
    });
    it_fits_a_phone_in_light_and_dark(&browser);

    traffic_and_errors_are_counted(&lab, &browser);
    text_stays_text(&lab, &browser);
    others_cannot_read_it(&lab, &browser, &url);

    browser.open(&url);
    wait_until("the page is back", || rows(&browser).len() == 4);
    drop(dashboard);
    wait_until("it says that it is old", || {
        text_of(&browser, "#verdict").contains("this page is old")
    });
}

#[test]
fn five_thousand_hostnames_are_counted_and_found() {
    let lab = running();
    let _app = lab.backend("app");
    for batch in 0..50 {
        let name = format!("batch-{batch}");
        let rule = |number| json!({"host": format!("h{}.example.com", batch * 100 + number), "http": {"paths": [path("Prefix", "/", "app")]}});
        let mut batch = annotated(
            ingress(&name, "", "app"),
            json!({"cloudflare.unmango.dev/dns": "false"}),
        );
        batch["spec"]["rules"] = (0..100).map(rule).collect();
        lab.put(batch);
    }
    settles(|| lab.metric("edgepod_routes "), 5000.0);
    // The build is not optimised, and shares two cores.
    let (_dashboard, url) = start_dashboard(&lab, "50s");
    let browser = Browser::start(&lab, &[]);
    browser.open(&url);
    settles(|| text_of(&browser, "#shown"), "100 of 5,000 hostnames");
    browser.click("#more");
    settles(|| rows(&browser).len(), 200);
    browser.type_into("#find", "h4999");
    settles(|| text_of(&browser, "#shown"), "1 of 1 hostname");
    assert!(rows(&browser)[0].starts_with("h4999.example.com"));
}
