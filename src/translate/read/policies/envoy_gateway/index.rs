//! Which of Envoy Gateway's policies name or select each object.

use crate::api::envoy_gateway::{self, Fields, TargetSelector};
use crate::api::gateway::PolicyTarget;
use crate::model::{Key, Kind, Source};
use crate::translate::read::grants::{self, Referrer};
use crate::translate::snapshot::Snapshot;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ObjectMeta;
use kube::core::{Selector, SelectorExt};
use std::collections::{BTreeMap, HashMap};

/// The fields of a SecurityPolicy that refuse no request.
const HARMLESS_FIELDS: [&str; 5] = [
    "targetRef",
    "targetRefs",
    "targetSelectors",
    "mergeType",
    "cors",
];

/// The policies that name each object.
#[derive(Default)]
pub struct EnvoyPolicies(HashMap<Source, Vec<Naming>>);

#[derive(Clone)]
pub(super) struct Naming {
    pub kind: &'static str,
    pub policy: Key,
    pub effect: Effect,
    /// The one listener that is meant. A route is always meant whole.
    pub listener: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Guards,
    Shapes,
}

impl EnvoyPolicies {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut found = Self::default();
        let mut add = |kind, policy: &Key, fields: &Fields, guards: bool| {
            let effect = if guards {
                Effect::Guards
            } else {
                Effect::Shapes
            };
            for (target, listener) in targets(snapshot, kind, policy, fields) {
                found.0.entry(target).or_default().push(Naming {
                    kind,
                    policy: policy.clone(),
                    effect,
                    listener,
                });
            }
        };
        for (key, object) in snapshot.security_policies.iter() {
            let fields = &object.spec.fields;
            let guards = fields.names().any(|name| !HARMLESS_FIELDS.contains(&name));
            add("SecurityPolicy", key, fields, guards);
        }
        for (key, object) in snapshot.client_traffic_policies.iter() {
            let tls: Fields = object.spec.fields.get("tls");
            let guards = tls.names().any(|name| name == "clientValidation");
            add("ClientTrafficPolicy", key, &object.spec.fields, guards);
        }
        // What an extension does cannot be known, and many check credentials.
        for (key, object) in snapshot.envoy_extension_policies.iter() {
            add("EnvoyExtensionPolicy", key, &object.spec.fields, true);
        }
        for (key, object) in snapshot.backend_traffic_policies.iter() {
            add("BackendTrafficPolicy", key, &object.spec.fields, false);
        }
        found
    }

    pub(super) fn namings_of(&self, object: &Source) -> Vec<Naming> {
        self.0.get(object).cloned().unwrap_or_default()
    }

    pub fn any_guards(&self, object: &Source) -> bool {
        let mut namings = self.0.get(object).into_iter().flatten();
        namings.any(|naming| naming.effect == Effect::Guards)
    }
}

/// Each object that a policy names or selects, with the one listener that is meant.
fn targets(
    snapshot: &Snapshot,
    kind: &str,
    policy: &Key,
    fields: &Fields,
) -> Vec<(Source, Option<String>)> {
    let mut references: Vec<PolicyTarget> = fields.get("targetRefs");
    references.extend(fields.get::<Option<PolicyTarget>>("targetRef"));
    let mut targets = Vec::new();
    for written in references {
        let Ok(target_kind) = written.kind.parse() else {
            continue;
        };
        let has_listeners = matches!(target_kind, Kind::Gateway | Kind::ListenerSet);
        let listener = written.section_name.filter(|_| has_listeners);
        let target = Key::new(&policy.namespace, &written.name).of(target_kind);
        targets.push((target, listener));
    }

    for selector in fields.get::<Vec<TargetSelector>>("targetSelectors") {
        let has_labels = matcher(&selector.labels);
        for (object, metadata) in selectable(snapshot) {
            if object.kind.name() == selector.kind
                && has_labels(metadata)
                && reaches(snapshot, kind, policy, &selector, &object)
            {
                targets.push((object, None));
            }
        }
    }
    targets
}

fn selectable(snapshot: &Snapshot) -> impl Iterator<Item = (Source, &ObjectMeta)> {
    let gateways = snapshot.gateways.iter();
    let gateways = gateways.map(|(key, object)| (key.of(Kind::Gateway), &object.metadata));
    let sets = snapshot.listener_sets.iter();
    let sets = sets.map(|(key, object)| (key.of(Kind::ListenerSet), &object.metadata));
    let routes = snapshot.routes();
    let routes = routes.map(|route| (route.source, route.metadata));
    gateways.chain(sets).chain(routes)
}

/// A selector that makes no sense may have been meant for anything.
fn matcher(written: &LabelSelector) -> impl Fn(&ObjectMeta) -> bool {
    let selector = Selector::try_from(written.clone()).unwrap_or_default();
    move |metadata| selector.matches(metadata.labels.as_ref().unwrap_or(&BTreeMap::new()))
}

/// Another namespace is reached only if it has granted that, since a tenant could otherwise close
/// everyone's routes.
fn reaches(
    snapshot: &Snapshot,
    kind: &str,
    policy: &Key,
    selector: &TargetSelector,
    object: &Source,
) -> bool {
    if object.key.namespace == policy.namespace {
        return true;
    }
    let namespace = snapshot
        .namespaces
        .get(&Key::new("", &object.key.namespace));
    let is_selected = match (&selector.namespaces, namespace) {
        (Some(wanted), _) if wanted.from == "All" => true,
        (Some(wanted), Some(namespace)) if wanted.from == "Selector" => {
            matcher(&wanted.selector)(&namespace.metadata)
        }
        _ => false,
    };
    let from = Referrer {
        group: envoy_gateway::GROUP,
        kind,
        namespace: &policy.namespace,
    };
    let group = grants::group_of(object.kind);
    is_selected && grants::is_granted(snapshot, from, group, object.kind.name(), &object.key)
}
