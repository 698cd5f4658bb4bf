//! Runs the translation on each new state of the cluster, and shares out the model that it makes.

use super::certificates::{Patience, Reader};
use super::lookups::Resolver;
use super::proxies;
use super::settings::{Role, Settings};
use super::token::{Grant, TokenWatcher};
use super::view::View;
use crate::channel;
use crate::cluster::connect::Locator;
use crate::cluster::watch::{Cache, Followed, Survivors};
use crate::dataplane::DataPlane;
use crate::handoff::{CONTROL, hub::Hub, placement};
use crate::model::edge_news::EdgeNews;
use crate::model::{DRY_RUN, Fault, Key, Kind, Model, Verdicts};
use crate::telemetry::metrics;
use crate::translate::Snapshot;
use crate::translate::incremental::{Extent, Incremental};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// How often in a row a model is put off for new names and certificates. A stream of them must not
/// hold up the rest.
const MAX_WAITS: usize = 2;
/// How often a pod that has no view yet says what it is waiting for.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// How long the last model stays while the default tunnel's object is made again.
const REMAKING_PATIENCE: Duration = Duration::from_secs(15);
/// How long a view is kept from the reconcilers while Envoy takes its model.
const ENVOY_PATIENCE: Duration = Duration::from_millis(200);
/// Envoy builds a whole route table for each push. With a rest this many times as long, a flood of
/// changes keeps it busy for a quarter of the time.
const REST_PER_PUSH: u32 = 3;
const LONGEST_REST_FOR_ENVOY: Duration = Duration::from_millis(100);

/// What a translation reads beside the watched kinds. It outlives a lost API server.
#[derive(Default)]
pub(super) struct Extras {
    pub resolver: Resolver,
    pub reader: Reader,
    pub survivors: Survivors,
    /// Since when the default tunnel has been without its listener.
    default_tunnel_lost: Cell<Option<Instant>>,
    pub refused_services: watch::Sender<BTreeMap<Key, String>>,
}

pub(super) struct Translator<'a> {
    pub settings: &'a Settings,
    pub locator: &'a Locator,
    pub cloudflare: &'a TokenWatcher,
    pub hub: &'a Hub,
    pub plane: &'a DataPlane,
    pub last_whole: &'a RefCell<Option<Arc<Model>>>,
    pub cache: &'a Cache,
    pub extras: &'a Extras,
    pub api_server: &'a http::Uri,
    pub incremental: RefCell<Incremental>,
    /// The pause before the next translation.
    pub rest: Cell<Duration>,
}

