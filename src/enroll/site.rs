//! The names and owners of a site's objects at Cloudflare. They are stored there, so none of them
//! may ever change.

use crate::cloudflare::mark::Owner;
use crate::cloudflare::tunnel::Wanted;
use crate::model::hostname::Host;
use crate::model::{Fault, Key};
use crate::translate::naming::default_tunnel_name;
use crate::translate::serve::tunnel::RulesPlan;

/// It stands where a cluster's objects have their namespace.
const NODES: &str = "nodes";

pub struct Site {
    /// It is also the cluster's `clusterName`.
    pub name: String,
    /// edgepod's namespace in the cluster.
    pub namespace: String,
}

/// One of a site's tunnels.
pub struct Tunnel {
    pub owner: Owner,
    pub key: Key,
    pub name: String,
}

impl Site {
    // An owner is made from a cluster's UID. `enroll` sees no cluster, so each owner below is made
    // from a text with the site's name in it.

    /// It has the marks that the cluster itself would give it, so that an API token that comes later
    /// finds the records its own.
    pub fn cluster_tunnel(&self) -> Tunnel {
        Tunnel {
            owner: Owner::new(Some(&self.name), &format!("site {}", self.name)),
            key: Key::new(&self.namespace, crate::api::names::DEFAULT_TUNNEL),
            name: default_tunnel_name(&self.name),
        }
    }

    /// The nodes have another owner, so that nothing done in the cluster can remove their way in.
    pub fn owner_of_nodes(&self) -> Owner {
        Owner::new(None, &format!("nodes of {}", self.name))
    }

    pub fn node_tunnel(&self, node: &str) -> Tunnel {
        Tunnel {
            owner: self.owner_of_nodes(),
            key: Key::new(NODES, node),
            name: format!("{}{node}", self.node_prefix()),
        }
    }

    /// The node whose tunnel would have this name.
    pub fn node_of<'n>(&self, tunnel_name: &'n str) -> Option<&'n str> {
        tunnel_name.strip_prefix(&self.node_prefix())
    }

    fn node_prefix(&self) -> String {
        format!("{}.node-", default_tunnel_name(&self.name))
    }

    /// It has one label before the domain, which is all that Cloudflare's free certificate covers.
    pub fn rescue_host(&self, node: &str, stream: &str, domain: &str) -> Result<Host, Fault> {
        let name = format!("{}-{node}-{stream}.{domain}", self.name);
        Ok(Host::parse(Some(&name))?)
    }
}

impl Tunnel {
    /// Its rules are the site's to give, so Cloudflare keeps none.
    pub fn wanted(&self, account: &str) -> Wanted {
        Wanted {
            key: self.key.clone(),
            name: Some(self.name.clone()),
            account: Ok(account.into()),
            adopt: None,
            remote: false,
            secret: None,
            rules: RulesPlan::Keep,
            only_generated_rules: false,
            take_over_rules: false,
            routes: None,
        }
    }
}
