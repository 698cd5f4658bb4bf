//! The limits on hostnames and routes.
//!
//! Every hostname gets a copy of the rules of the wildcards that cover it, so a few small objects
//! could otherwise ask for millions of routes.

use super::volume::{MAX_HOSTNAMES, MAX_ROUTES, Volume, Volumes};
use crate::model::fault::ServingFault;
use crate::model::hostname::Host;
use crate::model::route::Rule;
use crate::model::weight;
use crate::model::{Key, Source};
use crate::translate::read::offer::{Content, Offer};
use crate::translate::read::section::EntranceKind;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub type Refused = BTreeMap<Source, ServingFault>;

/// What counts of one offer.
struct Load<'a> {
    object: &'a Source,
    created: i64,
    tunnel: &'a Key,
    section: usize,
    host: &'a Host,
    routes: usize,
}

/// Orders objects. The highest is the first to be refused. Each is weighed by what it has written
/// itself, since anyone's hostnames add to the copies of a wildcard's rules.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Heaviness {
    namespace: usize,
    object: usize,
    created: i64,
}

/// Each kind of entrance has the whole of the limits, since it serves the same objects again.
pub fn refused_objects(offers: &[Offer]) -> (Refused, Volumes) {
    let mut weights: HashMap<*const Rule, usize> = HashMap::new();
    let mut by_kind_of_entrance: BTreeMap<EntranceKind, Vec<Load>> = BTreeMap::new();
    for offer in offers {
        // A listener's own hostname is never refused.
        if !matches!(offer.content, Content::Http(_)) || offer.is_placeholder() {
            continue;
        }
        let mut routes = 0;
        for rule in offer.rules() {
            let weight = weights.entry(Arc::as_ptr(rule));
            routes += *weight.or_insert_with(|| weight::of_rule(rule));
            if offer.may_be_closed() || !rule.demands().is_empty() {
                routes += weight::of_fence(rule);
            }
        }
        let kind = EntranceKind::from(offer.entrance());
        by_kind_of_entrance.entry(kind).or_default().push(Load {
            object: &offer.by.source,
            created: offer.by.created,
            tunnel: &offer.section.tunnel,
            section: offer.section.id,
            host: &offer.host,
            routes,
        });
    }
    let mut refused = Refused::new();
    let mut volumes = Volumes::default();
    for (kind, loads) in by_kind_of_entrance {
        let mut volume = Volume::default();
        for load in &loads {
            volume.count(load.host, load.routes);
        }
        if !volume.surely_fits() {
            refused.extend(judge(&loads));
        }
        volumes.0.insert(kind, volume);
    }
    (refused, volumes)
}

fn judge(loads: &[Load]) -> Refused {
    let mut refused = Refused::new();
    let mut tally = Tally::default();
    for object in lightest_first(loads) {
        for load in &object {
            tally.add(load);
        }
        if let Some(fault) = tally.excess(&object) {
            for load in &object {
                tally.remove(load);
            }
            refused.insert(object[0].object.clone(), fault);
        }
    }
    refused
}

/// The loads of each object.
fn lightest_first<'a>(loads: &'a [Load<'a>]) -> Vec<Vec<&'a Load<'a>>> {
    let mut namespaces: HashMap<&str, usize> = HashMap::new();
    let mut objects: BTreeMap<&Source, Vec<&Load>> = BTreeMap::new();
    for load in loads {
        *namespaces.entry(&load.object.key.namespace).or_default() += load.routes.max(1);
        objects.entry(load.object).or_default().push(load);
    }
    let mut objects: Vec<_> = objects.into_values().collect();
    objects.sort_by_cached_key(|loads| Heaviness {
        namespace: namespaces[&*loads[0].object.key.namespace],
        object: loads.iter().map(|load| load.routes.max(1)).sum(),
        created: loads[0].created,
    });
    objects
}

/// Counts the hostnames and routes that Envoy would be given, copies included.
#[derive(Default)]
struct Tally<'a> {
    routes: usize,
    hostnames: HashMap<&'a Key, usize>,
    /// By section, since only hostnames of one section inherit from one another.
    patterns: HashMap<(usize, Host), Pattern>,
}

#[derive(Default)]
struct Pattern {
    offers: usize,
    /// The routes that are written for this very pattern.
    routes: usize,
    /// The offered hostnames that it covers, itself among them.
    covered: usize,
}

impl<'a> Tally<'a> {
    fn add(&mut self, load: &Load<'a>) {
        let pattern = self.pattern(load, load.host.clone());
        pattern.offers += 1;
        pattern.routes += load.routes;
        let is_new = pattern.offers == 1;
        let copies = pattern.covered;
        self.routes += load.routes * copies;
        if !is_new {
            return;
        }
        *self.hostnames.entry(load.tunnel).or_default() += 1;
        for covering in load.host.and_wider() {
            let pattern = self.pattern(load, covering);
            pattern.covered += 1;
            let inherited = pattern.routes;
            self.routes += inherited;
        }
    }