impl Translator<'_> {
    /// Starts a translation whenever something changes that no watch reports. Never returns.
    pub async fn follow_other_inputs(&self) {
        let mut verdicts = self.plane.verdicts.subscribe();
        let mut connectors = self.plane.connectors.subscribe();
        let mut proxy_verdicts = self.hub.verdicts.subscribe();
        let mut edge_news = self.plane.edge_news.subscribe();
        let mut proxy_news = self.hub.edge_news.subscribe();
        let mut control_faults = self.hub.fault.subscribe();
        let mut grants = self.cloudflare.subscribe();
        let mut lookups = self.extras.resolver.subscribe();
        let mut readings = self.extras.reader.subscribe();
        let mut refused_services = self.extras.refused_services.subscribe();
        loop {
            tokio::select! {
                _ = verdicts.changed() => {}
                _ = connectors.changed() => {}
                _ = proxy_verdicts.changed() => {}
                _ = edge_news.changed() => {}
                _ = proxy_news.changed() => {}
                _ = control_faults.changed() => {}
                _ = grants.changed() => {}
                _ = lookups.changed() => {}
                _ = readings.changed() => {}
                _ = refused_services.changed() => {}
            }
            self.cache.touch();
        }
    }

    /// Meanwhile it tells the health check which kinds are still being listed.
    pub async fn first_view(&self) -> Arc<View> {
        let mut next_view = std::pin::pin!(self.next_view());
        loop {
            if let Ok(view) = timeout(PROGRESS_INTERVAL, &mut next_view).await {
                return view;
            }
            let hindrance = format!("waiting to list {}", self.cache.unsynced().join(", "));
            self.plane.hindrance.send_replace(Some(hindrance));
        }
    }

    /// Waits for the next state of the cluster, and hands its model to the data plane.
    pub async fn next_view(&self) -> Arc<View> {
        sleep(self.rest.take()).await;
        let mut snapshot = self.cache.next().await;
        let mut waits = 0;
        loop {
            self.locator.remembered.learn(&snapshot);
            let grant = self.cloudflare.grant();
            self.complete(&mut snapshot, &grant);

            let started = Instant::now();
            let Some(mut view) = self.translate(snapshot) else {
                snapshot = self.cache.next().await;
                continue;
            };
            let took = started.elapsed();
            let phase = format!("{:?}", view.handoff.phase);
            metrics::view(view.translation.faults.len(), phase);

            self.follow_endpoints(&view);
            let has_waited = self.follow_names_and_certificates(&view).await;
            if has_waited && waits < MAX_WAITS {
                waits += 1;
                self.cache.touch();
                snapshot = self.cache.next().await;
                continue;
            }

            self.finish_model(&mut view);
            self.share_out(&view);
            let fault = self.default_tunnel_fault(&view);
            let hindrance = fault.or(token_fault(&grant)).map(Fault::message);
            self.plane.hindrance.send_replace(hindrance);
            self.give_way_to_envoy(took).await;
            return Arc::new(view);
        }
    }

    /// The writes that follow a view would compete with Envoy for a small node's CPUs, so they wait
    /// until it has the model. The rest after that batches a flood of changes.
    async fn give_way_to_envoy(&self, translation_time: Duration) {
        let started = Instant::now();
        timeout(ENVOY_PATIENCE, self.plane.until_current())
            .await
            .ok();
        let for_envoy = (started.elapsed() * REST_PER_PUSH).min(LONGEST_REST_FOR_ENVOY);
        self.rest.set(for_envoy.max(translation_time));
    }

    fn translate(&self, snapshot: Snapshot) -> Option<View> {
        self.settings.view_by(snapshot, |snapshot, settings| {
            let mut incremental = self.incremental.borrow_mut();
            let (translation, extent) = incremental.translate(snapshot, settings);
            match extent {
                Extent::Nothing => {}
                Extent::SomeParts => metrics::partial_translation(),
                Extent::AllParts | Extent::Whole => metrics::translation(),
            }
            translation
        })
    }

    /// Adds to a snapshot what does not come from the watches.
    fn complete(&self, snapshot: &mut Snapshot, grant: &Grant) {
        snapshot.lookups = self.extras.resolver.lookups();
        snapshot.readings = self.extras.reader.readings();
        snapshot.refused_services = self.extras.refused_services.borrow().clone();
        snapshot.zones = match &grant.reach {
            Ok(reach) => Some(Arc::new(reach.zones.clone())),
            Err(_) => None,
        };
        snapshot.api_server = host_and_port(self.api_server);
        snapshot.node_ip = self.locator.node_ip;
        snapshot.verdicts = self.verdicts();
        snapshot.edge_news = self.edge_news();
        if let Some(last) = self.last_whole() {
            snapshot.running = last.connectors.clone();
        }
    }

    /// After a restart, the last model is the saved one.
    fn last_whole(&self) -> Option<Arc<Model>> {
        let last = self.last_whole.borrow().clone();
        last.or_else(|| self.plane.saved.borrow().clone())
    }

    /// This pod's connector is believed over the proxies', once it knows its rules. UDP is off if it
    /// is off for any of them.
    fn edge_news(&self) -> BTreeMap<String, EdgeNews> {
        let mut news = self.hub.edge_news.borrow().clone();
        for (tunnel, local) in &*self.plane.edge_news.borrow() {
            let believed = news.entry(tunnel.clone()).or_insert_with(|| local.clone());
            let no_udp = local.no_udp.or(believed.no_udp);
            if local.rules.is_some() {
                believed.clone_from(local);
            }
            believed.no_udp = no_udp;
        }
        news
    }

    /// What the proxies' Envoys and this pod's have refused.
    fn verdicts(&self) -> Verdicts {
        let mut verdicts = self.hub.verdicts.borrow().clone();
        let local = self.plane.verdicts.borrow();
        verdicts.rejected.extend(local.rejected.clone());
        verdicts.held.extend(local.held.clone());
        verdicts
    }

    fn follow_endpoints(&self, view: &View) {
        let control = self.settings.translation.own(CONTROL);
        self.cache.follow(Followed {
            backends: view.translation.followed.clone(),
            own: [control, Snapshot::api_service()],
        });
    }

    /// Returns whether there were new ones, which the view was translated without.
    async fn follow_names_and_certificates(&self, view: &View) -> bool {
        let patience = match *self.last_whole.borrow() {
            None => Patience::FirstModel,
            Some(_) => Patience::LaterModel,
        };
        let names = &view.translation.external_names;
        let references = &view.translation.references;
        let has_new_names = self.extras.resolver.follow(names).await;
        let has_new_references = self.extras.reader.follow(references, patience).await;
        has_new_names || has_new_references
    }

    /// Gives the model what the translation cannot know: the flags of this run, and the last model.
    fn finish_model(&self, view: &mut View) {
        let is_only_planned = self.cloudflare.client.is_dry_run()
            && self
                .default_tunnel_fault(view)
                .is_some_and(|fault| fault.reason() == DRY_RUN);
        let default = view
            .translation
            .tunnels
            .get(&self.settings.translation.default_tunnel());
        let is_meant_to_serve = default.is_none_or(|plan| plan.role.leads_to_envoy());
        let whole = Arc::make_mut(&mut view.whole);
        if is_only_planned {
            // A dry run makes no tunnel to connect to. Its work is done once it has said so.
            whole
                .required_connector
                .take_if(|tunnel| !whole.connectors.contains_key(tunnel));
        }

        let last = self.last_whole();
        self.plane.saved.send_replace(None);
        if let Some(last) = &last {
            whole.keep_last_good_rules(last);
            if is_meant_to_serve && self.awaits_default_tunnel(whole, last) {
                whole.clone_from(last);
            }
        }
        if self.settings.is_uninstalled(&view.snapshot) {
            whole.connectors.clear();
        }

        // The data plane keeps the model that it has if the next is equal, and one copy is enough.
        if let Some(last) = last
            && last == view.whole
        {
            view.whole = last;
        }
        self.last_whole.replace(Some(view.whole.clone()));
    }

    /// A new object has no port until one is recorded, and a model without it would stop the tunnel.
    fn awaits_default_tunnel(&self, model: &Model, last: &Model) -> bool {
        let lost = &self.extras.default_tunnel_lost;
        if !model.has_lost_required_tunnel(last) {
            lost.set(None);
            return false;
        }
        let since = lost.get().unwrap_or_else(Instant::now);
        lost.set(Some(since));
        self.cache.touch_soon();
        since.elapsed() < REMAKING_PATIENCE
    }

    /// Gives this pod's data plane and each tunnel's proxies their parts of the model.
    fn share_out(&self, view: &View) {
        let local_part = match self.settings.role {
            Role::Edge => {
                placement::for_edge(&view.whole, &view.handoff, &self.plane.connectors.borrow())
            }
            Role::Controller => Arc::new(placement::standby()),
        };
        channel::update(&self.plane.desired, Some(local_part));
        self.hub.brief(proxies::briefing(self.settings, view));
    }

    fn default_tunnel_fault<'v>(&self, view: &'v View) -> Option<&'v Fault> {
        let tunnel = self.settings.translation.default_tunnel();
        let tunnel = tunnel.of(Kind::CloudflareTunnel);
        let mut faults = view.translation.faults.iter();
        let (_, fault) = faults.find(|(source, _)| *source == tunnel)?;
        Some(fault)
    }
}

/// A missing API token is no hindrance to a tunnel that has its own.
fn token_fault(grant: &Grant) -> Option<&Fault> {
    match &grant.tunnel {
        Some(token) => token.as_ref().err(),
        None => grant.reach.as_ref().err(),
    }
}

fn host_and_port(url: &http::Uri) -> Option<(String, u16)> {
    let host = url.host()?.trim_matches(['[', ']']);
    Some((host.into(), url.port_u16().unwrap_or(443)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_servers_url_gives_a_host_and_a_port() {
        let cases = [
            ("https://10.0.0.1:6443", "10.0.0.1", 6443),
            ("https://[fd00::1]:6443", "fd00::1", 6443),
            ("https://api.example.com", "api.example.com", 443),
        ];
        for (url, host, port) in cases {
            let found = host_and_port(&url.parse().unwrap());
            assert_eq!(found, Some((host.into(), port)));
        }
    }
}
