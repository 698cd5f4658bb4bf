//! Finds out what guards an Ingress would get, for the cases in which it has no rule to carry them.

use super::traefik::Router;
use crate::model::hostname::Host;
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::policy::Demand;
use crate::model::route::Action;
use crate::translate::annotations::{Balance, DnsChoice, Publish};
use crate::translate::read::ingress::rule_maker::RuleMaker;
use crate::translate::read::ingress::strrl::Options;
use crate::translate::read::offer::{Content, HttpRules, LanWish, Offer, Offerer};
use crate::translate::read::reader::Reader;
use crate::translate::read::section::{Entrance, Group};
use std::rc::Rc;
use std::sync::Arc;

pub fn is_guarded(reader: &mut Reader, ingress: &Rc<Offerer>, host: &Host) -> bool {
    ingress.login.is_required
        || !ingress.login.policies.is_empty()
        || ingress.lan != LanWish::Everywhere
        || !demands(reader, ingress, host).is_empty()
}

/// All that Middlewares and [`super::apply`] demand of any path of the hostname.
pub fn demands(reader: &mut Reader, ingress: &Rc<Offerer>, host: &Host) -> Vec<Arc<Demand>> {
    let options = &Options::default();
    let everything = Matcher::for_path(PathMatch::segments("/"));
    let router = &Router::read(reader, ingress);
    let maker = RuleMaker {
        ingress,
        options,
        router,
    };
    let rule = maker.rule(everything, Action::Respond(404));
    let content = Content::Http(HttpRules {
        rules: maker.finish(reader, vec![rule]),
        ..HttpRules::default()
    });
    let tunnel = reader.settings.default_tunnel();
    let section = reader.section(Entrance::Tunnel(tunnel.clone()), &tunnel, &Group::Ingresses);
    let dns = DnsChoice {
        publish: Publish::No,
        takeover: None,
        balance: Balance::Unsaid,
    };

    let mut offer = Offer::new(host.clone(), &Rc::new(section), ingress, &dns, content);
    super::apply(reader, &mut offer);
    let rules = offer.rules().iter();
    rules.flat_map(|rule| rule.demands()).cloned().collect()
}
