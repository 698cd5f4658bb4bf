//! Raises an Event on each object whose hostname has no certificate at Cloudflare.
//!
//! It is no fault of the translation's, since only Cloudflare knows whether the zone has an advanced
//! certificate, and the hostname is served either way.

use super::context::{Context, Moment};
use super::driver::{Entry, Inputs, Next, Reconciler};
use super::events::REPEAT;
use crate::cloudflare::probe;
use crate::cluster::write::warning_event;
use crate::model::dns::{Zone, certifies, zone_of};
use crate::model::fault::DiagnosisFault;
use crate::model::{Source, hostname::Host};
use std::collections::{BTreeMap, BTreeSet};
use tokio::time::Instant;

pub(super) struct DeepHostnames<'a>(pub Context<'a>);

type Mention = (Source, Host);

impl Reconciler<Moment> for DeepHostnames<'_> {
    type Object = Zone;
    /// When each was last judged.
    type State = BTreeMap<Mention, Instant>;

    fn list(&self, moment: &Moment) -> Vec<Entry<Zone>> {
        let deep = too_deep(moment).map(|(zone, _)| (&zone.id, zone));
        let zones = BTreeMap::from_iter(deep).into_values();
        zones.map(|zone| Entry::new(zone.clone(), zone)).collect()
    }

    fn new_state(&self, _: &Moment, _: &Zone) -> Self::State {
        BTreeMap::new()
    }

    fn inputs(&self, moment: &Moment, zone: &Zone, _: &Self::State) -> Inputs {
        Inputs::these(&too_deep_in(moment, zone))
    }

    async fn reconcile(&self, moment: &Moment, zone: &Zone, judged: &mut Self::State) -> Next {
        let mut due = too_deep_in(moment, zone);
        judged.retain(|mention, at| due.contains(mention) && at.elapsed() < REPEAT / 2);
        due.retain(|mention| !judged.contains_key(mention));
        if due.is_empty() {
            return Next::After(REPEAT);
        }
        let certified = match probe::certified_names(&self.0.cloudflare.client, &zone.id).await {
            Err(error) if error.is_transient() => return Next::RetrySlowly,
            outcome => outcome,
        };
        for (source, host) in due {
            judged.insert((source.clone(), host.clone()), Instant::now());
            let fault = match &certified {
                Ok(names) if names.iter().any(|name| certifies(name, &host)) => continue,
                Ok(_) => DiagnosisFault::too_deep(&host, zone, None),
                Err(error) => DiagnosisFault::too_deep(&host, zone, Some(error.fault())),
            };
            let uid = moment.view.snapshot.uid(&source);
            warning_event(self.0.kube, &source, uid, &fault).await.ok();
        }
        Next::After(REPEAT)
    }
}

/// The public hostnames that the free certificate of their zone does not cover.
fn too_deep(moment: &Moment) -> impl Iterator<Item = (&Zone, Mention)> {
    let view = &moment.view;
    let zones = view
        .snapshot
        .zones
        .as_deref()
        .map_or(&[][..], Vec::as_slice);
    view.translation.published.iter().filter_map(|part| {
        // No zone has fewer than two labels, so most hostnames need no search.
        let may_be_deep = part.host.as_str().matches('.').count() > 2;
        if !may_be_deep || part.is_lan_only || part.is_placeholder {
            return None;
        }
        let zone = zone_of(zones, part.host.as_str())?;
        let mention = (part.source.clone(), part.host.clone());
        (!zone.has_free_certificate_for(&part.host)).then_some((zone, mention))
    })
}

fn too_deep_in(moment: &Moment, wanted: &Zone) -> BTreeSet<Mention> {
    let in_zone = too_deep(moment).filter(|(zone, _)| zone.id == wanted.id);
    in_zone.map(|(_, mention)| mention).collect()
}
