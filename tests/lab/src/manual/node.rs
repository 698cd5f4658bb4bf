//! What a kubelet would do for a page: it runs edgepod as the Deployment says, with its Secret
//! mounted, and gives each Service a sample app.

use super::page::Page;
use crate::echo::Echo;
use crate::pki::Authority;
use crate::process::{output, tool};
use crate::{Lab, NAMESPACE, items, text};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

pub const DEPLOYMENT: &str = "edgepod-system/edgepod";
/// The folder in which the chart mounts the tokens.
const MOUNT: &str = "/etc/edgepod/";
const TLS_PORTS: [u64; 2] = [443, 8443];
/// No sample app speaks SSH, so a page starts its own server.
const SSH_PORT: u64 = 22;
/// The Gateway API's kinds that a page gets if it names them, beside those for HTTP.
const MORE_KINDS: [(&str, &str); 6] = [
    ("GRPCRoute", "grpcroutes"),
    ("TLSRoute", "tlsroutes"),
    ("TCPRoute", "tcproutes"),
    ("UDPRoute", "udproutes"),
    ("ListenerSet", "listenersets"),
    ("BackendTLSPolicy", "backendtlspolicies"),
];

pub struct Node {
    apps: Vec<Echo>,
    pub lab: Lab,
    is_on: bool,
    /// The variables that edgepod has whatever its Deployment says.
    fixed: BTreeMap<&'static str, String>,
    /// The Deployment's spec, as of which edgepod runs.
    running: Value,
    /// The uids of the Services that have had their app.
    served: BTreeSet<String>,
    apps_authority: Authority,
}

impl Node {
    pub fn new(program: &str, page: &Page) -> Self {
        let mut lab = Lab::new(program);
        lab.stand_in.open_team_domain();
        lab.resolve(&Vec::from_iter(page.hostnames()));
        if page.text.contains("gateway.networking.k8s.io") {
            lab.cluster.install_gateway_api();
            for (kind, plural) in MORE_KINDS {
                if page.text.contains(&format!("kind: {kind}")) {
                    lab.cluster.install_gateway_kinds("", &[plural]);
                }
            }
        }
        lab.cluster.start_controllers();

        let mut fixed = lab.env.clone();
        fixed.remove("CLOUDFLARE_API_TOKEN");
        fixed.remove("EDGEPOD_CLUSTER_NAME");
        let node = Self {
            apps: Vec::new(),
            lab,
            is_on: false,
            fixed,
            running: Value::Null,
            served: BTreeSet::new(),
            apps_authority: Authority::new("apps"),
        };
        fs::write(node.apps_ca(), node.apps_authority.pem()).unwrap();
        node
    }

    /// The file with the authority of the apps that speak TLS.
    pub fn apps_ca(&self) -> PathBuf {
        self.lab.path("apps-ca.crt")
    }

    pub fn switch_on(&mut self) {
        self.is_on = true;
        self.tend();
    }

    pub fn tend(&mut self) {
        if !self.is_on {
            return;
        }
        let deployment = self.lab.cluster.get("Deployment", DEPLOYMENT);
        let deployment = deployment.unwrap_or_default();
        self.mount_tokens(&deployment["spec"]["template"]["spec"]);
        if deployment["spec"] != self.running {
            self.replace_edgepod(&deployment["spec"]);
        }
        self.report_rollout(&deployment);
        for service in self.lab.cluster.list("Service") {
            let is_edgepods = service["metadata"]["namespace"] == NAMESPACE;
            if service["spec"]["selector"].is_object()
                && !is_edgepods
                && self.served.insert(text(&service["metadata"]["uid"]).into())
            {
                self.start_app(&service);
            }
        }
    }

