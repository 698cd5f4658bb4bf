//! Builds the DaemonSet or Deployment of a Cloudflared, and the Secret that holds its token and
//! configuration.
//!
//! The pod template has three layers, joined by [`overlay`]: edgepod's defaults, the user's
//! template, and the labels and the annotation that the user must not change.

use crate::api::cloudflared::{Cloudflared, WorkloadKind};
use crate::api::names;
use crate::api::parse;
use crate::model::fault::TunnelFault;
use crate::model::{Fault, Kind, Secret, digest};
use crate::translate::naming::TOKEN_KEY;
use crate::translate::overlay::overlay;
use crate::translate::snapshot::Metadata;
use crate::translate::write::owner_references;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

const IMAGE: &str = "cloudflare/cloudflared";
/// The release that the tests run. `image/Containerfile` has the same one.
pub const VERSION: &str = "2026.10.2";
const CONTAINER: &str = "cloudflared";
const METRICS_PORT: u16 = 2000;
const CONFIG_VOLUME: &str = "edgepod-config";
const CONFIG_FOLDER: &str = "/etc/edgepod";
const CONFIG_KEY: &str = "config.yaml";
/// Kubernetes' limit on the length of a label's value.
const MAX_LABEL_LENGTH: usize = 63;

/// What the pods need that must not show in their spec.
#[derive(Default, Hash)]
pub struct Inputs {
    pub token: Option<Secret>,
    pub config_file: Option<Secret>,
}

pub struct Manifests {
    pub secret: Value,
    pub workload: Value,
}

pub fn secret_name(cloudflared: &str) -> String {
    format!("{cloudflared}-cloudflared")
}

/// If the workload exists, `selector` is the one that it has, since a selector can never change.
pub fn manifests(
    object: &Cloudflared,
    inputs: &Inputs,
    selector: Option<&LabelSelector>,
) -> Result<Manifests, Fault> {
    let name = object.metadata.key().name;
    let data = secret_data(inputs);
    let selector = match selector {
        Some(existing) => json!(existing),
        None => new_selector(&name),
    };

    let mut template = default_template(object, inputs);
    if let Some(written) = &object.spec.template {
        check_template(written)?;
        overlay(&mut template, written);
    }
    // cloudflared reads its token and file once, so a change of either must replace the pods.
    let uid = object.metadata.uid.as_deref().unwrap_or_default();
    let inputs_digest = digest(&[uid, &data.to_string()], 16);
    let required = json!({"metadata": {
        "labels": selector["matchLabels"],
        "annotations": {names::DIGEST: inputs_digest},
    }});
    overlay(&mut template, &required);

    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": child_metadata(object, &secret_name(&name)),
        "data": data,
    });
    let workload = json!({
        "apiVersion": "apps/v1",
        "kind": object.spec.kind.unwrap_or_default(),
        "metadata": child_metadata(object, &name),
        "spec": workload_spec(object, &selector, &template),
    });
    Ok(Manifests { secret, workload })
}

fn child_metadata(object: &Cloudflared, name: &str) -> Value {
    let key = object.metadata.key();
    json!({
        "name": name,
        "namespace": key.namespace,
        "labels": {names::MANAGED_BY: names::MANAGER},
        "ownerReferences": owner_references(&key.of(Kind::Cloudflared), &object.metadata),
    })
}

fn secret_data(inputs: &Inputs) -> Value {
    let mut data = json!({});
    if let Some(token) = &inputs.token {
        data[TOKEN_KEY] = json!(ByteString(token.expose().into()));
    }
    if let Some(config_file) = &inputs.config_file {
        data[CONFIG_KEY] = json!(ByteString(config_file.expose().into()));
    }
    data
}

fn new_selector(name: &str) -> Value {
    let label = if name.len() <= MAX_LABEL_LENGTH {
        name.to_owned()
    } else {
        digest(&[name], 32)
    };
    json!({"matchLabels": {names::CLOUDFLARED_LABEL: label}})
}

fn check_template(written: &Value) -> Result<(), TunnelFault> {
    match parse::value::<PodTemplateSpec>(written) {
        Ok(_) => Ok(()),
        Err(error) => Err(TunnelFault::InvalidTemplate {
            error: error.to_string(),
        }),
    }
}

fn workload_spec(object: &Cloudflared, selector: &Value, template: &Value) -> Value {
    let start_before_stopping = json!({
        "type": "RollingUpdate",
        "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0},
    });
    let mut spec = json!({"selector": selector, "template": template});
    match object.spec.kind.unwrap_or_default() {
        WorkloadKind::DaemonSet => spec["updateStrategy"] = start_before_stopping,
        WorkloadKind::Deployment => {
            spec["strategy"] = start_before_stopping;
            // When the number is left out, an autoscaler is free to set it.
            if let Some(replicas) = object.spec.replicas {
                spec["replicas"] = replicas.into();
            }
        }
    }
    spec
}

fn default_template(object: &Cloudflared, inputs: &Inputs) -> Value {
    let secret = secret_name(&object.metadata.key().name);
    let version = match object.spec.version.as_deref() {
        None | Some("") => VERSION,
        Some(version) => version,
    };

    let mut env = Vec::new();
    if inputs.token.is_some() {
        env.push(json!({
            "name": "TUNNEL_TOKEN",
            "valueFrom": {"secretKeyRef": {"name": secret, "key": TOKEN_KEY}},
        }));
    }
    let mut mounts = Vec::new();
    let mut volumes = Vec::new();
    if inputs.config_file.is_some() {
        mounts.push(json!({"name": CONFIG_VOLUME, "mountPath": CONFIG_FOLDER, "readOnly": true}));
        volumes.push(json!({
            "name": CONFIG_VOLUME,
            "secret": {"secretName": secret, "items": [{"key": CONFIG_KEY, "path": CONFIG_KEY}]},
        }));
    }

    json!({"spec": {
        "automountServiceAccountToken": false,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": volumes,
        "containers": [{
            "name": CONTAINER,
            "image": format!("{IMAGE}:{version}"),
            "command": ["cloudflared"],
            "args": arguments(inputs),
            "env": env,
            "volumeMounts": mounts,
            "readinessProbe": {
                "httpGet": {"path": "/ready", "port": METRICS_PORT},
                "periodSeconds": 2,
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        }],
    }})
}

fn arguments(inputs: &Inputs) -> Vec<String> {
    let mut arguments = vec![
        "tunnel".into(),
        "--no-autoupdate".into(),
        "--metrics".into(),
        format!("0.0.0.0:{METRICS_PORT}"),
    ];
    if inputs.config_file.is_some() {
        arguments.push("--config".into());
        arguments.push(format!("{CONFIG_FOLDER}/{CONFIG_KEY}"));
    }
    if inputs.token.is_some() || inputs.config_file.is_some() {
        arguments.push("run".into());
    } else {
        arguments.push("--hello-world".into());
    }
    arguments
}
