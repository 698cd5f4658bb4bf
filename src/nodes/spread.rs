//! Where the pods of a hand-off run, and how many there are when the user has not said.

use super::room::{Room, is_in_service};
use crate::api::parse;
use crate::translate::overlay::overlay;
use crate::translate::{Metadata, Snapshot};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

/// This annotation on the chart's Deployment holds, as JSON, those of the values
/// `handoff.nodeSelector`, `affinity` and `tolerations` that are set.
const CONSTRAINTS: &str = "cloudflare.unmango.dev/handoff-constraints";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The edge pod's spec, less all that lets it run before the cluster does, and with the user's
/// constraints.
pub fn normal_pod(edge: &Deployment) -> Value {
    let mut pod = json!(edge.spec.as_ref().map(|spec| &spec.template.spec));
    let removals = json!({
        "hostNetwork": null,
        "priorityClassName": null,
        "affinity": null,
        "topologySpreadConstraints": null,
    });
    json_patch::merge(&mut pod, &removals);
    pod["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
    if let Some(tolerations) = pod["tolerations"].as_array_mut() {
        tolerations.retain(is_for_a_node_role);
    }

    if let Some(constraints) = users_constraints(edge) {
        for field in ["nodeSelector", "affinity", "tolerations"] {
            if let Some(value) = constraints.get(field) {
                pod[field] = value.clone();
            }
        }
    }
    pod
}

fn is_for_a_node_role(toleration: &Value) -> bool {
    let key = toleration["key"].as_str().unwrap_or_default();
    key.starts_with("node-role.")
}

fn users_constraints(edge: &Deployment) -> Option<Value> {
    parse::text(edge.metadata.annotation(CONSTRAINTS)?).ok()
}

/// Whether none is left of the nodes that `pod` fits, with a tunnel's `template` laid over it.
pub fn has_no_node(pod: &Value, template: &Value, snapshot: &Snapshot) -> bool {
    let mut pod = pod.clone();
    overlay(&mut pod, &template["spec"]);
    let pod = parse_pod(&pod);
    let room = Room::for_pod(&pod, snapshot);
    // If the pod fits no node at all, a Pending pod may be what makes an autoscaler add one.
    if room.nodes.is_empty() {
        return false;
    }
    room.nodes
        .iter()
        .all(|node| !is_in_service(node) || room.lacks_image(node))
}

/// Spreads a Deployment's pods over the nodes that have the image. Returns how many pods it should
/// have by default.
pub fn place(deployment: &mut Value, current_replicas: Option<i32>, snapshot: &Snapshot) -> i32 {
    let spec = &mut deployment["spec"];
    let parsed_pod = parse_pod(&spec["template"]["spec"]);
    let room = Room::for_pod(&parsed_pod, snapshot);

    let default_replicas = default_replicas(&room, current_replicas);
    let has_other_number = match spec["replicas"].as_i64() {
        Some(chosen) => chosen != 2,
        // More than two pods are the work of an autoscaler.
        None => current_replicas.is_some_and(|count| count > 2),
    };
    let constraint = if default_replicas == 2 && !has_other_number {
        never_on_one_node(&spec["selector"])
    } else {
        preferably_spread(&spec["selector"])
    };

    let pod = &mut spec["template"]["spec"];
    if pod["topologySpreadConstraints"].is_null() {
        pod["topologySpreadConstraints"] = json!([constraint]);
    }
    for node in &room.nodes {
        if room.lacks_image(node) {
            keep_off(pod, node.name());
        }
    }
    default_replicas
}

fn default_replicas(room: &Room, current_replicas: Option<i32>) -> i32 {
    if room.usable().count() >= 2 {
        2
    } else if room.nodes.len() >= 2 {
        // The other node is only away for a while. Scaling down could remove the one pod that still
        // serves.
        current_replicas.unwrap_or(1).clamp(1, 2)
    } else {
        1
    }
}

fn preferably_spread(selector: &Value) -> Value {
    json!({
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": selector,
        "matchLabelKeys": ["pod-template-hash"],
    })
}

/// The constraint for a pair of pods. Kubernetes never moves a running pod, so two that came to
/// share a node would stay there. If need be, one of a pair waits for a drained node to return.
fn never_on_one_node(selector: &Value) -> Value {
    let mut constraint = preferably_spread(selector);
    constraint["whenUnsatisfiable"] = json!("DoNotSchedule");
    constraint["minDomains"] = json!(2);
    constraint
}

fn keep_off(pod: &mut Value, node: &str) {
    let terms = &mut pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"];
    if terms.is_null() {
        *terms = json!([{}]);
    }
    let Some(terms) = terms.as_array_mut() else {
        return;
    };
    // A node needs to match only one term, so each term must rule it out.
    for term in terms {
        let mut rules = term["matchFields"].as_array().cloned().unwrap_or_default();
        rules.push(json!({"key": "metadata.name", "operator": "NotIn", "values": [node]}));
        term["matchFields"] = json!(rules);
    }
}

/// A spec that cannot be read counts as one with no image and no constraints. The API server will
/// say what is wrong with it.
fn parse_pod(pod: &Value) -> PodSpec {
    parse::value(pod).unwrap_or_default()
}
