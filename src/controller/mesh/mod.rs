//! Keeps edgepod in a Consul mesh: asks Consul every few seconds, and stores what has changed.

mod consul;
mod leaf;

use super::context::{Context, Moment};
use super::driver::{Entry, Inputs, Next, Reconciler, WRITE_RETRY};
use crate::api::names::{MANAGED_BY, MANAGER};
use crate::cluster::{describe, write::Handle};
use crate::model::Fault;
use crate::model::fault::MeshFault;
use crate::model::membership::{ENTRY, Membership, SECRET};
use crate::translate::Mesh;
use crate::translate::read::mesh::MeshPlan;
use consul::Consul;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use leaf::Facts;
use serde_json::json;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct MeshMember<'a>(pub Context<'a>);

impl Reconciler<Moment> for MeshMember<'_> {
    type Object = ();
    type State = ();

    fn list(&self, moment: &Moment) -> Vec<Entry<()>> {
        let secret = self.0.settings.translation.own(SECRET);
        let is_stored = moment.view.snapshot.secrets.contains_key(&secret);
        if moment.view.translation.mesh.is_none() && !is_stored {
            return Vec::new();
        }
        Entry::single()
    }

    fn new_state(&self, _: &Moment, (): &()) {}

    fn inputs(&self, moment: &Moment, (): &(), (): &()) -> Inputs {
        let plan = moment.view.translation.mesh.as_ref();
        Inputs::these(&plan.map(|plan| (&plan.api, &plan.in_use)))
    }

    async fn reconcile(&self, moment: &Moment, (): &(), (): &mut ()) -> Next {
        let settings = &self.0.settings.translation;
        let key = settings.own(SECRET);
        let handle = Handle::new(self.0.kube, "v1", "Secret", &key);
        let (Some(mesh), Some(plan)) = (&settings.mesh, &moment.view.translation.mesh) else {
            return match handle.delete(None).await {
                Ok(()) => Next::Idle,
                Err(_) => Next::After(WRITE_RETRY),
            };
        };
        if plan.api.as_ref().is_err_and(Fault::is_pending) {
            return Next::After(INTERVAL);
        }

        let mut membership = plan.stored.clone();
        let outcome = self.refresh(&mut membership, mesh, plan, moment).await;
        membership.fault = outcome.err().map(|error| {
            let fault = unavailable(&error, &membership, mesh);
            (fault.reason().to_owned(), fault.message())
        });
        if membership != plan.stored {
            let content = ByteString(json!(membership).to_string().into());
            let secret = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": SECRET, "labels": {MANAGED_BY: MANAGER}},
                "data": {ENTRY: content},
            });
            if let Err(error) = handle.apply(&secret).await {
                tracing::warn!("cannot store the mesh's certificate: {}", describe(&error));
            }
        }
        Next::After(INTERVAL)
    }
}

impl MeshMember<'_> {
    /// What was learnt before an error stays in `membership`.
    async fn refresh(
        &self,
        membership: &mut Membership,
        mesh: &Mesh,
        plan: &MeshPlan,
        moment: &Moment,
    ) -> anyhow::Result<()> {
        let api = plan.api.as_ref().map_err(Fault::clone)?;
        let consul = Consul::new(api, &moment.view.whole, &self.0.settings.ca_bundle);
        consul.check_leader().await?;

        // The roots are read second, so that they include the one that has signed the leaf.
        let offered = consul.leaf(&mesh.service).await?;
        let roots = consul.roots().await?;
        leaf::check(&offered, &roots)?;
        membership.roots = roots;
        let stored = membership.leaf.as_ref().and_then(Facts::of);
        let is_replaced = match (stored, Facts::of(&offered)) {
            (Some(stored), Some(offered)) => stored.gives_way_to(&offered, Timestamp::now()),
            _ => true,
        };
        if is_replaced {
            membership.leaf = Some(offered);
        }

        // One service that cannot be asked about keeps its last verdict, and holds up no other's.
        membership
            .denied
            .retain(|service| plan.in_use.contains(service));
        let mut outcome = Ok(());
        for service in &plan.in_use {
            match consul.denies(&mesh.service, service).await {
                Ok(true) => _ = membership.denied.insert(service.clone()),
                Ok(false) => _ = membership.denied.remove(service),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }
}

fn unavailable(error: &anyhow::Error, membership: &Membership, mesh: &Mesh) -> Fault {
    let consequence = match membership.leaf.as_ref().and_then(Facts::of) {
        None => "no Service of the mesh is served until it gives a certificate".into(),
        Some(Facts { ends, .. }) if ends > Timestamp::now() => {
            format!("the last certificate serves until {ends}")
        }
        Some(Facts { ends, .. }) => {
            format!("the last certificate ended at {ends}, so sidecars refuse new connections")
        }
    };
    let why = format!("Consul at {} cannot be used: {error:#}", mesh.address);
    MeshFault::Unavailable { why, consequence }.into()
}
