//! TLS in every usual shape: towards backends against cloudflared, and from LAN clients against nginx.

use super::{OURS, THEIRS, start_nginx};
use crate::lan::node;
use crate::support::*;
use edgepod_lab::pki::Identity;
use edgepod_lab::process::{Process, output};
use itertools::iproduct;
use std::process::Command;

/// The name of each key, and how `openssl req` makes it.
const KEYS: [(&str, &str); 6] = [
    ("rsa", "rsa:2048"),
    ("rsa3072", "rsa:3072"),
    ("p256", "ec -pkeyopt ec_paramgen_curve:P-256"),
    ("p384", "ec -pkeyopt ec_paramgen_curve:P-384"),
    ("p521", "ec -pkeyopt ec_paramgen_curve:P-521"),
    ("ed25519", "ed25519"),
];
/// An Ingress is told that its Secret cannot have one of the other keys.
const LAN_KEYS: [&str; 4] = ["rsa", "rsa3072", "p256", "p384"];
const CURVES: [&str; 4] = ["X25519", "P-256", "P-384", "P-521"];
const VERSIONS: [&str; 2] = ["1.2", "1.3"];
const CIPHERS: [&str; 5] = [
    "AES256+AESGCM",
    "CHACHA20",
    "AES128+SHA1",
    "AES256+SHA1",
    "AES128+SHA256",
];
const FIRST_PORT: u16 = 9000;

fn make_identity(lab: &Lab, name: &str, key: &str) -> Identity {
    let arguments = format!(
        "req -x509 -nodes -subj /CN={name}.example.com -keyout {name}.key -out {name}.crt -newkey {key}"
    );
    output(
        Command::new("openssl")
            .args(arguments.split(' '))
            .current_dir(lab.path("")),
    );
    let read =
        |extension| std::fs::read_to_string(lab.path(&format!("{name}.{extension}"))).unwrap();
    Identity {
        certificate: read("crt"),
        key: read("key"),
        clients: None,
    }
}

/// Each is the settings of one of nginx's servers.
fn backend_shapes() -> Vec<String> {
    let with_key =
        |name: &str| format!("ssl_certificate {name}.crt; ssl_certificate_key {name}.key;");
    let mut shapes = Vec::new();
    for ((key, _), curve, version) in iproduct!(KEYS, CURVES, VERSIONS) {
        shapes.push(format!(
            "{} ssl_ecdh_curve {curve}; ssl_protocols TLSv{version};",
            with_key(key)
        ));
    }
    for (key, cipher) in iproduct!(["rsa", "p256"], CIPHERS) {
        shapes.push(format!(
            "{} ssl_ciphers EECDH+{cipher}; ssl_protocols TLSv1.2;",
            with_key(key)
        ));
    }
    shapes.push(format!(
        "{} ssl_ciphers kRSA; ssl_protocols TLSv1.2;",
        with_key("rsa")
    ));
    shapes.push(format!(
        "{} ssl_ciphers ALL:@SECLEVEL=0; ssl_protocols TLSv1.1;",
        with_key("rsa")
    ));
    shapes
}

#[test]
fn a_backend_that_cloudflared_can_greet_is_served() {
    let lab = running();
    for (name, key) in KEYS {
        make_identity(&lab, name, key);
    }
    let shapes: Vec<(u16, String)> = (FIRST_PORT..).zip(backend_shapes()).collect();
    let mut servers = String::new();
    let (mut ports, mut paths, mut rules) = (Vec::new(), Vec::new(), Vec::new());
    for (port, shape) in &shapes {
        servers += &format!("server {{ listen {port} ssl; {shape} return 200 served; }}");
        ports.push(json!({"name": format!("p{port}"), "port": port, "appProtocol": "https"}));
        let backend = json!({"service": {"name": "devices", "port": {"number": port}}});
        paths.push(json!({"path": format!("/{port}"), "pathType": "Exact", "backend": backend}));
        let service = format!("https://{}", node(*port));
        rules.push(json!({"path": format!("^/{port}$"), "service": service, "originRequest": {"noTLSVerify": true}}));
    }
    rules.push(json!({"service": "http_status:404"}));
    let _nginx = start_nginx(&lab, &servers);
    let _cloudflared = Process::start(
        &mut lab.plain_tunnel(THEIRS, rules.into()),
        &lab.path("peer.log"),
    );
    let spec = json!({"type": "ExternalName", "externalName": node(0).ip(), "ports": ports});
    lab.put(json!({"kind": "Service", "metadata": metadata("devices"), "spec": spec}));
    lab.put(ingress_with("devices", OURS, &paths));
    for host in [OURS, THEIRS] {
        lab.expect(&format!("{host}/{FIRST_PORT}"), "200");
    }

    let mut served = 0;
    for (port, shape) in &shapes {
        let [ours, theirs] = [OURS, THEIRS].map(|host| lab.get(&format!("{host}/{port}")));
        assert_eq!(ours.status == 200, theirs.status == 200, "{shape}");
        if ours.status == 200 {
            served += 1;
        } else {
            assert_contains(&ours.body, &["The TLS handshake with the app failed."]);
        }
    }
    assert_eq!((served, shapes.len()), (56, 60));
}

#[test]
fn a_lan_client_that_nginx_can_greet_is_served() {
    let mut lab = lab();
    lab.set("EDGEPOD_LAN", true).start_ready();
    let app = lab.backend("app");
    let mut servers = String::from("ssl_protocols TLSv1.2 TLSv1.3;");
    for (name, key) in KEYS.into_iter().filter(|(name, _)| LAN_KEYS.contains(name)) {
        lab.put(make_identity(&lab, name, key).secret(&format!("default/{name}")));
        let mut secure = ingress(name, &format!("{name}.example.com"), "app");
        secure["spec"]["tls"] = json!([{"secretName": name}]);
        lab.put(secure);
        servers += &format!(
            "server {{ listen {FIRST_PORT} ssl http2; server_name {name}.example.com; \
             ssl_certificate {name}.crt; ssl_certificate_key {name}.key; \
             location / {{ proxy_pass http://{}; }} }}",
            app.server.address
        );
    }
    let _nginx = start_nginx(&lab, &servers);

    // It gives the status and the version of HTTP.
    let visit = |port: u16, key: &str, options: &str| {
        let arguments = format!(
            "--silent --insecure --noproxy * --connect-to ::{} --output /dev/null \
             --write-out %{{http_code}}/%{{http_version}} {options} https://{key}.example.com/",
            node(port)
        );
        let curl = Command::new("curl").args(arguments.split(' ')).output();
        String::from_utf8(curl.expect("install curl").stdout).unwrap()
    };
    for (port, key) in iproduct!([18443, FIRST_PORT], LAN_KEYS) {
        settles(|| visit(port, key, "--http2"), "200/2");
    }
    let mut served = 0;
    for (key, curve, version, http) in iproduct!(LAN_KEYS, CURVES, VERSIONS, ["1.0", "1.1", "2"]) {
        let options = format!("--curves {curve} --tlsv{version} --tls-max {version} --http{http}");
        let theirs = visit(FIRST_PORT, key, &options);
        if theirs.starts_with("200") {
            assert!(
                visit(18443, key, &options).starts_with("200"),
                "{key} {options}"
            );
            served += 1;
        }
    }
    assert!(served >= 78, "nginx served only {served}");
}
