//! The state of one walk through the Middlewares that an Ingress or a route names.

use super::stack::Stack;
use crate::api::{names, traefik};
use crate::model::fault::TraefikFault;
use crate::model::hostname::Host;
use crate::model::{Fault, Key, Source};
use crate::translate::read::grants;
use crate::translate::read::policies::waivers::Waivers;
use crate::translate::read::reader::Reader;
use crate::translate::snapshot::Metadata;

/// Chains that name each other twice double at each level, so their members count too.
const MAX_MIDDLEWARES: usize = 64;

pub struct Walk<'w, 'a> {
    pub reader: &'w mut Reader<'a>,
    /// The Ingress or the route.
    pub user: &'w Source,
    /// The hostnames that it serves.
    pub hosts: &'w [Host],
    pub waivers: Waivers<'a>,
    pub stack: Stack,
    /// The chains that are being followed, the outermost first.
    pub chains: Vec<Key>,
    visits: usize,
}

impl<'w, 'a> Walk<'w, 'a> {
    pub fn new(reader: &'w mut Reader<'a>, user: &'w Source, hosts: &'w [Host]) -> Self {
        Self {
            waivers: Waivers::of(reader.snapshot, user),
            reader,
            user,
            hosts,
            stack: Stack::default(),
            chains: Vec::new(),
            visits: 0,
        }
    }

    pub fn close(&mut self, waiver: &str, cause: impl Into<Fault>) {
        let unmet = self.waivers.close(self.reader, waiver, cause.into());
        self.stack.policy.demands.extend(unmet);
    }

    pub fn warn(&mut self, waiver: &str, cause: impl Into<Fault>) {
        self.waivers.warn(self.reader, waiver, cause.into());
    }

    /// Whether the Middleware's namespace lets the user have it. To share a chain is to share its
    /// members in the same namespace.
    pub fn has_consent(&self, middleware: &Key) -> bool {
        let chains = self.chains.iter().rev();
        let mut own_chains = chains.take_while(|chain| chain.namespace == middleware.namespace);
        self.is_shared(middleware) || own_chains.any(|chain| self.is_shared(chain))
    }

    fn is_shared(&self, key: &Key) -> bool {
        let snapshot = self.reader.snapshot;
        let metadata = snapshot.middleware(key).map(|found| &found.metadata);
        let is_granted =
            |group| grants::is_granted(snapshot, self.user.into(), group, traefik::MIDDLEWARE, key);
        metadata.and_then(|metadata| metadata.annotation(names::SHARED)) == Some("true")
            || is_granted(traefik::GROUP)
            || is_granted(traefik::OLD_GROUP)
    }

    /// The first Middleware past the limit closes, and the later ones are passed over.
    pub fn may_visit(&mut self, waiver: &str) -> bool {
        self.visits += 1;
        if self.visits == MAX_MIDDLEWARES + 1 {
            let limit = MAX_MIDDLEWARES;
            self.close(waiver, TraefikFault::TooMany { limit });
        }
        self.visits <= MAX_MIDDLEWARES
    }
}

pub fn waiver(name: &str) -> String {
    format!("{}/{name}", traefik::MIDDLEWARE)
}
