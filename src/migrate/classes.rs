//! Gives Ingresses and Gateways edgepod's class.

use super::inventory::{Inventory, annotation, items, label};
use super::origin::{CLASS_ANNOTATION, Origin, written_class};
use super::remark::Remark;
use super::{Migration, Options};
use crate::api::names;
use crate::check::Id;
use crate::model::Key;
use crate::translate::Snapshot;
use anyhow::{bail, ensure};
use itertools::Itertools;
use serde_json::{Value, json};
use std::collections::BTreeSet;

const DEFAULT_CLASS_ANNOTATION: &str = "ingressclass.kubernetes.io/is-default-class";
const INTERNAL_FLAG: &str = "--internal";
const SOLVER_LABEL: &str = "acme.cert-manager.io/http01-solver";
const ENTRY_POINTS_ANNOTATION: &str = "traefik.ingress.kubernetes.io/router.entrypoints";
const TRAEFIK_CONTROLLER: &str = "traefik.io/ingress-controller";

/// A kind of class, and how its objects say that they are edgepod's.
struct ClassKind {
    kind: &'static str,
    controller_field: &'static str,
    our_controller: &'static str,
}

const INGRESS_CLASS: ClassKind = ClassKind {
    kind: "IngressClass",
    controller_field: "controller",
    our_controller: names::INGRESS_CONTROLLER,
};

const GATEWAY_CLASS: ClassKind = ClassKind {
    kind: "GatewayClass",
    controller_field: "controllerName",
    our_controller: names::GATEWAY_CONTROLLER,
};

impl ClassKind {
    fn controller<'a>(&self, inventory: &'a Inventory, name: &str) -> Option<&'a str> {
        let class = inventory.find(self.kind, &Key::new("", name))?;
        class["spec"][self.controller_field].as_str()
    }

    fn is_ours(&self, inventory: &Inventory, name: &str) -> bool {
        self.controller(inventory, name) == Some(self.our_controller)
    }

    /// edgepod need not be installed yet, so its class is supposed if it is not there.
    fn provide(&self, inventory: &mut Inventory, name: &str, flag: &str) -> anyhow::Result<()> {
        let kind = self.kind;
        match self.controller(inventory, name) {
            Some(controller) => ensure!(
                controller == self.our_controller,
                "{kind} {name} belongs to {controller}; name edgepod's with {flag}"
            ),
            None => {
                let spec = json!({self.controller_field: self.our_controller});
                let class = json!({"kind": kind, "metadata": {"name": name}, "spec": spec});
                inventory.suppose("(supposed)", class);
            }
        }
        Ok(())
    }
}

pub fn move_ingresses(migration: &mut Migration, options: &Options) -> anyhow::Result<()> {
    let ours = &options.ingress_class;
    INGRESS_CLASS.provide(&mut migration.inventory, ours, "--ingress-class-name")?;
    for (id, ingress) in migration.inventory.copies_of_kind("Ingress") {
        let origin = origin_of_ingress(&migration.inventory, &ingress);
        let class = origin.class.as_deref();
        if class.is_some_and(|class| INGRESS_CLASS.is_ours(&migration.inventory, class)) {
            continue;
        }
        if let Some(remark) = reason_to_stay(&ingress, class, options) {
            migration.remark(&id, remark);
            continue;
        }

        let inventory = &mut migration.inventory;
        inventory.edit(&id, &json!({"spec": {"ingressClassName": ours}}));
        // The API server wants the two to agree. Left out, the annotation would outlast an apply
        // wherever another tool wrote it.
        if annotation(&ingress, CLASS_ANNOTATION).is_some() {
            inventory.annotate(&id, CLASS_ANNOTATION, ours);
        }
        if options.is_internal(&origin) {
            inventory.annotate(&id, names::LAN, "only");
            migration.remark(&id, Remark::MarkedInternal);
        }
        report_manager(migration, &id, &ingress);
        migration.origins.insert(id, origin);
    }
    Ok(())
}

