//! Keeps the hand-off's workloads, and Gateways' Services, as the stored state wants them.

use super::{Context, Role, View, WRITE_RETRY};
use crate::api::condition::PENDING;
use crate::api::edge_pod::{Handoff, Phase, Stage};
use crate::api::names::{COMPONENT, INSTALL, MANAGED_BY, MANAGER, TENANT_ROLE};
use crate::cluster::{describe, values::tenant_fault, write::Handle};
use crate::handoff::workloads::{Maker, Workload, control_secret, control_service, gateway_service};
use crate::handoff::{CONTROL, CONTROLLER, proxy_name};
use crate::model::{Fault, Key, fingerprint};
use crate::translate::{Metadata, Snapshot};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;
use tokio::time::Instant;

/// After a write, the time that the cache gets to show it.
const CACHE_LAG: Duration = Duration::from_secs(3);

pub(super) struct Keeper<'a> {
    context: Context<'a>,
    /// What was last written to each object, by kind and key, and when.
    applied: HashMap<(String, Key), (u64, Instant, Value)>,
    /// Writes that failed, by their fingerprint. They wait before they are tried again.
    failed: HashMap<u64, (Instant, Fault)>,
    /// The chart's ClusterRole, which owns the workloads: it is the one thing that can own them in any namespace, and
    /// its deletion by `helm uninstall` takes every connector with it.
    owner: Option<Value>,
}

fn key_of(object: &Value) -> Key {
    Key::new(
        object["metadata"]["namespace"].as_str().unwrap_or_default(),
        object["metadata"]["name"].as_str().unwrap_or_default(),
    )
}

impl<'c> Keeper<'c> {
    pub fn new(context: Context<'c>) -> Self {
        Self { context, applied: HashMap::new(), failed: HashMap::new(), owner: None }
    }

    pub async fn keep(&mut self, view: &View, auto: bool, needs_canary: bool) -> Result<(), Fault> {
        let (settings, snapshot, handoff) = (self.context.settings, &view.snapshot, &view.handoff);
        let mut workloads = Vec::new();
        let gateways = view
            .translation
            .tunnels
            .iter()
            .flat_map(|(key, plan)| plan.proxy.gateways.iter().map(move |it| (key, plan, it)));
        let services: Vec<_> =
            gateways.clone().filter_map(|(tunnel, plan, gateway)| gateway_service(tunnel, plan, gateway)).collect();
        if needs_canary || !handoff.tunnels.is_empty() || !services.is_empty() {
            let Some(maker) = self.prepare(snapshot).await? else { return Ok(()) };
            workloads.extend(needs_canary.then(|| maker.canary()));
            let is_leaving = snapshot.deployments.contains_key(&settings.translation.own(CONTROLLER))
                && handoff.phase != Phase::Edge;
            workloads.extend(
                (!handoff.tunnels.is_empty() && (auto || is_leaving))
                    .then(|| maker.controller(settings.handoff.controller_replicas)),
            );
            workloads.extend(
                handoff
                    .tunnels
                    .iter()
                    .filter_map(|it| Some(maker.proxy(&it.key(), view.translation.tunnels.get(&it.key())?))),
            );
        }
        let mut outcome = self.scale_edge(snapshot, handoff).await;
        let is_abandoned =
            |key: Key| handoff.tunnels.iter().any(|it| it.stage == Stage::FallingBack && proxy_name(&it.key()) == key);
        for workload in workloads.iter().filter(|workload| !is_abandoned(key_of(&workload.deployment))) {
            outcome = outcome.and(self.make(snapshot, workload).await);
        }
        self.keep_services(snapshot, &services).await;
        let objects = workloads.iter().map(|workload| &workload.deployment).chain(&services);
        let mut wanted: BTreeSet<_> =
            objects.map(|object| (object["kind"].as_str().unwrap_or_default(), key_of(object))).collect();
        // While a Gateway has no valid listener, its Service holds its address.
        wanted.extend(gateways.map(|(.., gateway)| ("Service", gateway.service.clone())));
        let deployments = snapshot.deployments.iter().map(|(key, it)| ("apps/v1", "Deployment", key, &it.metadata));
        for (api_version, kind, key, metadata) in
            deployments.chain(snapshot.services.iter().map(|(key, it)| ("v1", "Service", key, &it.metadata)))
        {
            let is_ours = matches!(metadata.label(COMPONENT), Some("canary" | "controller" | "proxy"))
                && metadata.label(MANAGED_BY) == Some(MANAGER);
            if is_ours && !metadata.is_terminating() && !wanted.contains(&(kind, key.clone())) {
                self.applied.retain(|(_, applied), _| applied != key);
                outcome = outcome.and(
                    Handle::new(self.context.kube, api_version, kind, key)
                        .delete(metadata.uid.clone())
                        .await
                        .map_err(|error| tenant_fault(&error)),
                );
            }
        }
        outcome
    }

    /// A refusal is one Gateway's trouble, not the hand-off's.
    async fn keep_services(&mut self, snapshot: &Snapshot, services: &[Value]) {
        let (owner, mut refused) = (self.owner.clone().unwrap_or_default(), BTreeMap::new());
        for service in services {
            let (key, asked) = (key_of(service), service["spec"]["clusterIP"].as_str());
            let existing = snapshot.services.get(&key);
            let address = existing.and_then(|it| it.spec.as_ref()?.cluster_ip.as_deref());
            let outcome = match existing {
                Some(it) if it.metadata.label(MANAGED_BY) != Some(MANAGER) => {
                    Err(Fault::new("NameConflict", "one of that name exists that edgepod did not make; rename either"))
                }
                // A cluster IP cannot be changed.
                Some(it) if asked.is_some() && asked != address => {
                    let handle = Handle::new(self.context.kube, "v1", "Service", &key);
                    handle.delete(it.metadata.uid.clone()).await.map_err(|error| tenant_fault(&error))
                }
                _ => self.apply(service.clone(), &owner, existing.is_some()).await.map(drop),
            };
            let awaits_binding = !snapshot.role_bindings.contains_key(&Key::new(&key.namespace, TENANT_ROLE));
            let is_news = |fault: &Fault| fault.reason != PENDING && !(fault.reason == "Forbidden" && awaits_binding);
            refused.extend(outcome.err().filter(is_news).map(|fault| (key, fault.message)));
        }
        crate::channel::update(self.context.refused_services, refused);
    }

