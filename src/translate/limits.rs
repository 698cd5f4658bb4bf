//! Keeps what Envoy is given within bounds. Every host gets a copy of the rules of the wildcards that cover it, so a
//! few small objects could otherwise ask for millions of routes.

use super::{Pass, annotations::Publish, gateway, sites::Claim};
use crate::model::{Fault, Key, Source, hostname::Host, pattern};
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub const OVER_LIMIT: &str = "OverLimit";
const MAX_HOSTNAMES: usize = 20_000;
const MAX_ROUTES: usize = 50_000;
/// An object that brings more hostnames or routes than this gives way to all that do not.
const LARGE: usize = 1000;
/// So much of a compiled regular expression takes about as much memory as a route.
const INSTRUCTIONS_PER_ROUTE: u64 = 100;

/// One claim. Claims of the same site inherit from one another.
struct Part<'a> {
    tunnel: &'a Key,
    site: usize,
    claim: &'a Claim,
    routes: usize,
}

/// Returns the objects that are refused.
pub fn enforce(pass: &mut Pass, gateways: &mut gateway::Decisions) -> BTreeSet<Source> {
    // A Gateway's own address serves its listeners' claims, which are not all in a site.
    let mut refused = judge(pass.sites.iter().map(|site| (&site.tunnel, &site.claims[..])));
    refused.extend(judge(gateways.claims().map(|(tunnel, claims)| (tunnel, &claims[..]))));
    if refused.is_empty() {
        return BTreeSet::new();
    }
    for claims in pass.sites.iter_mut().map(|site| &mut site.claims).chain(gateways.claims().map(|(_, it)| it)) {
        let gone = claims.extract_if(.., |claim| !claim.placeholder && refused.contains_key(&claim.source));
        pass.undecided_hosts.extend(gone.filter(|claim| claim.dns.publish != Publish::No).map(|claim| claim.host));
    }
    refused.iter().for_each(|(source, why)| pass.fault(source, Fault::new(OVER_LIMIT, why)));
    refused.into_keys().collect()
}

fn judge<'a>(sites: impl Iterator<Item = (&'a Key, &'a [Claim])>) -> BTreeMap<Source, String> {
    let (mut sizes, mut parts) = (HashMap::new(), Vec::new());
    for (site, (tunnel, claims)) in sites.enumerate() {
        for claim in claims.iter().filter(|claim| !claim.placeholder) {
            let patterns = claim.rules.iter().flat_map(|rule| rule.matcher.patterns());
            let instructions = patterns.map(|it| *sizes.entry(it).or_insert_with(|| pattern::check(it).unwrap_or(0)));
            let routes = claim.rules.len() + (instructions.sum::<u64>() / INSTRUCTIONS_PER_ROUTE) as usize;
            parts.push(Part { tunnel, site, claim, routes });
        }
    }
    let copies = |part: &Part| if part.claim.host.wildcard_suffix().is_some() { parts.len() } else { 1 };
    if parts.len() <= MAX_HOSTNAMES && parts.iter().map(|part| part.routes * copies(part)).sum::<usize>() <= MAX_ROUTES
    {
        return BTreeMap::new();
    }
    let (mut all, mut objects) = (Tally::default(), BTreeMap::<_, Vec<_>>::new());
    for part in &parts {
        all.count(part, 1);
        objects.entry((part.claim.created, &part.claim.source)).or_default().push(part);
    }
    let mut objects = Vec::from_iter(objects);
    objects.sort_by_cached_key(|(_, parts)| {
        parts.iter().map(|part| (part.routes * all.hosts_under(part)).max(1)).sum::<usize>() > LARGE
    });
    let (mut served, mut refused) = (Tally::default(), BTreeMap::new());
    for ((_, source), parts) in objects {
        parts.iter().for_each(|part| served.count(part, 1));
        let full = parts.iter().find(|part| served.hostnames[part.tunnel] > MAX_HOSTNAMES as isize);
        let why = match full {
            Some(Part { tunnel, .. }) => {
                format!("tunnel {tunnel} would have over {MAX_HOSTNAMES} hostnames; use a wildcard, or another tunnel")
            }
            None if served.routes > MAX_ROUTES as isize => format!(
                "edgepod would have {} routes, and serves {MAX_ROUTES}; use fewer paths or smaller regular expressions, above all under a wildcard, whose rules count once for each hostname that it covers",
                served.routes
            ),
            None => continue,
        };
        parts.iter().for_each(|part| served.count(part, -1));
        refused.insert(source.clone(), format!("it is not served: with it, {why}"));
    }
    refused
}

