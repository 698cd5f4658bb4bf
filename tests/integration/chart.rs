use crate::support::*;
use clap::CommandFactory;
use edgepod_lab::cluster::{documents, render_chart};
use edgepod_lab::process::{output, tool};
use edgepod_lab::{NAMESPACE, repository};
use std::process::Command;

#[test]
fn every_flag_has_a_variable_and_the_chart_sets_it() {
    let values = [
        "clusterName=a",
        "services.domain=e",
        "lan.defaultCertificate=n",
        "consul.address=http://o,consul.secret=p,consul.allow.q={r}",
        "rescue.apiHostname=f,rescue.sshHostname=g,rescue.allow.emails={h@i},rescue.allow.emailDomains={j}",
        "rescue.sshNode=m,handoff.controllerReplicas=1,rescue.allow.groups={k},rescue.allow.serviceTokens={l}",
        "kubeApiServer=b:1",
        "cloudflare.apiUrl=http://c",
        "gatewayClass.parametersRef.name=d",
        &format!("cloudflare.accountId={ACCOUNT}"),
    ];
    let deployment = render_chart(NAMESPACE, &values)
        .into_iter()
        .find(|object| object["kind"] == "Deployment")
        .unwrap();
    let mut set: Vec<_> = items(&deployment["spec"]["template"]["spec"]["containers"][0]["env"])
        .iter()
        .map(|variable| text(&variable["name"]))
        .collect();
    // The image decides where its programs are.
    set.extend(["EDGEPOD_ENVOY_PATH", "EDGEPOD_CLOUDFLARED_PATH"]);
    // A folder takes the place of a cluster, and so of the chart.
    set.push("EDGEPOD_MANIFESTS");
    set.sort();
    let cli = edgepod::cli::Cli::command();
    let mut flags: Vec<_> = cli
        .find_subcommand("run")
        .unwrap()
        .get_arguments()
        .map(|flag| flag.get_env().unwrap().to_str().unwrap())
        .collect();
    flags.sort();
    assert_eq!(set, flags);

    let typo = Command::new(tool("helm"))
        .args(["template", "--set", "clustername=a"])
        .arg(repository().join("charts/edgepod"))
        .output()
        .unwrap();
    assert_contains(&String::from_utf8_lossy(&typo.stderr), &["clustername"]);
}

#[test]
fn the_image_and_the_operator_pin_the_same_cloudflared() {
    let containerfile = std::fs::read_to_string(repository().join("image/Containerfile")).unwrap();
    assert_contains(
        &containerfile,
        &[&format!(
            "cloudflare/cloudflared:{}",
            edgepod::translate::plan::cloudflared::workload::VERSION
        )],
    );
    let chart = std::fs::read_to_string(repository().join("charts/edgepod/Chart.yaml")).unwrap();
    assert_eq!(
        documents(&chart)[0]["appVersion"],
        env!("CARGO_PKG_VERSION")
    );
}

#[test]
fn secrets_are_out_of_reach_and_a_value_limits_the_namespaces() {
    let mut lab = lab();
    lab.namespace("allowed");
    lab.cluster.delete("ClusterRoleBinding", "edgepod-binder");
    lab.cluster
        .install_chart(NAMESPACE, &["rbac.namespaces={allowed}"]);
    lab.start_ready();
    let can = |question: &str| {
        let mut kubectl = Command::new(tool("kubectl"));
        kubectl.env("KUBECONFIG", lab.cluster.kubeconfig()).args([
            "auth",
            "can-i",
            "--as=system:serviceaccount:edgepod-system:edgepod",
        ]);
        kubectl.args(question.split(' ')).output().unwrap().stdout == b"yes\n"
    };
    assert!(can("list ingresses -A"));
    assert!(
        ![
            "list secrets -A",
            "get secrets -n allowed",
            "bind clusterroles/cluster-admin -n allowed",
            "create pods -n allowed"
        ]
        .into_iter()
        .any(can)
    );

    for namespace in ["allowed", "default"] {
        lab.cluster
            .apply(&object("Cloudflared", &format!("{namespace}/hello"), "{}"));
    }
    eventually("the allowed one runs", || {
        lab.cluster.get("DaemonSet", "allowed/hello")
    });
    assert_contains(
        &lab.cluster
            .expect("Cloudflared", "hello", "Ready", "False/Forbidden"),
        &["rbac.namespaces"],
    );
}

