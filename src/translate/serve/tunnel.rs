//! What one tunnel serves: its rules and routes, and if it leads to Envoy, its listeners and its
//! connector.

use super::dashboard::{Comparison, Hold};
use super::entrances::Entrances;
use super::ports::{self, Ports};
use super::proxy::ProxyShape;
use super::rules;
use super::streams::{Stream, in_order, streams};
use crate::api::tunnel::{CloudflareTunnel, ConfigSource, NetworkRoute, TunnelConfig};
use crate::model::fault::{ConnectorFault, TokenFault};
use crate::model::hostname::Host;
use crate::model::rules::Rules;
use crate::model::{Connector, Fault, Key, Kind, Listener, Model, Origin};
use crate::translate::faults::Faults;
use crate::translate::guard::HostTable;
use crate::translate::guard::way::Way;
use crate::translate::read::section::Entrance;
use crate::translate::read::tunnels::Role;
use crate::translate::write::Write;
use ipnet::IpNet;
use serde_json::Value;
use std::collections::BTreeMap;
use std::net::IpAddr;

pub struct ServedTunnel {
    pub rules: RulesPlan,
    /// `None` leaves the routes at Cloudflare as they are.
    pub routes: Option<Vec<NetworkRoute>>,
    pub proxy: ProxyShape,
    pub faults: Vec<Fault>,
    /// The hostnames of streams whose port Envoy could not open.
    pub taken_ports: BTreeMap<Host, Fault>,
    /// Where each hostname must be led in Cloudflare's dashboard, and is not yet.
    pub rules_to_enter: BTreeMap<Host, String>,
    /// It records the tunnel's ports.
    pub write: Option<Write>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum RulesPlan {
    Set(Rules),
    /// The object gives none. Someone may keep them in Cloudflare's dashboard.
    Unmanaged,
    /// They cannot be worked out now, so the last good ones stay.
    Keep,
}

pub(super) struct Tunnel<'a> {
    pub table: &'a HostTable<'a>,
    pub entrances: &'a Entrances<'a>,
    pub key: &'a Key,
    pub object: &'a CloudflareTunnel,
    pub role: &'a Role,
}

impl<'a> Tunnel<'a> {
    pub fn serve(
        &self,
        ports: &mut Ports<'a>,
        model: &mut Model,
        faults: &mut Faults,
    ) -> ServedTunnel {
        let mut served = ServedTunnel {
            rules: RulesPlan::Unmanaged,
            routes: None,
            proxy: self.proxy(faults),
            faults: Vec::new(),
            taken_ports: BTreeMap::new(),
            rules_to_enter: BTreeMap::new(),
            write: None,
        };
        if let Role::Duplicate { first } = self.role {
            let first = first.clone();
            served
                .faults
                .push(ConnectorFault::TunnelInUse { first }.into());
        }
        if self.role.leads_to_envoy() {
            self.lead_to_envoy(ports, model, &mut served);
        } else if let Some(written) = self.written_rules() {
            served.rules = plan_rules(rules::build(Some(written), &[], None), &mut served.faults);
        }
        match self.network_routes(&served.proxy) {
            Ok(routes) => served.routes = Some(routes),
            Err(fault) => served.faults.push(fault.into()),
        }
        served
    }

