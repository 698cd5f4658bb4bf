//! The controller: watches feed one translation, whose result feeds the data plane and the reconcilers.
//!
//! Everything here runs in one task, so state is shared without locks.

pub mod access;
mod cloudflareds;
mod dns;
mod events;
mod lookups;
mod tenancy;
mod tunnel_status;
pub mod tunnels;
mod writes;

pub use cloudflareds::remove_workloads;

use crate::api::names;
use crate::cloudflare::{self, mark::Owner};
use crate::cluster::connect::{Connection, Locator};
use crate::cluster::watch::Cache;
use crate::dataplane::DataPlane;
use crate::model::{Fault, Key};
use crate::telemetry::{logs::OnChange, metrics};
use crate::translate::{self, Metadata, Snapshot, Translation, translate};
use access::{Access, AccessWatcher};
use lookups::Resolver;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Its `owner_id` is filled in once the cluster is known.
    pub translation: translate::Settings,
    pub cluster_name: Option<String>,
    pub account_id: Option<String>,
    pub deletion_limits: cloudflare::dns::Limits,
    /// How often Cloudflare is read again when nothing has changed here.
    pub resync: Duration,
}

/// One moment of the cluster, and what follows from it.
pub struct View {
    pub snapshot: Snapshot,
    pub translation: Translation,
    pub owner: Owner,
}

pub struct Controller<'a> {
    pub settings: Settings,
    pub locator: Locator,
    pub access: AccessWatcher,
    pub plane: &'a DataPlane,
    /// After it, only endpoints and routes are followed, for the requests that are still draining.
    pub stop: &'a CancellationToken,
}

/// What each reconciler is given.
#[derive(Clone)]
struct Context<'a> {
    kube: &'a kube::Client,
    settings: &'a Settings,
    cloudflare: &'a AccessWatcher,
    plane: &'a DataPlane,
    views: watch::Receiver<Arc<View>>,
    accesses: watch::Receiver<Access>,
}

impl Context<'_> {
    fn current(&mut self) -> (Arc<View>, Access) {
        (self.views.borrow_and_update().clone(), self.accesses.borrow_and_update().clone())
    }

    async fn changed_or(&mut self, deadline: Option<Instant>) {
        tokio::select! {
            _ = self.views.changed() => {}
            _ = self.accesses.changed() => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
    }
}

impl Settings {
    pub fn owner(&self, snapshot: &Snapshot) -> Option<Owner> {
        let uid = snapshot.namespaces.get(&Key::new("", "kube-system"))?.metadata.uid.as_deref()?;
        Some(Owner::new(self.cluster_name.as_deref(), uid))
    }

    pub fn view(&self, snapshot: Snapshot) -> Option<View> {
        let owner = self.owner(&snapshot)?;
        let settings = translate::Settings { owner_id: owner.id.clone(), ..self.translation.clone() };
        Some(View { translation: translate(&snapshot, &settings), snapshot, owner })
    }

    pub fn install(&self) -> Key {
        self.translation.own(names::INSTALL)
    }

    fn is_uninstalled(&self, snapshot: &Snapshot) -> bool {
        snapshot
            .installs
            .get(&self.install())
            .is_some_and(|install| install.metadata.annotation(names::UNINSTALLED).is_some())
    }
}

