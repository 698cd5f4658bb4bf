//! `edgepod static-pod`: what runs `edgepod run --manifests` on a node, with no control plane.
//!
//! The pod and the systemd unit have the same user, files and ports. So any two can run side by
//! side, and one can take over from the other with no gap.

use super::parse;
use crate::api::names;
use crate::enroll::files::{MANIFESTS_FOLDER, TOKEN_FILE};
use anyhow::ensure;
use serde_json::{Value, json};
use std::io::Write;

/// The image's user.
const USER_ID: u32 = 65532;
/// These lie below all of the chart's ports.
const HEALTH_ADDRESS: &str = "127.0.0.1:17500";
const ORIGIN_PORTS: &str = "17510-17599";
const POD_STATE: &str = "/run/edgepod";
/// Ten seconds more than a drain may take.
const GRACE_SECONDS: u32 = 40;
/// The number of `system-node-critical`, which a kubelet cannot look up by itself.
const NODE_CRITICAL: u32 = 2_000_001_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print a systemd unit instead, for a node that has no kubelet yet
    #[arg(long)]
    systemd: bool,
    /// The name of the pod or the unit. Two with different names can run side by side
    #[arg(long, default_value = "edgepod-rescue", value_parser = parse::cluster_name)]
    name: String,
    /// The pod's image
    #[arg(long, default_value = concat!("localhost/edgepod:", env!("CARGO_PKG_VERSION")), conflicts_with = "systemd")]
    image: String,
    /// The folder that has the unit's edgepod, envoy and cloudflared
    #[arg(long, value_name = "DIR", default_value = "/usr/local/bin", value_parser = parse::plain_path)]
    programs: String,
    /// The node's folder that has the file `token` and the folder `manifests`
    #[arg(long, value_name = "DIR", default_value = "/etc/edgepod", value_parser = parse::plain_path)]
    dir: String,
    /// A further variable, such as TUNNEL_REGION=us. May be repeated
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = parse::variable)]
    variables: Vec<(String, String)>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    for (name, _) in &arguments.variables {
        ensure!(
            !name.ends_with("TOKEN"),
            "{name} would show a token to whoever can read the pod or the unit; put the tunnel \
             token in {}/{TOKEN_FILE}",
            arguments.dir
        );
    }
    let text = if arguments.systemd {
        arguments.unit()
    } else {
        serde_saphyr::to_string(&arguments.pod())?
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(())
}

impl Arguments {
    fn words(&self) -> [String; 3] {
        let dir = &self.dir;
        [
            "run".into(),
            format!("--manifests={dir}/{MANIFESTS_FOLDER}"),
            format!("--tunnel-token-file={dir}/{TOKEN_FILE}"),
        ]
    }

    fn environment(&self, state_dir: String) -> Vec<(String, String)> {
        let ours = [
            ("EDGEPOD_STATE_DIR", state_dir),
            ("EDGEPOD_HEALTH_ADDRESS", HEALTH_ADDRESS.into()),
            ("EDGEPOD_ORIGIN_PORTS", ORIGIN_PORTS.into()),
            ("EDGEPOD_ENVOY_WORKERS", "1".into()),
            // cloudflared's heap would settle at twice the size, for speed that SSH does not need.
            ("GOGC", "25".into()),
        ];
        let mut environment = Vec::from(ours.map(|(name, value)| (name.to_owned(), value)));
        environment.retain(|(name, _)| self.variables.iter().all(|(given, _)| given != name));
        environment.extend(self.variables.iter().cloned());
        environment
    }

    /// A static pod can refer to no Secret, ConfigMap or ServiceAccount.
    fn pod(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.name,
                "namespace": "kube-system",
                "labels": {names::APP: names::INSTALL, names::COMPONENT: "rescue"},
            },
            "spec": {
                "hostNetwork": true,
                "dnsPolicy": "Default",
                "enableServiceLinks": false,
                "priority": NODE_CRITICAL,
                "priorityClassName": "system-node-critical",
                "terminationGracePeriodSeconds": GRACE_SECONDS,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": USER_ID,
                    "runAsGroup": USER_ID,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [self.container()],
                "volumes": [
                    {"name": "files", "hostPath": {"path": self.dir, "type": "Directory"}},
                    {"name": "state", "emptyDir": {"medium": "Memory", "sizeLimit": "64Mi"}},
                ],
            },
        })
    }

    fn container(&self) -> Value {
        let mut environment = Vec::new();
        for (name, value) in self.environment(format!("{POD_STATE}/state")) {
            // The kubelet would expand `$(NAME)`.
            environment.push(json!({"name": name, "value": value.replace('$', "$$")}));
        }
        let probe = |check: &str, period: u32, failures: u32| {
            json!({
                "exec": {"command": ["edgepod", "probe", check]},
                "periodSeconds": period,
                "timeoutSeconds": 30,
                "failureThreshold": failures,
            })
        };
        json!({
            "name": "edgepod",
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "args": self.words(),
            "env": environment,
            "startupProbe": probe("live", 2, 30),
            "livenessProbe": probe("live", 60, 2),
            "readinessProbe": probe("ready", 20, 2),
            "resources": {"requests": {"cpu": "20m", "memory": "128Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": [
                {"name": "files", "mountPath": self.dir, "readOnly": true},
                {"name": "state", "mountPath": POD_STATE},
            ],
        })
    }

    fn unit(&self) -> String {
        let Self { name, programs, .. } = self;
        let mut environment = String::new();
        for (name, value) in self.environment(format!("/run/{name}")) {
            let value = value
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('%', "%%");
            environment.push_str(&format!("Environment=\"{name}={value}\"\n"));
        }
        let words = self.words().join(" ");
        format!(
            "\
[Unit]
Description=edgepod: a way in through Cloudflare Tunnel
After=network.target
StartLimitIntervalSec=0

[Service]
# Make the user first: useradd --system --uid {USER_ID} --no-create-home edgepod
User=edgepod
ExecStart={programs}/edgepod {words}
Environment=\"PATH={programs}\"
{environment}Restart=always
RestartSec=2
# edgepod stops its children itself, in the order that loses no request.
KillMode=mixed
TimeoutStopSec={GRACE_SECONDS}
RuntimeDirectory={name}
RuntimeDirectoryMode=0700
RuntimeDirectoryPreserve=restart
CapabilityBoundingSet=
NoNewPrivileges=yes
PrivateTmp=yes
ProtectHome=yes
ProtectSystem=strict

[Install]
WantedBy=multi-user.target
"
        )
    }
}