#[test]
fn the_single_file_install_and_every_example_work() {
    let mut lab = lab();
    let kubectl = |arguments: &[&str]| {
        output(
            Command::new(tool("kubectl"))
                .env("KUBECONFIG", lab.cluster.kubeconfig())
                .current_dir(repository())
                .args(arguments),
        )
    };
    kubectl(&[
        "apply",
        "--server-side",
        "--force-conflicts",
        "-k",
        "deploy",
    ]);
    kubectl(&["apply", "-f", "deploy/install.yaml"]);
    lab.cluster.install_gateway_api();
    lab.cluster
        .install_gateway_kinds("", &["backendtlspolicies"]);
    kubectl(&["apply", "-f", "deploy/examples"]);
    let mesh = edgepod_lab::pki::Authority::new("mesh");
    let _orders = lab.backend_with(
        "orders",
        Some(&mesh.issue(&["spiffe://cluster.local/ns/default/sa/orders"])),
    );
    lab.put(mesh.issue(&["gateway"]).secret("default/mesh-client"));
    lab.put(json!({"kind": "Secret", "metadata": metadata("mesh-ca"), "stringData": {"ca.crt": mesh.pem()}}));
    let web = lab.backend("web");
    lab.endpoints("blog", &[(web.server.address, "ready")]);
    lab.start_ready();
    for host in [
        "app.example.com",
        "shop.example.com",
        "own.example.com",
        "bound.example.com",
        "blog.example.com",
    ] {
        lab.expect(host, "web");
    }
    lab.expect("orders.example.com", "orders");
    lab.expect("photos.example.com", "web");
    lab.expect("admin.example.com", "302");
    lab.cluster
        .expect("CloudflareTunnel", "office", "Ready", "True/Ready");
    lab.cluster
        .expect("CloudflareTunnel", "office", "DnsReady", "True/DnsReady");
    lab.cluster
        .expect("CloudflareLoadBalancer", "app", "Ready", "True/Ready");
    lab.cluster
        .expect("DnsRecord", "spf", "Ready", "True/Ready");
    eventually("the connector is asked for", || {
        lab.cluster.get("Deployment", "office")
    });
}

#[test]
fn the_gateway_class_follows_its_setting() {
    let mut lab = lab();
    lab.cluster.install_gateway_api();
    let config = |lab: &Lab| {
        lab.cluster
            .field("GatewayClass", "cloudflare", "/spec/parametersRef/name")
    };
    let deployment = |values: &[&str]| {
        render_chart(NAMESPACE, values)
            .into_iter()
            .find(|object| object["kind"] == "Deployment")
    };
    for (values, expected) in [
        (
            &["gatewayClass.parametersRef.name=first"][..],
            json!("first"),
        ),
        (&["gatewayClass.parametersRef.name=second"], json!("second")),
        (&[], Value::Null),
    ] {
        let env =
            deployment(values).unwrap()["spec"]["template"]["spec"]["containers"][0]["env"].take();
        lab.env
            .retain(|name, _| !name.starts_with("EDGEPOD_GATEWAY"));
        for variable in items(&env)
            .iter()
            .filter(|variable| text(&variable["name"]).starts_with("EDGEPOD_GATEWAY"))
        {
            lab.set(
                text(&variable["name"]).to_owned().leak(),
                text(&variable["value"]),
            );
        }
        lab.start();
        settles(|| config(&lab), expected);
        lab.stop();
    }
}

#[test]
fn the_k3s_manifest_holds_the_chart_and_it_takes_the_example_values() {
    use base64::{Engine, prelude::BASE64_STANDARD};
    let lab = lab();
    let file = std::fs::read_to_string(repository().join("deploy/k3s-helmchart.yaml")).unwrap();
    let manifest = documents(&file)
        .into_iter()
        .find(|object| object["kind"] == "HelmChart")
        .unwrap();
    let spec = &manifest["spec"];
    let chart = lab.path("chart.tgz");
    std::fs::write(
        &chart,
        BASE64_STANDARD.decode(text(&spec["chartContent"])).unwrap(),
    )
    .unwrap();
    let mut helm = Command::new(tool("helm"));
    helm.args([
        "template",
        "edgepod",
        "--namespace",
        text(&spec["targetNamespace"]),
    ])
    .arg(chart);
    std::fs::write(lab.path("values.yaml"), text(&spec["valuesContent"])).unwrap();
    helm.arg("--values").arg(lab.path("values.yaml"));
    let objects = documents(&output(
        helm.arg("--values")
            .arg(repository().join("deploy/values/remote-site.yaml")),
    ));
    // The Prometheus operator's kinds are not installed here.
    let (theirs, ours): (Vec<_>, Vec<_>) = objects
        .into_iter()
        .partition(|object| object["apiVersion"] == "monitoring.coreos.com/v1");
    assert_eq!(theirs.len(), 2);
    for object in ours {
        lab.put(object);
    }
    let pod = lab
        .cluster
        .field("Deployment", "edgepod-system/edgepod", "/spec/template");
    assert_contains(&pod.to_string(), &["site-7-api.example.com", "Auto"]);
}