    /// Makes what every workload needs. `None` until the cache shows it all.
    async fn prepare<'a>(&mut self, snapshot: &'a Snapshot) -> Result<Option<Maker<'a>>, Fault> {
        let (settings, kube) = (self.context.settings, self.context.kube);
        let no_chart = |why: String| {
            Fault::new("NotInstalled", format!("hand-off needs the chart's Deployment and ClusterRole: {why}"))
        };
        let (key, edge) = snapshot
            .edge_deployments
            .get_key_value(&settings.install())
            .ok_or_else(|| no_chart("the Deployment is missing".into()))?;
        if self.owner.is_none() {
            let role =
                Handle::new(kube, "rbac.authorization.k8s.io/v1", "ClusterRole", &Key::new("", INSTALL)).get().await;
            let role = role
                .map_err(|error| no_chart(describe(&error)))?
                .ok_or_else(|| no_chart("the ClusterRole is missing".into()))?;
            self.owner = Some(
                json!([{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": INSTALL, "uid": role.metadata.uid}]),
            );
        }
        let (control, port, owner) = (
            settings.translation.own(CONTROL),
            settings.handoff.control_address.port(),
            self.owner.clone().unwrap_or_default(),
        );
        self.apply(control_service(&key.namespace, port), &owner, snapshot.services.contains_key(&control)).await?;
        let Some(secret) = snapshot.secrets.get(&control) else {
            let mut secret =
                control_secret(&key.namespace).map_err(|error| Fault::new("NoCertificate", error.to_string()))?;
            secret["metadata"]["ownerReferences"] = owner;
            // Created, not applied: of two leaders in turn, the first one's key stands.
            return match Handle::new(kube, "v1", "Secret", &control).create(secret).await {
                Err(error) if !crate::cluster::has_code(&error, 409) => Err(tenant_fault(&error)),
                _ => Ok(None),
            };
        };
        let maker = || {
            let certificate = std::str::from_utf8(&secret.data.as_ref()?.get("tls.crt")?.0).ok()?;
            let address = snapshot.services.get(&control)?.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok()?;
            Some(Maker {
                namespace: &key.namespace,
                template: json!(edge.spec.as_ref()?.template),
                control: std::net::SocketAddr::new(address, port),
                certificate,
            })
        };
        Ok(maker())
    }

    async fn make(&mut self, snapshot: &Snapshot, workload: &Workload) -> Result<(), Fault> {
        let (key, owner) = (key_of(&workload.deployment), self.owner.clone().unwrap_or_default());
        let uid = self.apply(workload.deployment.clone(), &owner, snapshot.deployments.contains_key(&key)).await?;
        let owner = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": key.name, "uid": uid}]);
        for dependent in &workload.dependents {
            self.apply(dependent.clone(), &owner, true).await?;
        }
        Ok(())
    }

    /// Writes only what has changed or gone. Returns the object's UID.
    async fn apply(&mut self, mut object: Value, owner: &Value, present: bool) -> Result<Value, Fault> {
        object["metadata"]["ownerReferences"] = owner.clone();
        let (id, print) =
            ((object["kind"].as_str().unwrap_or_default().to_owned(), key_of(&object)), fingerprint(&object));
        if let Some((_, _, uid)) =
            self.applied.get(&id).filter(|(last, at, _)| *last == print && (present || at.elapsed() < CACHE_LAG))
        {
            return Ok(uid.clone());
        }
        let handle = Handle::new(self.context.kube, object["apiVersion"].as_str().unwrap_or_default(), &id.0, &id.1);
        self.failed.retain(|_, (at, _)| at.elapsed() < WRITE_RETRY);
        if let Some((_, fault)) = self.failed.get(&print) {
            return Err(fault.clone());
        }
        let applied = handle.apply(&object).await.map_err(|error| tenant_fault(&error));
        let uid = json!(
            applied.inspect_err(|fault| drop(self.failed.insert(print, (Instant::now(), fault.clone()))))?.metadata.uid
        );
        self.applied.insert(id, (print, Instant::now(), uid.clone()));
        Ok(uid)
    }

    /// With no standby, the edge pod is there only while it is needed. The chart then leaves `replicas` out.
    async fn scale_edge(&self, snapshot: &Snapshot, handoff: &Handoff) -> Result<(), Fault> {
        let (settings, key) = (self.context.settings, self.context.settings.install());
        let idle = handoff.phase == Phase::HandedOff && handoff.waiting_for.is_empty();
        let replicas = match snapshot.edge_deployments.get(&key).and_then(|edge| edge.spec.as_ref()?.replicas) {
            _ if settings.handoff.standby || settings.role != Role::Controller => return Ok(()),
            Some(1..) if idle => 0,
            Some(0) if !idle => 1,
            _ => return Ok(()),
        };
        let scaled = Handle::new(self.context.kube, "apps/v1", "Deployment", &key)
            .patch(&json!({"spec": {"replicas": replicas}}))
            .await;
        scaled.map(drop).map_err(|error| tenant_fault(&error))
    }
}