fn origin_of_ingress(inventory: &Inventory, ingress: &Value) -> Origin {
    let class = written_class(ingress).or_else(|| default_class(inventory));
    let may_be_traefik = class.is_none_or(|class| {
        class.contains("traefik")
            || INGRESS_CLASS.controller(inventory, class) == Some(TRAEFIK_CONTROLLER)
    });
    let entry_points = annotation(ingress, ENTRY_POINTS_ANNOTATION).unwrap_or_default();
    let entry_points = entry_points.split(',').map(str::trim);
    Origin {
        class: class.map(str::to_owned),
        entry_points: entry_points
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect(),
        may_be_traefik,
    }
}

/// An Ingress with no class is taken to be the old controller's, even if edgepod's class has become
/// a default too.
fn default_class(inventory: &Inventory) -> Option<&str> {
    let (id, _) = inventory
        .of_kind(INGRESS_CLASS.kind)
        .filter(|(_, class)| annotation(class, DEFAULT_CLASS_ANNOTATION) == Some("true"))
        .min_by_key(|(id, _)| INGRESS_CLASS.is_ours(inventory, &id.key.name))?;
    Some(&id.key.name)
}

fn reason_to_stay(object: &Value, class: Option<&str>, options: &Options) -> Option<Remark> {
    if !options.moves(class) {
        return Some(Remark::OtherClass);
    }
    if label(object, SOLVER_LABEL).is_some() {
        return Some(Remark::Solver);
    }
    // An edit could replace the very field that cannot be read, and with it a guard.
    let collection = Snapshot::collection_of(object)?;
    let error = Snapshot::default()
        .insert_manifest(collection, object)
        .err()?;
    let why = error.to_string();
    Some(Remark::Unreadable { why })
}

/// A Gateway that is edgepod's already is changed only if `--public` names it.
pub fn move_gateways(migration: &mut Migration, options: &Options) -> anyhow::Result<()> {
    let ours = &options.gateway_class;
    GATEWAY_CLASS.provide(&mut migration.inventory, ours, "--gateway-class-name")?;
    for (id, gateway) in migration.inventory.copies_of_kind("Gateway") {
        if is_our_gateway(&migration.inventory, &gateway) {
            if options.public.contains(&id.key) {
                mark_gateway(migration, &id, options);
            }
            continue;
        }
        let class = gateway["spec"]["gatewayClassName"].as_str();
        if let Some(remark) = reason_to_stay(&gateway, class, options) {
            migration.remark(&id, remark);
            continue;
        }
        let fields = json!({"spec": {"gatewayClassName": ours}});
        migration.inventory.edit(&id, &fields);
        mark_gateway(migration, &id, options);
        remove_old_settings(migration, &id, &gateway["spec"]);
        report_manager(migration, &id, &gateway);
    }
    Ok(())
}

pub fn is_our_gateway(inventory: &Inventory, gateway: &Value) -> bool {
    let class = gateway["spec"]["gatewayClassName"].as_str();
    class.is_some_and(|class| GATEWAY_CLASS.is_ours(inventory, class))
}

/// Makes a Gateway public or internal.
pub fn mark_gateway(migration: &mut Migration, id: &Id, options: &Options) {
    let inventory = &mut migration.inventory;
    if !options.public.contains(&id.key) {
        inventory.annotate(id, names::LAN, "only");
        let gateway = id.key.clone();
        migration.remark(id, Remark::Internal { gateway });
        return;
    }
    inventory.annotate(id, names::PUBLISH_HTTPS, "true");
    let lan = inventory
        .get(id)
        .and_then(|gateway| annotation(gateway, names::LAN));
    if lan.map(str::trim) == Some("only") {
        inventory.annotate(id, names::LAN, "true");
    }
    if inventory.is_changed(id) {
        migration.remark(id, Remark::Public);
    }
}