impl Controller<'_> {
    /// Never returns. A lost API server is looked for again while the data plane goes on as it is.
    pub async fn run(&self) {
        let resolver = Resolver::default();
        let control = async {
            let mut log = OnChange::default();
            loop {
                match self.locator.connect().await {
                    Ok(connection) => {
                        log.clear();
                        tracing::info!(url = %connection.url, "connected to the API server");
                        self.control(&connection, &resolver).await;
                    }
                    Err(why) => {
                        log.warn(&why);
                        self.plane.hindrance.send_replace(Some(why));
                        sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        };
        tokio::join!(control, resolver.run(), self.access.run(self.settings.resync));
    }

    /// Returns when the connection is lost.
    async fn control(&self, connection: &Connection, resolver: &Resolver) {
        let cache = Cache::new(connection.client.clone());
        let follow = async {
            let mut next = std::pin::pin!(self.next_view(&cache, resolver));
            let first = loop {
                match timeout(Duration::from_secs(2), &mut next).await {
                    Ok(view) => break view,
                    Err(_) => self
                        .plane
                        .hindrance
                        .send_replace(Some(format!("waiting to list {}", cache.unsynced().join(", ")))),
                };
            };
            let views = watch::Sender::new(first);
            let translate = async {
                loop {
                    views.send_replace(self.next_view(&cache, resolver).await);
                }
            };
            let (kube, accesses) = (&connection.client, self.access.subscribe());
            let context = Context {
                kube,
                settings: &self.settings,
                cloudflare: &self.access,
                plane: self.plane,
                views: views.subscribe(),
                accesses,
            };
            tokio::join!(translate, self.stop.run_until_cancelled(reconcile(context)))
        };
        let touch = async {
            let (mut verdicts, mut accesses, mut lookups) =
                (self.plane.verdicts.subscribe(), self.access.subscribe(), resolver.subscribe());
            loop {
                tokio::select! {
                    _ = verdicts.changed() => cache.touch(),
                    _ = accesses.changed() => cache.touch(),
                    _ = lookups.changed() => cache.touch(),
                }
            }
        };
        tokio::select! {
            why = connection.lost() => tracing::warn!("lost the API server at {} ({why}); traffic goes on with the last configuration", connection.url),
            _ = async { tokio::join!(cache.run(&self.settings.translation.namespace), follow, touch) } => {}
        }
    }

    /// Translates the next state of the cluster and hands its model to the data plane.
    async fn next_view(&self, cache: &Cache, resolver: &Resolver) -> Arc<View> {
        loop {
            let mut snapshot = cache.next().await;
            let access = self.access.subscribe().borrow().clone();
            snapshot.lookups = resolver.subscribe().borrow().clone();
            snapshot.zones = access.reach.as_ref().ok().map(|reach| Arc::new(reach.zones.clone()));
            snapshot.verdicts = self.plane.verdicts.borrow().clone();
            let started = Instant::now();
            let Some(mut view) = self.settings.view(snapshot) else { continue };
            let took = started.elapsed();
            metrics::translation();
            if resolver.follow(&view.translation.external_names).await {
                cache.touch();
                continue;
            }
            let mut model = std::mem::take(&mut view.translation.model);
            self.plane.desired.borrow().iter().for_each(|before| model.keep_last_good_rules(before));
            if self.settings.is_uninstalled(&view.snapshot) {
                model.connectors.clear();
            }
            if self.plane.desired.borrow().as_deref() != Some(&model) {
                self.plane.desired.send_replace(Some(Arc::new(model)));
            }
            self.plane.hindrance.send_replace(
                default_tunnel_fault(&self.settings, &view).or(access.reach.err()).map(|fault| fault.message),
            );
            // Under a flood of changes, this batches them and leaves half the time to everything else.
            sleep(took).await;
            return Arc::new(view);
        }
    }
}

fn default_tunnel_fault(settings: &Settings, view: &View) -> Option<Fault> {
    let default = settings.translation.default_tunnel().of(crate::model::Kind::CloudflareTunnel);
    view.translation.faults.iter().find(|(source, _)| *source == default).map(|(_, fault)| fault.clone())
}

/// Runs everything that writes, except while the install is marked as uninstalled.
async fn reconcile(mut context: Context<'_>) {
    let settings = context.settings;
    loop {
        while settings.is_uninstalled(&context.current().0.snapshot) {
            dns::report_uninstalled(&mut context).await;
            context.changed_or(Some(Instant::now() + Duration::from_secs(2))).await;
        }
        let each = context.clone();
        let reconcilers = async {
            tokio::join!(
                writes::run(each.clone()),
                events::run(each.clone()),
                tenancy::run(each.clone()),
                tunnels::run(each.clone()),
                cloudflareds::run(each.clone()),
                dns::run(each),
            )
        };
        tokio::select! {
        _ = reconcilers => {}
        _ = context.views.wait_for(|view| settings.is_uninstalled(&view.snapshot)) => {} }
    }
}
