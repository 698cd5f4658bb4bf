//! Which pod should lead, and what the leader runs.

use super::access_policies::AccessPolicies;
use super::balancers::Balancers;
use super::children;
use super::cloudflareds::Cloudflareds;
use super::context::{Context, Moment};
use super::deep_hostnames::DeepHostnames;
use super::dns::Dns;
use super::driver::{Reconciler, drive};
use super::events::Events;
use super::handoff::HandoffSteps;
use super::mesh::MeshMember;
use super::reservations::Reservations;
use super::settings::{Role, Settings};
use super::spare::Spare;
use super::tenancy::Tenancy;
use super::tunnels::{KnownIds, Tunnels, UnusedTokens};
use super::uninstalled::Uninstalled;
use super::view::View;
use super::writes::Writes;
use crate::api::edge_pod::Phase;
use crate::nodes::spare::EdgePods;
use futures::future::{FutureExt, LocalBoxFuture, join_all};

/// A pod takes the lead from one of a lower rank. Pods of other releases read these numbers.
#[derive(Clone, Copy)]
pub(super) enum Rank {
    /// An edge pod after a hand-off.
    Standby = 0,
    /// A controller pod, or a spare whose settings are the old ones.
    Deputy = 1,
    Edge = 2,
    /// An edge pod that cannot serve until something is written. It goes first, or an upgrade that
    /// changes ports would wait for ever on the pod that it replaces.
    WaitingEdge = 3,
}

pub(super) fn rank(settings: &Settings, pod_name: &str, view: &View) -> Rank {
    if settings.role == Role::Controller {
        return Rank::Deputy;
    }
    if view.handoff.phase == Phase::HandedOff {
        return Rank::Standby;
    }
    let pod = settings.translation.own(pod_name);
    if let Some(pods) = EdgePods::find(&view.snapshot, &pod.namespace)
        && pods.is_outdated_spare(&pod)
    {
        return Rank::Deputy;
    }
    match &view.whole.required_connector {
        Some(tunnel) if !view.whole.connectors.contains_key(tunnel) => Rank::WaitingEdge,
        _ => Rank::Edge,
    }
}

/// What the leader has to do.
#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Reconcile,
    /// The install is marked as uninstalled.
    SayUninstalled,
    /// A CRD has been deleted, so nothing could be recorded.
    AwaitCrds,
}

impl Duty {
    fn at(moment: &Moment, settings: &Settings) -> Self {
        let snapshot = &moment.view.snapshot;
        if !snapshot.lost_crds.is_empty() {
            Self::AwaitCrds
        } else if settings.is_uninstalled(snapshot) {
            Self::SayUninstalled
        } else {
            Self::Reconcile
        }
    }

    async fn perform(self, context: Context<'_>) {
        match self {
            Self::Reconcile => run_reconcilers(context).await,
            Self::SayUninstalled => start(Uninstalled(context), context).await,
            Self::AwaitCrds => std::future::pending().await,
        }
    }
}

/// Runs everything that writes.
pub(super) async fn reconcile(context: Context<'_>) {
    let mut moments = context.moments.subscribe();
    loop {
        let duty = Duty::at(&moments.borrow(), context.settings);
        // The duty is checked first, so that no reconciler acts on a moment that is not meant for it.
        tokio::select! {
            biased;
            _ = moments.wait_for(|moment| Duty::at(moment, context.settings) != duty) => {}
            () = duty.perform(context) => {}
        }
    }
}

async fn run_reconcilers(context: Context<'_>) {
    let known_ids = &KnownIds::new();
    let reservations = &Reservations::new();
    let writes = Writes {
        context,
        reservations,
    };
    let tunnels = Tunnels {
        context,
        known_ids,
        reservations,
    };
    join_all([
        start(writes, context),
        start(Events(context), context),
        start(Tenancy(context), context),
        start(tunnels, context),
        start(UnusedTokens { context, known_ids }, context),
        start(Balancers(context), context),
        start(AccessPolicies(context), context),
        start(Cloudflareds(context), context),
        start(HandoffSteps(context), context),
        start(Spare(context), context),
        start(MeshMember(context), context),
        start(Dns(context), context),
        start(DeepHostnames(context), context),
        children::keep_recorded(context).boxed_local(),
    ])
    .await;
}

/// The driver is boxed, since unoptimised code copies a future at each level that awaits it, and
/// runs out of stack.
fn start<'a>(
    reconciler: impl Reconciler<Moment> + 'a,
    context: Context<'a>,
) -> LocalBoxFuture<'a, ()> {
    drive(reconciler, context.kube, context.moments.subscribe()).boxed_local()
}