/// edgepod would not serve a Gateway that has either.
fn remove_old_settings(migration: &mut Migration, id: &Id, spec: &Value) {
    if !items(&spec["addresses"]).is_empty() {
        let fields = json!({"spec": {"addresses": []}});
        migration.inventory.edit(id, &fields);
        let field = "spec.addresses";
        migration.remark(id, Remark::FieldRemoved { field });
    }
    if !spec["infrastructure"]["parametersRef"].is_null() {
        let fields = json!({"spec": {"infrastructure": {"parametersRef": null}}});
        migration.inventory.edit(id, &fields);
        let field = "spec.infrastructure.parametersRef";
        migration.remark(id, Remark::FieldRemoved { field });
    }
}

pub fn require_public_gateways(migration: &Migration, options: &Options) -> anyhow::Result<()> {
    let inventory = &migration.inventory;
    for key in &options.public {
        let Some(gateway) = inventory.find("Gateway", key) else {
            let gateways = inventory.of_kind("Gateway");
            let known = gateways.map(|(id, _)| &id.key).join(", ");
            if known.is_empty() {
                bail!("--public {key} names no Gateway, and none was read");
            }
            bail!("--public {key} names no Gateway; these were read: {known}");
        };
        ensure!(
            is_our_gateway(inventory, gateway),
            "--public {key} names a Gateway that does not move: --from leaves its class out, or it \
             cannot be read"
        );
    }
    Ok(())
}

/// A slip in `--internal` would publish what was to stay off the internet. Once the move is done
/// nothing has the old names, so it is an error only while something moves.
pub fn require_internal_names(migration: &Migration) -> anyhow::Result<()> {
    let mut moving = migration.inventory.all().map(|(id, _)| id);
    if !moving.any(|id| id.kind != "Gateway" && migration.inventory.is_changed(id)) {
        return Ok(());
    }
    for remark in &migration.remarks.general {
        if matches!(remark, Remark::UnusedName { flag, .. } if *flag == INTERNAL_FLAG) {
            bail!("{remark}; correct it, or leave it out");
        }
    }
    Ok(())
}

/// Call it before any class is changed.
pub fn report_unused_names(migration: &mut Migration, options: &Options) {
    let inventory = &migration.inventory;
    let mut used = BTreeSet::new();
    for (id, object) in inventory.all() {
        let origin = match id.kind.as_str() {
            "Ingress" => origin_of_ingress(inventory, object),
            "IngressRoute" => Origin::of_ingress_route(object),
            _ => continue,
        };
        used.extend(origin.class);
        used.extend(origin.entry_points);
    }
    for (_, gateway) in inventory.of_kind("Gateway") {
        let class = gateway["spec"]["gatewayClassName"].as_str();
        used.extend(class.map(str::to_owned));
    }
    for (flag, names) in [
        ("--from", &options.from),
        (INTERNAL_FLAG, &options.internal),
    ] {
        for name in names.iter().filter(|name| !used.contains(*name)) {
            let name = name.clone();
            let remark = Remark::UnusedName { flag, name };
            migration.remarks.general.push(remark);
        }
    }
}

/// Says so if something would write the old class back.
fn report_manager(migration: &mut Migration, id: &Id, object: &Value) {
    let owners = items(&object["metadata"]["ownerReferences"]);
    let manager = if let Some(owner) = owners.iter().find(|owner| owner["controller"] == true) {
        let parts = [&owner["kind"], &owner["name"]];
        parts.iter().filter_map(|part| part.as_str()).join(" ")
    } else if label(object, "kustomize.toolkit.fluxcd.io/name").is_some() {
        "Flux".into()
    } else if annotation(object, "argocd.argoproj.io/tracking-id").is_some() {
        "Argo CD".into()
    } else if label(object, names::MANAGED_BY) == Some("Helm") {
        "Helm".into()
    } else {
        return;
    };
    migration.remark(id, Remark::Managed { manager });
}