    fn mount_tokens(&self, pod: &Value) {
        let mut volumes = items(&pod["volumes"]).iter();
        let Some(volume) = volumes.find(|volume| volume["name"] == "token") else {
            return;
        };
        let place = format!("{NAMESPACE}/{}", text(&volume["secret"]["secretName"]));
        let data = self.lab.cluster.field("Secret", &place, "/data");
        for item in items(&volume["secret"]["items"]) {
            let content = BASE64_STANDARD.decode(text(&data[text(&item["key"])]));
            // edgepod must never see half a file.
            let draft = self.lab.path("draft");
            fs::write(&draft, content.unwrap()).unwrap();
            fs::rename(draft, self.lab.path(text(&item["path"]))).unwrap();
        }
    }

    fn replace_edgepod(&mut self, spec: &Value) {
        if self.lab.edgepod.is_some() {
            self.lab.stop();
        }
        // A new pod has a new state folder.
        fs::remove_dir_all(&self.fixed["EDGEPOD_STATE_DIR"]).ok();
        self.running = spec.clone();
        if spec.is_null() || spec["replicas"] == 0 {
            return;
        }
        self.lab.env.clear();
        for variable in items(&spec["template"]["spec"]["containers"][0]["env"]) {
            let Some(value) = variable["value"].as_str() else {
                continue;
            };
            let value = match value.strip_prefix(MOUNT) {
                Some(file) => self.lab.path(file).display().to_string(),
                None => value.into(),
            };
            self.lab
                .set(text(&variable["name"]).to_owned().leak(), value);
        }
        self.lab.env.extend(self.fixed.clone());
        let token = self.lab.cluster.service_account_token(DEPLOYMENT, &[]);
        self.lab.mount_service_account(&token);
        self.lab.start();
    }

    /// Lets `kubectl rollout status` end, once edgepod is ready.
    fn report_rollout(&self, deployment: &Value) {
        let generation = &deployment["metadata"]["generation"];
        if deployment["status"]["observedGeneration"] == *generation
            || self.lab.health("/readyz").status != 200
        {
            return;
        }
        let status = json!({"status": {
            "observedGeneration": generation,
            "replicas": 1,
            "updatedReplicas": 1,
            "readyReplicas": 1,
            "availableReplicas": 1,
        }});
        let mut kubectl = Command::new(tool("kubectl"));
        kubectl
            .env("KUBECONFIG", self.lab.cluster.kubeconfig())
            .args(["-n", NAMESPACE, "patch", "deployment", "edgepod"])
            .args(["--subresource=status", "--patch", &status.to_string()]);
        output(&mut kubectl);
    }

    /// The first Service's app is at 192.0.2.101, the next one's at .102, and so on.
    fn start_app(&mut self, service: &Value) {
        let name = text(&service["metadata"]["name"]);
        let namespace = text(&service["metadata"]["namespace"]);
        let ip = [192, 0, 2, 100 + self.served.len() as u8];
        let dns_name = format!("{name}.{namespace}.svc");
        let identity = self.apps_authority.issue(&[&dns_name]);

        let mut ports = Vec::new();
        for port in items(&service["spec"]["ports"]) {
            let number = port["targetPort"].as_u64().or(port["port"].as_u64());
            let number = number.unwrap_or_default();
            ports.push(
                json!({"name": text(&port["name"]), "port": number, "protocol": port["protocol"]}),
            );
            if number != SSH_PORT && port["protocol"] == "TCP" {
                let speaks_tls = TLS_PORTS.contains(&number) || port["name"] == "https";
                let address = SocketAddr::from((ip, number as u16));
                let tls = speaks_tls.then_some(&identity);
                let runtime = self.lab.runtime.handle();
                self.apps.push(Echo::start(runtime, name, address, tls));
            }
        }
        let slice = json!({
            "kind": "EndpointSlice",
            "metadata": {
                "namespace": namespace,
                "name": name,
                "labels": {"kubernetes.io/service-name": name},
            },
            "addressType": "IPv4",
            "ports": ports,
            "endpoints": [{"addresses": [std::net::Ipv4Addr::from(ip)]}],
        });
        self.lab.cluster.try_apply(&slice).unwrap();
    }
}
