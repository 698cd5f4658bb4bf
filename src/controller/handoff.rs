//! Steps the hand-off, and keeps its workloads as the stored state wants them.

use super::{Context, Role, View};
use crate::api::edge_pod::{EdgePod, Handoff, Phase, Placement, Policy, Stage};
use crate::api::names::{COMPONENT, INSTALL};
use crate::cloudflare::tunnel::drop_connector;
use crate::cluster::write::{self, Handle};
use crate::cluster::{describe, values::tenant_fault};
use crate::handoff::machine::{self, Sight, TunnelSight};
use crate::handoff::workloads::{Maker, Workload, control_secret, control_service};
use crate::handoff::{CONTROL, CONTROLLER, hub::Hearsay, proxy_name};
use crate::model::{Fault, Key, Kind, fingerprint};
use crate::telemetry::logs::OnChange;
use crate::translate::{Metadata, Snapshot, write::Write};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;
use tokio::time::Instant;

const TICK: Duration = Duration::from_millis(500);
/// After a write, the time that the cache gets to show it.
const CACHE_LAG: Duration = Duration::from_secs(3);

const RETRY: Duration = Duration::from_secs(3);

struct Reconciler<'a> {
    context: Context<'a>,
    /// What was last written to each object, by kind and key, and when.
    applied: HashMap<(String, Key), (u64, Instant, Value)>,
    /// Writes that failed, by their fingerprint. They wait before they are tried again.
    failed: HashMap<u64, (Instant, Fault)>,
    log: OnChange,
    /// The chart's ClusterRole, which owns the workloads: it is the one thing that can own them in any namespace, and
    /// its deletion by `helm uninstall` takes every connector with it.
    owner: Option<Value>,
    /// Why the workloads could not be made.
    trouble: Option<String>,
}

pub(super) async fn run(context: Context<'_>) {
    let mut reconciler = Reconciler {
        context,
        applied: HashMap::new(),
        failed: HashMap::new(),
        log: OnChange::default(),
        owner: None,
        trouble: None,
    };
    loop {
        let (view, _) = reconciler.context.current();
        let busy = match view.snapshot.installs.get(&reconciler.context.settings.install()) {
            Some(install) => reconciler.step(&view, install).await,
            None => false,
        };
        drop(view);
        reconciler.context.changed_or(busy.then(|| Instant::now() + TICK)).await;
    }
}

fn is_rolled_out(deployment: &Deployment) -> bool {
    let (status, wanted) = (
        deployment.status.clone().unwrap_or_default(),
        deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1),
    );
    status.available_replicas >= Some(wanted.max(1))
}

/// Why the API server refuses its pods, if it does.
fn pod_refusal(deployment: &Deployment) -> Option<String> {
    let mut conditions = deployment.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True")?.message.clone()
}

fn mention(policies: &[String]) -> String {
    if policies.is_empty() { String::new() } else { format!("; see NetworkPolicy {}", policies.join(", ")) }
}

fn key_of(object: &Value) -> Key {
    Key::new(
        object["metadata"]["namespace"].as_str().unwrap_or_default(),
        object["metadata"]["name"].as_str().unwrap_or_default(),
    )
}

