//! Reads policies, in each of their spellings, into the rules that they are for.
//!
//! Nothing is dropped in silence. What cannot be honoured goes through [`Waivers`], which reports it
//! and says whether it closes what it guards.

pub mod endpoint;
pub mod envoy_gateway;
pub mod foreign;
pub mod nginx;
pub mod probe;
pub mod ranges;
pub mod route_policy;
pub mod traefik;
pub mod waivers;

use super::offer::Offer;
use super::reader::Reader;
use crate::model::Source;

/// Every offer of every kind comes through here, once all have been made.
pub(super) fn apply_to_all(reader: &mut Reader) {
    let mut offers = std::mem::take(&mut reader.offers);
    for offer in &mut offers {
        apply(reader, offer);
    }
    reader.offers = offers;
}

/// Applies what is asked of whole objects: of the offer's own, and of its parents.
fn apply(reader: &mut Reader, offer: &mut Offer) {
    foreign::apply(reader, offer);
    traefik::refuse_elsewhere(reader, offer);
    route_policy::apply(reader, offer);
    envoy_gateway::apply(reader, offer);
}

/// Whether a policy that may be a guard names the object.
pub(super) fn may_guard(reader: &Reader, object: &Source) -> bool {
    reader.route_policies.any_names(object)
        || reader.envoy_policies.any_guards(object)
        || foreign::guards(reader.snapshot, object)
}
