use crate::support::*;
use std::io::Write;
use std::process::{Command, Output, Stdio};

const APP: &str = "# An app.
apiVersion: v1
kind: Service
metadata: {name: app}
spec:
  ports: [{port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: app # the same name
spec:
  ingressClassName: cloudflare
  rules:
    - host: app.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}
";

fn check(arguments: &[&str], input: &[u8]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_edgepod"));
    command
        .env_clear()
        .arg("check")
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // The write may fail, because edgepod stops reading a file that is too large.
    child.stdin.take().unwrap().write_all(input).ok();
    child.wait_with_output().unwrap()
}

pub fn report(arguments: &[&str], input: &[u8]) -> Value {
    let output = check(&[arguments, &["-o", "json"]].concat(), input);
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

fn refusal(input: &str) -> String {
    let output = check(&["-f", "-"], input.as_bytes());
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn it_reads_yaml_as_people_save_it() {
    let plain = stdout(&check(&["-f", "-"], APP.as_bytes()));
    assert_contains(
        &plain,
        &[
            "Ingress default/app  Accepted",
            "app.example.com  CNAME",
            "http://127.0.0.1:17610",
        ],
    );
    let objects = edgepod_lab::cluster::documents(APP);
    let unrelated = "kind: Gateway\napiVersion: networking.istio.io/v1\nmetadata: {name: a}\nspec: {servers: 1}\n---\nreplicas: 3";
    let spellings: [Vec<u8>; 6] = [
        format!("\u{feff}{}", APP.replace('\n', "\r\n")).into(),
        format!("---\n# nothing\n---\n{APP}---\n---\n{unrelated}\n...\n").into(),
        format!("\u{feff}{APP}---\n\u{feff}{APP}").into(),
        json!({"kind": "List", "items": objects}).to_string().into(),
        format!("{:#}", json!(objects)).into(),
        format!("\u{feff}{APP}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
    ];
    for spelling in spellings {
        assert_eq!(
            stdout(&check(&["-f", "-"], &spelling)),
            plain,
            "{}",
            String::from_utf8_lossy(&spelling)
        );
    }
}

#[test]
fn it_takes_what_kubectl_takes() {
    let with_metadata = |lines: &str| {
        APP.replace(
            "  name: app # the same name",
            &format!("  name: app\n{lines}"),
        )
    };
    let objects = edgepod_lab::cluster::documents(APP);
    for input in [
        with_metadata("  labels:\n    tier:\n  annotations:\n    note:"),
        with_metadata("  labels:\n    tier: a\n    tier: b"),
        format!("{:#}\n{}", objects[0], objects[1]),
    ] {
        assert_eq!(
            report(&["-f", "-"], input.as_bytes()),
            report(&["-f", "-"], APP.as_bytes()),
            "{input}"
        );
    }
}

#[test]
fn it_says_when_it_has_found_nothing_to_check() {
    for input in [
        "",
        "# Nothing yet.\n---\n",
        "replicas: 2",
        "{kind: List, items: []}",
    ] {
        assert_contains(&refusal(input), &["nothing to check"]);
    }
    let items = edgepod_lab::cluster::documents(APP);
    let list = json!({"apiVersion": "v1", "kind": "Lsit", "items": items});
    assert_contains(
        &refusal(&list.to_string()),
        &["nothing in its items is checked", "Lsit"],
    );
}

#[test]
fn a_padded_kind_and_an_empty_name_are_refused() {
    let padded = APP.replace("kind: Ingress", "kind: ' Ingress '");
    assert_contains(&refusal(&padded), &["write Ingress"]);
    let nameless = APP.replace("name: app # the same name", "name: ''");
    assert_contains(&refusal(&nameless), &["metadata.name is missing"]);
}

#[test]
fn a_refusal_names_its_file_object_and_cause() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("deep")).unwrap();
    std::fs::write(folder.path().join("app.yaml"), APP).unwrap();
    std::fs::write(folder.path().join("notes.txt"), "{ not YAML").unwrap();
    let path = folder.path().to_str().unwrap();
    assert!(check(&["-f", path], b"").status.success());
    std::fs::write(
        folder.path().join("deep/broken.yml"),
        ingress("broken", "b.example.com", "gone").to_string(),
    )
    .unwrap();
    let output = check(&["-f", path], b"");
    assert_eq!(output.status.code(), Some(1));
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        &[
            "deep/broken.yml: Ingress default/broken: BackendNotFound",
            "default/gone",
        ],
    );
    let objects = &report(&["-f", path], b"")["objects"];
    assert_eq!(objects[0]["refusals"], json!([]));
    assert_eq!(
        objects[1]["refusals"][0]["reason"],
        json!("BackendNotFound")
    );

    assert_contains(
        &refusal(&APP.replace("kind: Ingress", "kind: ingress")),
        &["write Ingress"],
    );
    assert_contains(
        &refusal(&APP.replace("name: app #", "name: My App #")),
        &["metadata.name"],
    );
    assert_contains(
        &refusal(&route("a", "a.b", "{backendRef: [{name: app}]}")),
        &["HTTPRoute default/a", "spec.rules[0].backendRef"],
    );
    assert_contains(
        &refusal(&route(
            "a",
            "a.b",
            "{backendRefs: [{name: app, port: web}]}",
        )),
        &["spec.rules[0].backendRefs[0].port"],
    );
    assert_contains(&refusal("a: b\n c: d: e\n"), &["standard input", "line 2"]);
    assert!(
        !refusal("{kind: Secret, metadata: {name: a}, data: {key: 'hunter2!'}}")
            .contains("hunter2")
    );
}

#[test]
fn a_file_past_a_limit_is_refused() {
    assert_contains(
        &refusal(&"# filler\n".repeat(4 << 20)),
        &["larger than 32 MiB"],
    );
    assert_contains(
        &refusal(&format!("a: {}{}", "[".repeat(100), "]".repeat(100))).to_lowercase(),
        &["depth"],
    );
    let level = |level: usize| {
        format!(
            "l{level}: &l{level} [{}]\n",
            vec![format!("*l{}", level - 1); 9].join(", ")
        )
    };
    let bomb: String = ["l0: &l0 [a]\n".into()]
        .into_iter()
        .chain((1..12).map(level))
        .collect();
    assert_contains(&refusal(&bomb).to_lowercase(), &["alias"]);
}

#[test]
fn envoy_takes_what_is_printed_for_backends_that_share_clusters() {
    let objects = (0..100).flat_map(|number| {
        let name = format!("b{number}");
let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(&name), "spec": {"ports": [{"port": 80}]}});
        let mut ingress = ingress(&name, &format!("{name}.example.com"), &name);
        ingress["apiVersion"] = "networking.k8s.io/v1".into();
        [service, ingress]
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        json!({"kind": "List", "items": objects.collect::<Vec<_>>()}).to_string(),
    )
    .unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_edgepod"));
    let printed = stdout(
        &command
            .args(["check", "--envoy", "-o", "json", "-f"])
            .arg(file.path())
            .output()
            .unwrap(),
    );
    let envoy = serde_json::from_str::<Value>(&printed).unwrap()["envoy"].take();
    edgepod_lab::envoy::validate(&envoy);
    assert_contains(
        &envoy.to_string(),
        &[r#""envoy.lb":{"backend":"default/b7:80"}"#],
    );
}

#[test]
fn envoy_knows_every_unicode_class_that_is_let_through() {
    use edgepod::model::pattern::{CATEGORIES, SCRIPTS};
    let routes = CATEGORIES
        .split(' ')
        .chain(SCRIPTS.split(' '))
        .enumerate()
        .map(|(number, name)| {
            let rule = format!(
                r"{{matches: [{{path: {{type: RegularExpression, value: '/\p{{{name}}}'}}}}]}}"
            );
            route(&format!("r{number}"), "app.example.com", &rule)
        });
    let objects: Vec<_> = routes
        .chain([gateway(
            "web",
            "cloudflare",
            "{name: http, port: 80, protocol: HTTP}",
        )])
        .collect();
    let envoy = report(&["--envoy", "-f", "-"], objects.join("\n---\n").as_bytes())["envoy"].take();
    assert_eq!(
        envoy.to_string().matches(r"/\\p{").count(),
        objects.len() - 1
    );
    edgepod_lab::envoy::validate(&envoy);
}

#[test]
fn a_namespace_has_only_so_many_streams_and_certificates() {
    let shell = |number| {
        let annotations =
            json!({"cloudflare.unmango.dev/hostname": format!("s{number}.example.com")});
        let service = json!({"kind": "Service", "metadata": metadata(&format!("s{number}")), "spec": {"ports": [{"port": 22}]}});
        annotated(service, annotations)
    };
    let shells = |count| json!(Vec::from_iter((0..count).map(shell))).to_string();
    assert!(check(&["-f", "-"], shells(64).as_bytes()).status.success());
    assert_contains(&refusal(&shells(65)), &["1 refused", "TooManyStreams"]);

    let policy = |number| {
        let validation = format!(
            "{{hostname: a.b, caCertificateRefs: [{{group: '', kind: Secret, name: ca{number}}}]}}"
        );
        let targets = format!("[{{group: '', kind: Service, name: s{number}}}]");
        [
            object(
                "BackendTLSPolicy",
                &format!("p{number}"),
                &format!("{{targetRefs: {targets}, validation: {validation}}}"),
            ),
            object("Service", &format!("s{number}"), "{ports: [{port: 80}]}"),
            route(
                &format!("r{number}"),
                "app.example.com",
                &rule_to(&format!("s{number}")),
            ),
        ]
    };
    let web = gateway(
        "web",
        "cloudflare",
        "{name: http, port: 80, protocol: HTTP}",
    );
    let over = |count| {
        let objects: Vec<_> = (0..count).flat_map(policy).chain([web.clone()]).collect();
        refusal(&objects.join("\n---\n")).contains("500 certificates")
    };
    assert_eq!([over(500), over(501)], [false, true]);
}