impl Reconciler<'_> {
    /// Returns whether there is anything to watch over.
    async fn step(&mut self, view: &View, install: &EdgePod) -> bool {
        let (settings, old) = (&self.context.settings.handoff, view.handoff.clone());
        let auto = install.spec.handoff.unwrap_or(settings.policy) == Policy::Auto;
        let sight = self.look(view, auto).await;
        let mut new = machine::next(&old, &sight);
        for placement in old.tunnels.iter().filter(|it| it.stage == Stage::FallingBack) {
            if new.stage(&placement.key()).is_none()
                && let Err(why) = self.abandon(view, placement).await
            {
                new = Handoff {
                    waiting_for: format!("the broken proxies to be taken off the tunnel: {why}"),
                    ..old.clone()
                };
                tokio::time::sleep(RETRY).await;
                break;
            }
        }
        new.observed_generation = install.metadata.generation.unwrap_or_default();
        if let Some(trouble) = &self.trouble {
            self.log.warn(trouble);
            new.waiting_for = format!("its workloads to be made: {trouble}");
        }
        let wanted = sight.tunnels.iter().any(|tunnel| tunnel.wanted);
        if install.status.as_ref().is_none_or(|status| status.handoff.as_ref() != Some(&new)) {
            self.store(install, &old, &new).await;
        }
        // Workloads follow what is stored, never what is only decided.
        let needs_canary = sight.tunnels.iter().any(|tunnel| tunnel.wanted && old.stage(&tunnel.key).is_none());
        self.trouble = self.keep_workloads(view, auto, needs_canary).await.err().map(|fault| fault.message);
        wanted || !old.tunnels.is_empty() || self.trouble.is_some()
    }

    async fn store(&self, install: &EdgePod, old: &Handoff, new: &Handoff) {
        let source = install.metadata.key().of(Kind::EdgePod);
        let Some(write) = Write::status(&source, &install.metadata, &json!({}), &json!({"handoff": new})) else {
            return;
        };
        if write::perform(self.context.kube, &write).await.is_err() {
            return;
        }
        tracing::info!(phase = ?new.phase, waiting_for = new.waiting_for, "hand-off");
        if new.phase == Phase::FallingBack && old.phase != Phase::FallingBack {
            let fault = Fault::new(
                "FallingBack",
                "the proxies are gone, or cannot reach Cloudflare or their backends; the edge pod takes the traffic back",
            );
            write::warning_event(self.context.kube, &source, install.metadata.uid.as_deref(), &fault).await.ok();
        }
    }

    /// A proxy that is cut off cannot say goodbye, and Cloudflare would go on using it.
    async fn abandon(&self, view: &View, placement: &Placement) -> Result<(), String> {
        let (tunnel, context) = (placement.key(), &self.context);
        if view.snapshot.deployments.contains_key(&proxy_name(&tunnel)) {
            Handle::new(context.kube, "apps/v1", "Deployment", &proxy_name(&tunnel))
                .delete(None)
                .await
                .map_err(|error| describe(&error))?;
        }
        let Some(status) = view.snapshot.tunnels.get(&tunnel).and_then(|tunnel| tunnel.status.as_ref()) else {
            return Ok(());
        };
        for connector in &placement.connectors {
            match drop_connector(&context.cloudflare.client, &status.memory, connector).await {
                Err(error) if error.is_transient() => return Err(error.to_string()),
                Err(error) => tracing::warn!(%tunnel, "cannot take a proxy's connector off the tunnel: {error}"),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    async fn look(&self, view: &View, auto: bool) -> Sight {
        let (context, mut tunnels) = (&self.context, Vec::new());
        for (key, plan) in
            view.translation.tunnels.iter().filter(|(key, _)| view.whole.connectors.contains_key(&key.to_string()))
        {
            let hearsay = context.hub.hearsay(key);
            let proven = if view.handoff.stage(key) == Some(Stage::Proving) {
                self.proof(&view.snapshot, key, &hearsay, auto).await
            } else {
                Err("to be made".into())
            };
            tunnels.push(TunnelSight {
                key: key.clone(),
                wanted: auto || plan.proxy.dedicated,
                proven,
                lost: hearsay.lost,
                was_connected: hearsay.was_connected,
                connectors: hearsay.connector_ids,
                needs_node: plan.proxy.needs_node,
                own_connector: context.plane.connectors.borrow().get(&key.to_string()).copied(),
            });
        }
        let controller = view.snapshot.deployments.get(&context.settings.translation.own(CONTROLLER));
        Sight {
            auto,
            network_healthy_for: context.hub.network_healthy_for(),
            settle: context.settings.handoff.settle,
            controller_available: controller.is_some_and(|deployment| {
                deployment.status.as_ref().is_some_and(|status| status.available_replicas > Some(0))
            }),
            tunnels,
            now: jiff::Timestamp::now().as_second(),
        }
    }

    async fn proof(&self, snapshot: &Snapshot, tunnel: &Key, hearsay: &Hearsay, auto: bool) -> Result<(), String> {
        let name = proxy_name(tunnel);
        let deployment = snapshot.deployments.get(&name);
        if let Some(backend) = hearsay.blocked.first() {
            let policies = self.policies(BTreeSet::from([&*tunnel.namespace, &*backend.service.namespace])).await;
            let cure = if policies.is_empty() {
                "check the pod network".into()
            } else {
                format!("let them through NetworkPolicy {}", policies.join(", "))
            };
            return Err(format!("to reach {}, as the edge pod does; {cure}", String::from(backend.clone())));
        }
        match deployment.and_then(|deployment| pod_refusal(deployment)) {
            Some(refusal) => Err(format!("to be admitted: {refusal}")),
            None if hearsay.serving > 0 && auto && !hearsay.reaches_controller => {
                let policies = self
                    .policies(BTreeSet::from([&*tunnel.namespace, &self.context.settings.translation.namespace]))
                    .await;
                Err(format!("to reach a pod of Deployment {CONTROLLER}{}", mention(&policies)))
            }
            None if hearsay.serving > 0 && deployment.is_some_and(|deployment| is_rolled_out(deployment)) => Ok(()),
            None => {
                // A policy that denies egress keeps a proxy from even reporting.
                let policies = self.policies(BTreeSet::from([&*tunnel.namespace])).await;
                Err(format!("to run and connect; see Deployment {name}{}", mention(&policies)))
            }
        }
    }

    async fn policies(&self, namespaces: BTreeSet<&str>) -> Vec<String> {
        let mut names = Vec::new();
        for namespace in namespaces {
            let listed = kube::Api::<NetworkPolicy>::namespaced(self.context.kube.clone(), namespace)
                .list_metadata(&Default::default())
                .await;
            names.extend(listed.into_iter().flatten().map(|policy| policy.metadata.key().to_string()));
        }
        names
    }

    async fn keep_workloads(&mut self, view: &View, auto: bool, needs_canary: bool) -> Result<(), Fault> {
        let (settings, snapshot, handoff) = (self.context.settings, &view.snapshot, &view.handoff);
        let mut workloads = Vec::new();
        if needs_canary || !handoff.tunnels.is_empty() {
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
        let objects = workloads.iter().flat_map(|workload| workload.dependents.iter().chain([&workload.deployment]));
        let wanted: BTreeSet<_> =
            objects.map(|object| (object["kind"].as_str().unwrap_or_default(), key_of(object))).collect();
        let deployments = snapshot.deployments.iter().map(|(key, it)| ("apps/v1", "Deployment", key, &it.metadata));
        for (api_version, kind, key, metadata) in
            deployments.chain(snapshot.services.iter().map(|(key, it)| ("v1", "Service", key, &it.metadata)))
        {
            let is_ours = matches!(metadata.label(COMPONENT), Some("canary" | "controller" | "proxy"))
                && metadata.label(crate::api::names::MANAGED_BY) == Some(crate::api::names::MANAGER);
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
            let present = dependent["kind"] != "Service" || snapshot.services.contains_key(&key_of(dependent));
            self.apply(dependent.clone(), &owner, present).await?;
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
        self.failed.retain(|_, (at, _)| at.elapsed() < RETRY);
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
