//! Stage 1, read: turns every object into offers.
//!
//! ```text
//! Ingress shop/admin ─▶ offer of admin.example.com at the default tunnel
//!                    ─▶ offer of admin.example.com at the LAN's HTTP port
//!                    ─▶ offer of admin.example.com at the LAN's HTTPS port
//! ```
//!
//! Each kind is read alone, with what it refers to, and never looks at another's offers. Ingresses,
//! routes, Services, TunnelBindings, hand-written rules and the rescue path all come out as
//! [`Offer`]s, and no later stage that decides anything asks which kind an offer came from. Once
//! all are made, each gets the policies that name its objects.
//!
//! To add a kind, write a reader that calls [`Reader::offer`], and call it from [`read`].

pub mod backends;
mod cluster_names;
pub mod directory;
pub mod gateway;
pub mod gateway_service;
mod grants;
pub mod ingress;
pub mod mesh;
mod mesh_mark;
pub mod needs;
pub mod offer;
pub mod offerer;
pub mod policies;
mod reader;
pub mod references;
mod rescue;
pub mod section;
pub mod service;
pub mod tunnels;

use super::faults::Faults;
use super::inputs::Inputs;
use crate::api::names;
use crate::model::chain::ServerTls;
use crate::model::{Key, Kind};
use directory::Directory;
use offer::Offer;
use reader::Reader;
use std::collections::BTreeMap;
use std::rc::Rc;

pub struct Read<'a> {
    pub offers: Vec<Offer>,
    pub findings: Findings<'a>,
}

/// All that was read besides offers. The next three stages hand it on to those that need it.
pub struct Findings<'a> {
    pub inputs: Inputs<'a>,
    pub needs: needs::Needs,
    pub endpoints: backends::Endpoints,
    pub tunnels: BTreeMap<Key, tunnels::TunnelState>,
    /// The tunnel whose address each of our Ingresses shows.
    pub ingresses: BTreeMap<Key, Key>,
    pub gateways: gateway::Gateways<'a>,
    pub services: service::Services<'a>,
    pub mesh: Option<mesh::MeshPlan>,
    pub route_policies: Vec<policies::route_policy::Account<'a>>,
}

pub fn directory_of(inputs: Inputs) -> Directory {
    let may_ask = |service: &_| service::annotated::may_ask(inputs.settings, service);
    Directory::new(inputs.snapshot, &may_ask)
}

pub fn read<'a>(inputs: Inputs<'a>, directory: &'a Directory, faults: &mut Faults) -> Read<'a> {
    let mut reader = Reader::new(inputs, directory);
    reader.needs.default_certificate = default_certificate(&mut reader);
    let ingresses = ingress::read(&mut reader);
    let gateways = gateway::read(&mut reader);
    let services = service::read(&mut reader);
    rescue::read(&mut reader);
    // Tunnels come last, since what their rules may do depends on whether they lead to Envoy.
    let tunnels = tunnels::read(&mut reader);
    policies::apply_to_all(&mut reader);
    // The mesh has the last word on how a backend is dialled.
    let mesh = mesh::read(&mut reader);

    faults.append(reader.faults);
    Read {
        offers: reader.offers,
        findings: Findings {
            inputs,
            needs: reader.needs,
            endpoints: reader.backends.finish(),
            tunnels,
            ingresses,
            gateways,
            services,
            mesh,
            route_policies: reader.route_policies.accounts,
        },
    }
}

fn default_certificate(reader: &mut Reader) -> Option<Rc<ServerTls>> {
    let name = reader.settings.lan.as_ref()?.default_certificate.clone()?;
    let install = reader.settings.own(names::INSTALL).of(Kind::EdgePod);
    references::lan_certificate(reader, &install, name)
}
