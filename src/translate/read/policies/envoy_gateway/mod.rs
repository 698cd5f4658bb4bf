//! Envoy Gateway's policies are not honoured. One that guards closes its targets, and any other is
//! reported.
//!
//! Only an offer's own objects count. So a policy for one of Envoy Gateway's Gateways does not touch
//! a route that is also attached to one of ours.

pub mod index;

use super::waivers::Waivers;
use crate::model::fault::RoutePolicyFault;
use crate::model::{Fault, Source};
use crate::translate::read::offer::Offer;
use crate::translate::read::reader::Reader;
use index::{Effect, Naming};

pub(super) fn apply(reader: &mut Reader, offer: &mut Offer) {
    let by = offer.by.clone();
    for (object, listener) in by.objects_and_listeners() {
        for naming in reader.envoy_policies.namings_of(object) {
            if naming.listener.is_none() || naming.listener.as_deref() == listener {
                refuse(reader, offer, object, naming);
            }
        }
    }
}

/// Only the target can waive a policy, so a route cannot undo its Gateway's.
fn refuse(reader: &mut Reader, offer: &mut Offer, target: &Source, naming: Naming) {
    let waivers = Waivers::of(reader.snapshot, target);
    let waiver = format!("{}/{}", naming.kind, naming.policy.name);
    let cause = Fault::from(RoutePolicyFault::OfEnvoyGateway {
        kind: naming.kind,
        policy: naming.policy,
    });
    if naming.effect == Effect::Shapes {
        waivers.warn(reader, &waiver, cause);
        return;
    }
    let Some(unmet) = waivers.close(reader, &waiver, cause.clone()) else {
        return;
    };
    offer.demand(&unmet);
    if *target != offer.by.source {
        let cause = Box::new(cause.within(target));
        reader.fault(&offer.by.source, RoutePolicyFault::Closes { cause });
    }
}