    /// Undoes [`Self::add`].
    fn remove(&mut self, load: &Load<'a>) {
        let pattern = self.pattern(load, load.host.clone());
        pattern.offers -= 1;
        pattern.routes -= load.routes;
        let was_last = pattern.offers == 0;
        let copies = pattern.covered;
        self.routes -= load.routes * copies;
        if !was_last {
            return;
        }
        *self.hostnames.entry(load.tunnel).or_default() -= 1;
        for covering in load.host.and_wider() {
            let pattern = self.pattern(load, covering);
            pattern.covered -= 1;
            let inherited = pattern.routes;
            self.routes -= inherited;
        }
    }

    fn pattern(&mut self, load: &Load, host: Host) -> &mut Pattern {
        self.patterns.entry((load.section, host)).or_default()
    }

    /// The limit that is passed, now that `latest` has been added.
    fn excess(&self, latest: &[&Load]) -> Option<ServingFault> {
        let mut tunnels = latest.iter().map(|load| load.tunnel);
        if let Some(full) = tunnels.find(|tunnel| self.hostnames[tunnel] > MAX_HOSTNAMES) {
            return Some(ServingFault::TooManyHostnames {
                tunnel: full.clone(),
                limit: MAX_HOSTNAMES,
            });
        }
        if self.routes > MAX_ROUTES {
            return Some(ServingFault::TooManyRoutes {
                routes: self.routes,
                limit: MAX_ROUTES,
            });
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;
    use std::collections::BTreeSet;

    fn host(text: &str) -> Host {
        Host::parse(Some(text)).unwrap()
    }

    fn load<'a>(object: &'a Source, tunnel: &'a Key, host: &'a Host, routes: usize) -> Load<'a> {
        Load {
            object,
            created: 0,
            tunnel,
            section: 0,
            host,
            routes,
        }
    }

    #[test]
    fn the_tally_counts_each_rule_once_for_every_hostname_that_it_covers() {
        let tunnel = Key::new("a", "tunnel");
        let object = tunnel.of(Kind::Ingress);
        let hosts = [
            "*",
            "*.com",
            "*.a.com",
            "a.com",
            "b.a.com",
            "c.b.a.com",
            "b.org",
        ]
        .map(host);
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..500 {
            let mut loads = Vec::new();
            for _ in 0..10 {
                let host = random.choice(&hosts).unwrap();
                loads.push(load(&object, &tunnel, host, random.usize(..4)));
            }
            let (kept, taken_out) = loads.split_at(random.usize(..=10));
            let mut tally = Tally::default();
            for load in &loads {
                tally.add(load);
            }
            for load in taken_out {
                tally.remove(load);
            }

            let offered: BTreeSet<_> = kept.iter().map(|load| load.host).collect();
            let copies = |load: &Load| offered.iter().filter(|host| load.host.covers(host)).count();
            let routes: usize = kept.iter().map(|load| load.routes * copies(load)).sum();
            assert_eq!(tally.hostnames[&tunnel], offered.len());
            assert_eq!(tally.routes, routes);
        }
    }

    /// An Ingress with `count` hostnames, each with `routes` routes.
    struct Written {
        object: Source,
        hosts: Vec<Host>,
        routes: usize,
    }

    /// An `N` in `pattern` stands for each hostname's number.
    fn ingress(namespace: &str, name: &str, pattern: &str, count: usize, routes: usize) -> Written {
        let numbered = |number: usize| host(&pattern.replace('N', &number.to_string()));
        Written {
            object: Key::new(namespace, name).of(Kind::Ingress),
            hosts: (0..count).map(numbered).collect(),
            routes,
        }
    }

    fn refused(ingresses: &[Written]) -> Vec<String> {
        let tunnel = Key::new("a", "tunnel");
        let mut loads = Vec::new();
        for ingress in ingresses {
            for host in &ingress.hosts {
                loads.push(load(&ingress.object, &tunnel, host, ingress.routes));
            }
        }
        let refused = judge(&loads);
        refused
            .keys()
            .map(|object| object.key.to_string())
            .collect()
    }

    #[test]
    fn the_heaviest_object_of_the_heaviest_namespace_gives_way() {
        let wildcard = |routes| ingress("a", "wild", "*.com", 1, routes);
        let hosts = |count| ingress("b", "hosts", "N.com", count, 1);
        assert!(refused(&[wildcard(12), hosts(3000)]).is_empty());
        assert_eq!(refused(&[wildcard(12), hosts(5000)]), ["b/hosts"]);
        assert_eq!(refused(&[wildcard(501), hosts(200)]), ["a/wild"]);

        let two_halves_outweigh_one_whole = [
            ingress("a", "large", "N.a.org", 10_000, 1),
            ingress("b", "one", "N.b.org", 6000, 1),
            ingress("b", "two", "N.c.org", 6000, 1),
        ];
        assert_eq!(refused(&two_halves_outweigh_one_whole), ["b/two"]);
    }
}
