//! The objects that the settings stand for. The controller makes them, so that no chart has to
//! apply a custom resource before its CRD is established.

use crate::api::access_policy::{AccessSpec, Allow, TargetRef};
use crate::api::edge_pod::EdgePodSpec;
use crate::api::gateway::{GatewayClassSpec, ParametersRef};
use crate::api::names;
use crate::model::fault::ServingFault;
use crate::model::{Key, Kind, Source};
use crate::translate::faults::Faults;
use crate::translate::inputs::Inputs;
use crate::translate::naming::default_tunnel_name;
use crate::translate::read::needs::{Needs, usual_tunnel};
use crate::translate::snapshot::Metadata;
use crate::translate::write::{Write, merge_patch};
use serde::Serialize;
use serde_json::json;

pub fn writes(inputs: Inputs, needs: &Needs, faults: &mut Faults) -> Vec<Write> {
    let Inputs { snapshot, settings } = inputs;
    let mut writes = Vec::new();
    let install = settings.own(names::INSTALL);
    if !snapshot.installs.contains_key(&install) {
        writes.push(Write::create(
            &install.of(Kind::EdgePod),
            &EdgePodSpec::default(),
        ));
    }
    writes.extend(gateway_class(inputs));
    writes.extend(default_tunnel(inputs, needs));
    writes.extend(rescue_policy(inputs, faults));
    writes.extend(rescue_tunnel(inputs, faults));
    writes
}

fn default_tunnel(inputs: Inputs, needs: &Needs) -> Option<Write> {
    let target = inputs.settings.default_tunnel().of(Kind::CloudflareTunnel);
    let name = default_tunnel_name(&inputs.settings.owner_id);
    let Some(existing) = inputs.snapshot.tunnels.get(&target.key) else {
        let creation = || Write::create(&target, &usual_tunnel(name));
        return needs.default_tunnel.then(creation);
    };
    // A tunnel that came by its token keeps its name, and the place where its rules are.
    if existing.is_given() && existing.spec.name == Some(name) {
        let patch = json!({"spec": {"name": null, "configSource": null}});
        return Some(Write::patch(&target, patch));
    }
    None
}

fn gateway_class(inputs: Inputs) -> Option<Write> {
    if !inputs.snapshot.gateway_api_installed {
        return None;
    }
    let (name, config) = inputs.settings.gateway_class.as_ref()?;
    let spec = GatewayClassSpec {
        controller_name: names::GATEWAY_CONTROLLER.into(),
        parameters_ref: config.as_ref().map(|config| ParametersRef {
            group: names::GROUP.into(),
            kind: Kind::CloudflareGatewayConfig.name().into(),
            name: config.name.to_string(),
            namespace: Some(config.namespace.to_string()),
        }),
    };
    let target = Key::new("", name).of(Kind::GatewayClass);
    let Some(existing) = inputs.snapshot.gateway_classes.get(&target.key) else {
        return Some(Write::create(&target, &spec));
    };
    if !inputs.may_manage(&target) || existing.spec == spec {
        return None;
    }
    let patch = json!({"spec": {"parametersRef": spec.parameters_ref}});
    Some(Write::patch(&target, patch))
}

fn rescue_policy(inputs: Inputs, faults: &mut Faults) -> Option<Write> {
    let target = inputs
        .settings
        .own(names::RESCUE)
        .of(Kind::CloudflareAccessPolicy);
    let rescue = inputs.settings.rescue.as_ref();
    let rescue = rescue.filter(|rescue| rescue.allow != Allow::default());
    let wanted = rescue.map(|rescue| AccessSpec {
        target_refs: vec![TargetRef {
            kind: Kind::CloudflareTunnel.name().into(),
            name: names::RESCUE.into(),
            ..TargetRef::default()
        }],
        allow: Some(rescue.allow.clone()),
        ..AccessSpec::default()
    });
    if let Some(wanted) = &wanted
        && let Some(existing) = inputs.snapshot.access_policies.get(&target.key)
        && inputs.may_manage(&target)
        && existing.spec != *wanted
    {
        let change = merge_patch(&json!(existing.spec), &json!(wanted));
        return Some(Write::patch(&target, json!({"spec": change})));
    }
    make_or_delete(inputs, &target, wanted, faults)
}

fn rescue_tunnel(inputs: Inputs, faults: &mut Faults) -> Option<Write> {
    let settings = inputs.settings;
    let target = settings.own(names::RESCUE).of(Kind::CloudflareTunnel);
    let name = format!("edgepod-{}.rescue", settings.owner_id);
    let wanted = settings.rescue.as_ref().map(|_| usual_tunnel(name));
    make_or_delete(inputs, &target, wanted, faults)
}

/// The rescue path's objects have no parent, so that only the settings can end them.
fn make_or_delete(
    inputs: Inputs,
    target: &Source,
    wanted: Option<impl Serialize>,
    faults: &mut Faults,
) -> Option<Write> {
    let Some(existing) = inputs.snapshot.metadata(target) else {
        return Some(Write::create(target, &wanted?));
    };
    if !inputs.may_manage(target) {
        if wanted.is_some() {
            faults.raise(target, ServingFault::RescueNameTaken);
        }
        return None;
    }
    if wanted.is_some() || existing.is_terminating() {
        return None;
    }
    Some(Write::delete(target, existing))
}