    fn written_rules(&self) -> Option<&'a TunnelConfig> {
        let config = self.object.spec.config.as_ref();
        config.filter(|config| !config.ingress.is_empty() || config.origin_request.is_some())
    }

    fn lead_to_envoy(&self, ports: &mut Ports<'a>, model: &mut Model, served: &mut ServedTunnel) {
        let inputs = self.table.inputs();
        let entrance = Entrance::Tunnel(self.key.clone());
        let ways = self.entrances.ways(&entrance);
        let streams = streams(ways);
        let names: Vec<_> = streams
            .iter()
            .map(|stream| stream.port.name.as_str())
            .collect();
        let assignment = ports.assign(self.key, self.object, &names);
        served.write = assignment.write;
        served.faults.extend(assignment.fault.map(Fault::from));
        let written = self.permitted_rules(&mut served.faults);
        let Some(&http_port) = assignment.ports.get(ports::HTTP) else {
            served.rules = RulesPlan::Keep;
            return;
        };
        let origin = match &inputs.settings.origin_sockets {
            Some(folder) => Origin::Socket(folder.join(format!("origin-{http_port}.sock"))),
            None => Origin::Loopback(http_port),
        };

        let mut stream_rules = BTreeMap::new();
        for stream in &streams {
            let mut port = assignment.ports.get(&stream.port.name).copied();
            if let Some(number) = port {
                let name = self.listener_name(stream);
                model.listeners.insert(name, stream.listener(number));
                if let Some(fault) = stream.failure(&inputs.snapshot.verdicts, number) {
                    let hosts = stream.ways_in().map(|way| way.host.clone());
                    served
                        .taken_ports
                        .extend(hosts.map(|host| (host, fault.clone())));
                    port = None;
                }
            }
            stream_rules.extend(stream.rules(port));
        }
        let generated = in_order(stream_rules, ways, &origin);
        let built = rules::build(written, &generated, Some(&origin));
        served.rules = plan_rules(built, &mut served.faults);

        if let Some(connector) = self.connector(&served.rules, &generated, &origin) {
            if connector.is_given {
                let comparison = self.comparison(&connector);
                self.close_unproven_streams(
                    &comparison,
                    &streams,
                    &assignment.ports,
                    model,
                    served,
                );
                ask_for_rules(&comparison, ways, served);
            }
            model.connectors.insert(self.key.to_string(), connector);
        }
        let listener = Listener::new(self.key.of(Kind::CloudflareTunnel), origin);
        let listener = self.entrances.fill(&entrance, listener);
        model.listeners.insert(self.key.to_string(), listener);
    }

    fn listener_name(&self, stream: &Stream) -> String {
        format!("{}#{}", self.key, stream.port.name)
    }

    fn comparison(&self, connector: &Connector) -> Comparison<'a> {
        Comparison {
            ours: connector.rules.list(),
            in_force: self.table.inputs().snapshot.rules_in_force(self.key),
        }
    }

    /// Such a stream gets no listener at all. A closed one would take its share of the connections
    /// from the pod that this one is to replace, with which it shares its ports.
    fn close_unproven_streams(
        &self,
        comparison: &Comparison,
        streams: &[Stream],
        ports: &BTreeMap<String, u16>,
        model: &mut Model,
        served: &mut ServedTunnel,
    ) {
        for stream in streams {
            if let Some(port) = ports.get(&stream.port.name)
                && let Some(way) = stream.ways_in().next()
                && let Some(hold) = comparison.hold(*port, &way.host)
            {
                model.listeners.remove(&self.listener_name(stream));
                if let Hold::Bypassed(fault) = hold {
                    served.faults.push(fault.into());
                }
            }
        }
    }

    fn permitted_rules(&self, faults: &mut Vec<Fault>) -> Option<&'a TunnelConfig> {
        if *self.role != Role::Confined {
            return self.written_rules();
        }
        if self.written_rules().is_some() || !self.object.spec.routes.is_empty() {
            let trusted = self.table.inputs().settings.namespace.clone();
            faults.push(ConnectorFault::RulesInEdgePod { trusted }.into());
        }
        None
    }

    fn connector(
        &self,
        plan: &RulesPlan,
        generated: &[Value],
        origin: &Origin,
    ) -> Option<Connector> {
        let rules = match plan {
            RulesPlan::Set(rules) => rules.clone(),
            // Where no good rules are known, as many of ours as fit stand in.
            _ => rules::build(None, generated, Some(origin))
                .or_else(|_| rules::build(None, &[], Some(origin)))
                .ok()?,
        };
        let remote = is_remote(self.object);
        let is_given = self.object.is_given();
        let may_connect = !remote || is_given || self.cloudflare_holds_safe_rules(&rules);
        let Some(id) = self.object.id().filter(|_| may_connect) else {
            let running = self.running_default()?.clone();
            return Some(Connector { rules, ..running });
        };
        Some(Connector {
            token: self.table.inputs().token(id)?,
            rules,
            remote,
            provisional: *plan == RulesPlan::Keep,
            is_given,
        })
    }

    /// The default tunnel's connector stays while a new object finds its tunnel and rules again.
    fn running_default(&self) -> Option<&'a Connector> {
        let inputs = self.table.inputs();
        let running = inputs.snapshot.running.get(&self.key.to_string())?;
        let id = self.object.id();
        let is_same_tunnel = id.is_none() || id == running.tunnel_id().as_deref();
        (*self.key == inputs.settings.default_tunnel() && is_same_tunnel).then_some(running)
    }

    /// Until Cloudflare holds our rules it would send the connector others: a stranger's, or a
    /// tenant's old ones.
    fn cloudflare_holds_safe_rules(&self, rules: &Rules) -> bool {
        let Some(status) = &self.object.status else {
            return false;
        };
        let Some(digests) = &status.memory.written_rules else {
            return false;
        };
        *self.role != Role::Confined
            || status.memory.only_generated_rules == Some(true)
            || digests.iter().all(|digest| *digest == rules.digest())
    }

    fn proxy(&self, faults: &mut Faults) -> ProxyShape {
        let needs = &self.table.findings.needs;
        let configs = &self.table.inputs().snapshot.gateway_configs;
        let config_key = needs.gateway_configs.get(self.key);
        let config = config_key.and_then(|key| configs.get(key));
        let mut proxy = ProxyShape::new(self.object, config.map(|config| &config.spec));
        let gateways = needs.exposures.get(self.key).cloned().unwrap_or_default();
        proxy.serve_gateways(gateways, self.entrances);

        if let Some(fault) = proxy.fault()
            && self.role.leads_to_envoy()
        {
            let object = match config_key {
                Some(config) => config.of(Kind::CloudflareGatewayConfig),
                None => self.key.of(Kind::CloudflareTunnel),
            };
            faults.raise(&object, fault);
        }
        proxy
    }

    /// The routes that lead WARP clients into the tunnel, each once and spelled as Cloudflare does.
    fn network_routes(&self, proxy: &ProxyShape) -> Result<Vec<NetworkRoute>, ConnectorFault> {
        let mut wanted = Vec::new();
        if *self.role != Role::Confined {
            wanted.extend(self.object.spec.routes.iter().cloned());
        }
        let of_services = self.table.findings.needs.private_routes.get(self.key);
        wanted.extend(of_services.into_iter().flatten().cloned());
        let snapshot = self.table.inputs().snapshot;
        wanted.extend(
            proxy
                .gateways
                .iter()
                .filter_map(|gateway| gateway.route(snapshot)),
        );

        let mut routes: Vec<NetworkRoute> = Vec::new();
        for mut route in wanted {
            route.network = network(route.network.trim())?.trunc().to_string();
            let is_same = |seen: &NetworkRoute| {
                seen.network == route.network && seen.virtual_network_id == route.virtual_network_id
            };
            if !routes.iter().any(is_same) {
                routes.push(route);
            }
        }
        Ok(routes)
    }
}

fn ask_for_rules(comparison: &Comparison, ways: &[&Way], served: &mut ServedTunnel) {
    served.rules_to_enter = comparison.rules_to_enter(ways.iter().map(|way| &way.host));
    for (host, target) in served.rules_to_enter.clone() {
        served
            .faults
            .push(TokenFault::RuleByHand { host, target }.into());
    }
}

fn plan_rules(built: Result<Rules, Fault>, faults: &mut Vec<Fault>) -> RulesPlan {
    match built {
        Ok(rules) => RulesPlan::Set(rules),
        Err(fault) => {
            faults.push(fault);
            RulesPlan::Keep
        }
    }
}

/// A range, or a single address.
fn network(text: &str) -> Result<IpNet, ConnectorFault> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(address.into());
    }
    text.parse().map_err(|_| ConnectorFault::InvalidRoute {
        written: text.into(),
    })
}

/// Whether connectors get their rules from Cloudflare, which overrides any file.
pub fn is_remote(tunnel: &CloudflareTunnel) -> bool {
    let status = tunnel.status.as_ref();
    tunnel.spec.config_source == Some(ConfigSource::Cloudflare)
        || status.is_some_and(|status| status.seen.remote_config == Some(true))
}
