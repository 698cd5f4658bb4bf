//! The controller: it turns the state of the cluster into a model for the data plane, and into
//! writes to Kubernetes and Cloudflare.
//!
//! ```text
//! watches ───────┐                      ┌─▶ this pod's data plane, and the proxies
//! lookups ───────┼─▶ translator ─▶ View ┤
//! certificates ──┤                      └─▶ leader ─▶ driver ─▶ one reconciler for each kind
//! token ─────────┘
//! ```
//!
//! Every pod translates, and only the leader writes. Everything here runs in one task, so state is
//! shared without locks.

mod access_policies;
mod applier;
mod balancers;
mod certificates;
mod children;
mod cloudflareds;
mod context;
mod deep_hostnames;
mod dns;
mod driver;
mod events;
mod handoff;
mod installed;
mod journal;
mod leader;
pub mod lookups;
mod mesh;
mod proxies;
mod report;
mod reservations;
mod settings;
mod spare;
mod tenancy;
pub mod token;
mod translator;
pub mod tunnels;
mod uninstalled;
mod view;
mod writes;

pub use cloudflareds::remove_workloads;
pub use settings::{HandoffSettings, Role, Settings};
pub use view::View;

use crate::cluster::connect::{Connection, Locator};
use crate::cluster::lease::Elector;
use crate::cluster::watch::Cache;
use crate::dataplane::DataPlane;
use crate::handoff::hub::Hub;
use crate::model::Model;
use crate::telemetry::logs::OnChange;
use context::{Context, Moment};
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;
use token::TokenWatcher;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use translator::{Extras, Translator};

/// On a small node the API server and Envoy share the CPUs. Watching and leading wait this long for
/// Envoy to start.
const HEAD_START: Duration = Duration::from_secs(1);
const RECONNECT_WAIT: Duration = Duration::from_secs(1);

pub struct Controller<'a> {
    pub settings: Settings,
    pub locator: Locator,
    /// This pod's name in the Lease.
    pub identity: &'a str,
    pub grant: TokenWatcher,
    pub hub: Hub,
    /// The model of every tunnel, as it was last shared out.
    pub last_whole: RefCell<Option<Arc<Model>>>,
    pub plane: &'a DataPlane,
    /// Once it is cancelled, only endpoints and routes are followed, for the requests that are
    /// still draining.
    pub stop: &'a CancellationToken,
    /// Cancelled once the Lease has been given up, after `stop`.
    pub released: &'a CancellationToken,
}

impl Controller<'_> {
    /// Never returns.
    pub async fn run(&self) {
        let extras = Extras::default();
        let serve_proxies = self.hub.serve(self.settings.handoff.control_address);
        tokio::join!(
            self.stay_connected(&extras),
            extras.resolver.run(),
            self.grant.run(self.settings.resync),
            self.stop.run_until_cancelled(serve_proxies),
        );
    }

    /// A lost API server is looked for again while the data plane goes on as it is.
    async fn stay_connected(&self, extras: &Extras) {
        let mut log = OnChange::default();
        loop {
            let connection = match self.locator.connect().await {
                Ok(connection) => connection,
                Err(why) => {
                    log.warn(&why);
                    self.plane.hindrance.send_replace(Some(why));
                    sleep(RECONNECT_WAIT).await;
                    continue;
                }
            };
            log.clear();
            tracing::info!(url = %connection.url, "connected to the API server");
            self.hub.connected(&connection.client);
            let why = tokio::select! {
                why = connection.lost() => why,
                () = self.control(&connection, extras) => "a watch could not start".into(),
            };
            tracing::warn!(
                "lost the API server at {} ({why}); traffic goes on with the last configuration",
                connection.url
            );
        }
    }

    /// Runs all that needs the API server, until what is known of the cluster may be out of date.
    async fn control(&self, connection: &Connection, extras: &Extras) {
        let started = CancellationToken::new();
        let cache = Cache::watching_after(
            connection.client.clone(),
            started.clone(),
            extras.survivors.clone(),
        );
        let translator = Translator {
            settings: &self.settings,
            locator: &self.locator,
            cloudflare: &self.grant,
            hub: &self.hub,
            plane: self.plane,
            last_whole: &self.last_whole,
            cache: &cache,
            extras,
            api_server: &connection.url,
            incremental: RefCell::default(),
            rest: Cell::default(),
        };
        let give_envoy_a_head_start = async {
            timeout(HEAD_START, self.plane.until_started()).await.ok();
            started.cancel();
        };
        let endless_tasks = async {
            tokio::join!(
                cache.run(&self.settings.translation.namespace),
                extras.reader.run(&connection.unshared),
                give_envoy_a_head_start,
                self.translate_and_lead(&translator, &connection.client, &started),
                translator.follow_other_inputs(),
            )
        };
        tokio::select! {
            biased;
            () = cache.outdated() => {}
            _ = endless_tasks => {}
        }
    }

    async fn translate_and_lead(
        &self,
        translator: &Translator<'_>,
        kube: &kube::Client,
        started: &CancellationToken,
    ) {
        let view = translator.first_view().await;
        let mut grants = self.grant.subscribe();
        let moments = watch::Sender::new(Moment {
            view,
            grant: grants.borrow_and_update().clone(),
            dns_rereads: 0,
        });
        let context = Context {
            kube,
            settings: &self.settings,
            cloudflare: &self.grant,
            plane: self.plane,
            hub: &self.hub,
            refused_services: &translator.extras.refused_services,
            moments: &moments,
        };
        let follow_views = async {
            loop {
                let view = translator.next_view().await;
                moments.send_modify(|moment| moment.view = view);
            }
        };
        let follow_grants = async {
            while grants.changed().await.is_ok() {
                let grant = grants.borrow_and_update().clone();
                moments.send_modify(|moment| moment.grant = grant);
            }
        };
        let lead = async {
            started.cancelled().await;
            self.lead_until_stopped(context).await;
        };
        tokio::join!(follow_views, follow_grants, lead);
    }

    async fn lead_until_stopped(&self, context: Context<'_>) {
        let rank = || {
            let moment = context.moments.borrow();
            leader::rank(&self.settings, self.identity, &moment.view) as u8
        };
        let namespace = &self.settings.translation.namespace;
        let elector = Elector::new(context.kube, namespace, self.identity, rank);
        let lead = elector.lead(|| leader::reconcile(context));
        self.stop.run_until_cancelled(lead).await;
        elector.release().await;
        self.released.cancel();
    }
}
