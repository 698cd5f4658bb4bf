//! Pod templates: what each kind of pod keeps of the edge pod's spec, and what it adds.

use super::Maker;
use crate::api::names::{self, COMPONENT};
use crate::handoff::wire;
use crate::model::Key;
use crate::translate::overlay::overlay;
use serde_json::{Value, json};

const TOKEN_FOLDER: &str = "/var/run/edgepod";
/// A proxy's readiness decides whether Gateways' Services lead to it, so it is asked more often than
/// the edge pod's.
const READINESS_PERIOD_SECONDS: u32 = 5;
const READINESS_FAILURES: u32 = 3;
/// The edge pod's settings that also bear on a proxy, beside cloudflared's own.
const PROXY_SETTINGS: [&str; 10] = [
    "EDGEPOD_STATE_DIR",
    "EDGEPOD_POD_NAME",
    "EDGEPOD_POD_IPS",
    "EDGEPOD_HEALTH_ADDRESS",
    "EDGEPOD_DRAIN_TIMEOUT",
    "EDGEPOD_ENVOY_WORKERS",
    "EDGEPOD_BACKEND_SILENCE",
    "EDGEPOD_MEASURED_HOSTNAMES",
    "EDGEPOD_LOG_LEVEL",
    "EDGEPOD_LOG_FORMAT",
];

/// Where a pod runs. What the chart's extra volumes and variables refer to exists only in the
/// install's namespace.
#[derive(Clone, Copy, PartialEq)]
enum Namespace {
    Install,
    Other,
}

impl Maker<'_> {
    /// The template of a pod that runs `edgepod <command>`.
    pub(super) fn normal_template(&self, command: &str) -> Value {
        let mut template = json!({
            "metadata": {"labels": {names::APP: names::INSTALL, COMPONENT: command}},
            "spec": self.pod,
        });
        template["spec"]["containers"][0]["args"] = json!([command]);
        template
    }

    /// The template of a client of the control Service. Such a pod has no API token and no rights:
    /// its ServiceAccount, `key`, only says who it is.
    pub(super) fn client_template(&self, key: &Key, command: &str) -> Value {
        let namespace = if *key.namespace == *self.namespace {
            Namespace::Install
        } else {
            Namespace::Other
        };
        let mut template = self.normal_template(command);

        let spec = &mut template["spec"];
        remove_fields(spec, &["serviceAccount"]);
        spec["serviceAccountName"] = json!(key.name);
        spec["automountServiceAccountToken"] = json!(false);
        retain_items(&mut spec["volumes"], |volume| {
            client_keeps_volume(volume, namespace)
        });
        let volume_names: Vec<Value> = items(&spec["volumes"])
            .iter()
            .map(|volume| volume["name"].clone())
            .collect();

        let container = &mut spec["containers"][0];
        retain_items(&mut container["volumeMounts"], |mount| {
            volume_names.contains(&mount["name"])
        });
        retain_items(&mut container["env"], |variable| {
            client_keeps_variable(variable, namespace)
        });

        if let Some(probe) = container.get_mut("readinessProbe") {
            probe["periodSeconds"] = json!(READINESS_PERIOD_SECONDS);
            probe["failureThreshold"] = json!(READINESS_FAILURES);
        }

        let additions = self.control_access(&container["name"]);
        overlay(&mut template, &additions);
        template
    }

    /// The part of a template that lets a container find the control Service and say who it is.
    fn control_access(&self, container_name: &Value) -> Value {
        let token = json!({"serviceAccountToken": {"audience": wire::NAME, "path": "token"}});
        let container = json!({
            "name": container_name,
            "env": [
                {"name": "EDGEPOD_CONTROL_SERVICE", "value": self.control.to_string()},
                {"name": "EDGEPOD_CONTROL_CERTIFICATE", "value": self.certificate},
                {"name": "EDGEPOD_CONTROL_TOKEN_FILE", "value": format!("{TOKEN_FOLDER}/token")},
            ],
            "volumeMounts": [{"name": "identity", "mountPath": TOKEN_FOLDER, "readOnly": true}],
        });
        json!({"spec": {
            "volumes": [{"name": "identity", "projected": {"sources": [token]}}],
            "containers": [container],
        }})
    }
}

fn client_keeps_volume(volume: &Value, namespace: Namespace) -> bool {
    volume["name"] == "state"
        || (namespace == Namespace::Install && volume["configMap"].is_object())
}

fn client_keeps_variable(variable: &Value, namespace: Namespace) -> bool {
    let name = variable["name"].as_str().unwrap_or_default();
    // A proxy gets its own tunnel's token with its model, and must see no other.
    if name.starts_with("TUNNEL_TOKEN") {
        return false;
    }
    if name.starts_with("TUNNEL_") {
        let is_literal = variable["value"].is_string();
        return is_literal || namespace == Namespace::Install;
    }
    PROXY_SETTINGS.contains(&name)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A list that is missing becomes an empty one.
pub fn retain_items(list: &mut Value, keep: impl Fn(&Value) -> bool) {
    *list = items(list)
        .iter()
        .filter(|item| keep(item))
        .cloned()
        .collect();
}

pub fn remove_fields(object: &mut Value, fields: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|name, _| !fields.contains(&name.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use super::Namespace::{Install, Other};
    use super::*;

    #[test]
    fn a_client_keeps_only_the_variables_that_it_needs_and_can_resolve() {
        for (name, field, namespace, expected) in [
            ("EDGEPOD_POD_NAME", "valueFrom", Other, true),
            ("CLOUDFLARE_API_TOKEN", "valueFrom", Install, false),
            ("TUNNEL_REGION", "value", Other, true),
            ("TUNNEL_REGION", "valueFrom", Install, true),
            ("TUNNEL_REGION", "valueFrom", Other, false),
        ] {
            let variable = json!({"name": name, field: "x"});
            assert_eq!(
                client_keeps_variable(&variable, namespace),
                expected,
                "{variable}"
            );
        }
    }

    #[test]
    fn a_client_keeps_no_secret_volume() {
        for (name, kind, namespace, expected) in [
            ("state", "emptyDir", Other, true),
            ("extra", "configMap", Install, true),
            ("extra", "configMap", Other, false),
            ("extra", "secret", Install, false),
        ] {
            let volume = json!({"name": name, kind: {}});
            assert_eq!(
                client_keeps_volume(&volume, namespace),
                expected,
                "{volume}"
            );
        }
    }
}