#[derive(Default)]
struct Tally<'a> {
    routes: isize,
    hostnames: HashMap<&'a Key, isize>,
    hosts: HashMap<(usize, Host), Counts>,
}

#[derive(Default)]
struct Counts {
    claims: isize,
    /// Those written for it.
    routes: isize,
    /// The claimed hosts that it covers, itself among them.
    covered: isize,
}

impl<'a> Tally<'a> {
    fn hosts_under(&self, part: &Part) -> usize {
        self.hosts.get(&(part.site, part.claim.host.clone())).map_or(0, |counts| counts.covered as usize)
    }

    /// `sign` is 1 to add it, and -1 to take it out again.
    fn count(&mut self, part: &Part<'a>, sign: isize) {
        let (host, routes) = (&part.claim.host, part.routes as isize * sign);
        let own = self.hosts.entry((part.site, host.clone())).or_default();
        let comes_or_goes = own.claims == 0 || own.claims + sign == 0;
        (own.claims, own.routes) = (own.claims + sign, own.routes + routes);
        self.routes += routes * own.covered;
        if comes_or_goes {
            *self.hostnames.entry(part.tunnel).or_default() += sign;
            for covering in host.wider().chain([host.clone()]) {
                let counts = self.hosts.entry((part.site, covering)).or_default();
                counts.covered += sign;
                self.routes += counts.routes * sign;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;
    use crate::model::route::{Action, Rule};
    use crate::translate::annotations::{Balance, DnsChoice};

    #[test]
    fn the_tally_is_what_envoy_would_be_given() {
        let (mut random, tunnel) = (fastrand::Rng::with_seed(8), Key::new("a", "tunnel"));
        let (source, dns) =
            (tunnel.of(Kind::Ingress), DnsChoice { publish: Publish::Yes, takeover: None, balance: Balance::No });
        let (matcher, edits, action) = (Default::default(), Default::default(), Action::Respond(200));
        let rule = std::sync::Arc::new(Rule {
            source: source.clone(),
            created: 0,
            position: 0,
            matcher,
            edits,
            cors: None,
            action,
        });
        for _ in 0..500 {
            let claim = |_| {
                let host = random.choice(["*", "*.com", "*.a.com", "a.com", "b.a.com", "c.b.a.com", "b.org"]);
                Claim {
                    rules: vec![rule.clone(); random.usize(..4)],
                    ..Claim::new(Host::parse(host).unwrap(), &source, 0, dns.clone())
                }
            };
            let (claims, mut tally) = (Vec::from_iter((0..10).map(claim)), Tally::default());
            let part = |claim| Part { tunnel: &tunnel, site: 0, claim, routes: Claim::clone(claim).rules.len() };
            let (kept, taken_out) = claims.split_at(random.usize(..=10));
            claims.iter().for_each(|claim| tally.count(&part(claim), 1));
            taken_out.iter().for_each(|claim| tally.count(&part(claim), -1));
            let hosts = crate::translate::sites::virtual_hosts(kept);
            let routes: usize = hosts.iter().map(|(_, routes)| routes.len()).sum();
            assert_eq!((tally.hostnames[&tunnel], tally.routes), (hosts.len() as isize, routes as isize));
        }
    }
}
