//! One Envoy's stream.
//!
//! A push makes before it breaks: new clusters and their endpoints, then listeners, then their
//! certificates, filters and routes, and only then are old clusters removed. So no route ever names
//! what is not there.

use super::subscription::{Leftovers, Subscription};
use super::{Answer, Push, Server};
use crate::envoy::{Config, Resources};
use crate::telemetry::metrics;
use envoy_types::pb::envoy::config::{cluster, core, endpoint, listener, route};
use envoy_types::pb::envoy::extensions::transport_sockets::tls;
use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse,
};
use tokio::sync::mpsc::UnboundedSender;
use tonic::{Status, Streaming};

type Replies = UnboundedSender<Result<DeltaDiscoveryResponse, Status>>;

/// Carries the server's pushes to one Envoy, until that closes its stream.
pub async fn run(server: Server, mut requests: Streaming<DeltaDiscoveryRequest>, replies: Replies) {
    let mut session = Session::new();
    let mut latest = server.latest.subscribe();
    latest.mark_changed();
    // A push is carried to its end before the next is taken up, so that steady change cannot starve
    // the routes.
    let mut current: Option<Push> = None;
    loop {
        let mut complaint = None;
        tokio::select! {
            request = requests.message() => {
                let Ok(Some(request)) = request else {
                    return;
                };
                complaint = session.receive(request);
            }
            Ok(()) = latest.changed(), if current.is_none() => {
                current.clone_from(&latest.borrow_and_update());
            }
        }
        let Some(push) = &current else {
            continue;
        };
        if complaint.is_some() || session.advance(&push.config, &replies) {
            let number = push.number;
            server.answer.send_replace(Answer { number, complaint });
            current = None;
        }
    }
}

struct Session {
    clusters: Subscription,
    endpoints: Subscription,
    listeners: Subscription,
    routes: Subscription,
    secrets: Subscription,
    filters: Subscription,
}

impl Session {
    fn new() -> Self {
        Self {
            clusters: Subscription::to_all::<cluster::v3::Cluster>("clusters"),
            endpoints: Subscription::by_name::<endpoint::v3::ClusterLoadAssignment>("endpoints"),
            listeners: Subscription::to_all::<listener::v3::Listener>("listeners"),
            routes: Subscription::by_name::<route::v3::RouteConfiguration>("routes"),
            secrets: Subscription::by_name::<tls::v3::Secret>("secrets"),
            filters: Subscription::by_name::<core::v3::TypedExtensionConfig>("filters"),
        }
    }

    /// Returns Envoy's complaint, if the request is one.
    fn receive(&mut self, request: DeltaDiscoveryRequest) -> Option<String> {
        let subscriptions = [
            &mut self.clusters,
            &mut self.endpoints,
            &mut self.listeners,
            &mut self.routes,
            &mut self.secrets,
            &mut self.filters,
        ];
        let subscription = subscriptions
            .into_iter()
            .find(|subscription| subscription.type_url == request.type_url)?;
        let complaint = subscription.receive(request)?;
        metrics::xds_rejection();
        Some(complaint)
    }

    /// Sends whatever may be sent now. Returns whether Envoy has all of `config`.
    fn advance(&mut self, config: &Config, replies: &Replies) -> bool {
        use Leftovers::{Keep, Remove};
        let step = |subscription: &mut Subscription, wanted: &Resources, leftovers: Leftovers| {
            if let Some(response) = subscription.update(wanted, leftovers) {
                // A closed stream shows as the end of the requests.
                replies.send(Ok(response)).ok();
            }
            subscription.has(wanted)
        };
        // Envoy answers for a new cluster only once it has that cluster's endpoints, so the two go
        // together.
        let has_clusters = step(&mut self.clusters, &config.clusters, Keep);
        let has_routes = self.clusters.was_sent(&config.clusters)
            && step(&mut self.endpoints, &config.endpoints, Keep)
            && has_clusters
            && step(&mut self.listeners, &config.listeners, Remove)
            && step(&mut self.secrets, &config.secrets, Keep)
            && step(&mut self.filters, &config.filters, Keep)
            && step(&mut self.routes, &config.routes, Keep);
        if !has_routes {
            return false;
        }
        // Envoy may never ask for these, so nothing waits for them.
        step(&mut self.routes, &config.retired_routes, Keep);
        step(&mut self.clusters, &config.clusters, Remove)
    }
}
