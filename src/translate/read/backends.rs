//! Resolves a reference to a Service into the addresses that Envoy dials.
//!
//! A Service with endpoints gives the healthiest of them. An ExternalName, or a host that is no
//! Service, leads to an address, to another Service or one of its pods, or to a name that the node
//! looks up. Each backend is resolved once, however many routes name it.

use super::cluster_names::{self, ClusterName};
use super::directory::Directory;
use super::mesh_mark::Mark;
use crate::api::endpoint_slice::{Endpoint, EndpointSlice};
use crate::model::fault::{BackendFault, MeshFault};
use crate::model::upstream::{ServicePort, Tls, Transport, Upstream, is_node_local};
use crate::model::{Fault, Key};
use crate::translate::inputs::Inputs;
use crate::translate::settings::Settings;
use crate::translate::snapshot::Snapshot;
use foldhash::{HashSet, HashSetExt};
use k8s_openapi::api::core::v1::{ServicePort as ListedPort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

/// How many ExternalNames in a row are followed to another Service. The limit ends a circle.
const MAX_ALIAS_DEPTH: u8 = 4;

/// How an object names a port of a Service. A number or a name alone means a TCP port.
#[derive(Clone, Copy)]
pub enum PortRef<'a> {
    Number(i32),
    Name(&'a str),
    Udp(i32),
}

impl PortRef<'_> {
    fn is_udp(self) -> bool {
        matches!(self, Self::Udp(_))
    }

    fn number(self) -> Option<i32> {
        match self {
            Self::Number(number) | Self::Udp(number) => Some(number),
            Self::Name(_) => None,
        }
    }

    fn find_in(self, spec: &ServiceSpec) -> Option<&ListedPort> {
        listed_ports(spec, self.is_udp()).find(|listed| match self {
            Self::Number(number) | Self::Udp(number) => listed.port == number,
            Self::Name(name) => listed.name.as_deref() == Some(name),
        })
    }
}

impl fmt::Display for PortRef<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => write!(formatter, "TCP port {number}"),
            Self::Name(name) => write!(formatter, "TCP port {name:?}"),
            Self::Udp(number) => write!(formatter, "UDP port {number}"),
        }
    }
}

/// The state of an endpoint that may get requests. The best sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Ready,
    /// The pod still serves while it terminates.
    Leaving,
    /// The pod is listed as unready on a node with no CNI. Each time that the controller manager
    /// starts, it marks every pod of such a node so, until the kubelet corrects that some seconds
    /// later.
    InDoubt,
}

#[derive(Clone, Copy)]
enum IpFamily {
    V4,
    V6,
}

impl IpFamily {
    fn first_of(service: &ServiceSpec) -> Self {
        match service.ip_families.as_deref() {
            Some([first, ..]) if first == "IPv6" => Self::V6,
            _ => Self::V4,
        }
    }

    fn includes(self, address: &SocketAddr) -> bool {
        match self {
            Self::V4 => address.is_ipv4(),
            Self::V6 => address.is_ipv6(),
        }
    }
}

/// All that the stages learn of a backend, apart from its addresses.
#[derive(Clone, PartialEq)]
pub enum State {
    Up,
    Down,
    /// It has no address, and nothing says that it should.
    Unlisted,
    Faulty(Box<Fault>),
}

/// The backends that one translation has resolved.
pub struct Backends<'a> {
    snapshot: &'a Snapshot,
    settings: &'a Settings,
    directory: &'a Directory,
    /// Faults are boxed because they are rare and large, and there is an entry for each backend.
    resolved: BTreeMap<ServicePort, Result<Vec<SocketAddr>, Box<BackendFault>>>,
    /// The names that the node must look up.
    external_names: BTreeSet<String>,
    /// The Services that were looked for, whether or not they exist.
    followed: HashSet<Key>,
    /// The Services that are dialled at their sidecars.
    in_mesh: BTreeMap<Key, Mark<'a>>,
}

/// Where the backends in use are, and what must be looked up and watched to keep that true.
#[derive(Clone)]
pub struct Endpoints {
    pub addresses: BTreeMap<ServicePort, Vec<SocketAddr>>,
    pub states: Vec<(ServicePort, State)>,
    pub external_names: BTreeSet<String>,
    /// The Services that were looked for, whether or not they exist.
    pub followed: HashSet<Key>,
}

impl Endpoints {
    pub fn follows_any(&self, services: &BTreeSet<Key>) -> bool {
        let mut services = services.iter();
        services.any(|service| self.followed.contains(service))
    }

    /// Joins the endpoints of all parts. The result has no `states`, which only each part's own need.
    pub fn union(all: &[&Self]) -> Self {
        let mut addresses = Vec::from_iter(all.iter().flat_map(|one| &one.addresses));
        // Only a part that leads to a Service in the mesh finds its sidecars, and the others may hold
        // the same port with no address. Of equal keys, the last one stays.
        addresses.sort_by_key(|(backend, found)| (*backend, !found.is_empty()));
        let names = all.iter().flat_map(|one| &one.external_names);
        let mut followed = HashSet::with_capacity(all.iter().map(|one| one.followed.len()).sum());
        followed.extend(all.iter().flat_map(|one| &one.followed).cloned());
        Self {
            addresses: addresses
                .into_iter()
                .map(|(backend, addresses)| (backend.clone(), addresses.clone()))
                .collect(),
            states: Vec::new(),
            external_names: names.cloned().collect(),
            followed,
        }
    }
}

impl<'a> Backends<'a> {
    pub fn new(inputs: Inputs<'a>, directory: &'a Directory) -> Self {
        Self {
            snapshot: inputs.snapshot,
            settings: inputs.settings,
            directory,
            resolved: BTreeMap::new(),
            external_names: BTreeSet::new(),
            followed: HashSet::new(),
            in_mesh: BTreeMap::new(),
        }
    }

    /// Resolves a port of a Service.
    pub fn upstream(&mut self, service: Key, port: PortRef) -> Result<Upstream, Fault> {
        let spec = self.spec(&service)?;
        let listed = port.find_in(spec);
        // ExternalName and headless Services need not list their ports.
        let takes_any_port = spec.external_name.is_some() || spec.ports.is_none();
        let number = match listed {
            Some(listed) => Some(listed.port),
            None if takes_any_port => port.number(),
            None => None,
        };
        let Some(Ok(number)) = number.map(u16::try_from) else {
            return Err(no_such_port(&service, spec, port).into());
        };

        let target = ServicePort {
            service,
            port: number,
            udp: port.is_udp(),
        };
        self.resolve(&target)?;
        let transport = listed.map(declared_transport).unwrap_or_default();
        Ok(Upstream { target, transport })
    }

    /// Resolves a host that is not named as a Service, for an object in `namespace`.
    pub fn external(&mut self, namespace: &str, host: &str, port: u16) -> Result<Upstream, Fault> {
        let target = ServicePort::external(namespace, host, port);
        self.resolve(&target)?;
        Ok(Upstream {
            target,
            transport: Transport::default(),
        })
    }

    /// Has a resolved Service dialled at its cluster IP. A headless Service and an ExternalName have
    /// none, and stay as they are.
    pub fn at_cluster_ip(&mut self, target: ServicePort) -> Result<ServicePort, Fault> {
        if cluster_ip(self.spec(&target.service)?).is_none() {
            return Ok(target);
        }
        let target = target.at_cluster_ip();
        self.resolve(&target)?;
        Ok(target)
    }

    /// Whether a resolved Service is known to have no endpoint that takes requests. Manifests list
    /// no endpoints at all, and so say nothing of that.
    pub fn is_down(&self, target: &ServicePort) -> bool {
        let addresses = self.resolved.get(target);
        !self.directory.slices_of(&target.service).is_empty()
            && matches!(addresses, Some(Ok(addresses)) if addresses.is_empty())
    }

    pub fn state(&mut self, target: &ServicePort) -> State {
        if let Err(fault) = self.resolve(target) {
            return State::Faulty(Box::new(fault.into()));
        }
        match &self.resolved[target] {
            Ok(addresses) if !addresses.is_empty() => State::Up,
            _ if self.is_down(target) => State::Down,
            _ => State::Unlisted,
        }
    }

    pub(super) fn in_mesh(&self) -> &BTreeMap<Key, Mark<'a>> {
        &self.in_mesh
    }

    /// Gives the endpoints of every backend in use, and says what must be watched and looked up for
    /// them.
    pub fn finish(mut self) -> Endpoints {
        for held in &self.snapshot.verdicts.held {
            // A held backend that no longer resolves simply has no endpoints.
            self.resolve(held).ok();
        }
        let targets: Vec<ServicePort> = self.resolved.keys().cloned().collect();
        let with_state = |target| {
            let state = self.state(&target);
            (target, state)
        };
        let states = targets.into_iter().map(with_state).collect();

        let mut addresses = BTreeMap::new();
        let mut sidecars = Vec::new();
        for (target, resolved) in self.resolved {
            let mut found = resolved.unwrap_or_default();
            // Only an upstream that has the mesh's TLS names the sidecars' port. Any other, such as
            // one of a last good version, must lead nowhere.
            if let Some(mark) = self.in_mesh.get(&target.service) {
                sidecars.push((mark.sidecars_of(&target), std::mem::take(&mut found)));
            }
            addresses.insert(target, found);
        }
        addresses.extend(sidecars.into_iter().filter(|(_, found)| !found.is_empty()));
        Endpoints {
            addresses,
            states,
            external_names: self.external_names,
            followed: self.followed,
        }
    }

    /// Has the translation made again when this Service comes, goes or changes.
    pub fn follow(&mut self, service: &Key) {
        self.followed.insert(service.clone());
    }

    fn spec(&mut self, key: &Key) -> Result<&'a ServiceSpec, BackendFault> {
        self.follow(key);
        let service = self.snapshot.services.get(key);
        match service.and_then(|service| service.spec.as_ref()) {
            Some(spec) => Ok(spec),
            None => Err(BackendFault::NoService {
                service: key.clone(),
            }),
        }
    }

    /// Finds and remembers the addresses of `target`, unless they are known already.
    fn resolve(&mut self, target: &ServicePort) -> Result<(), BackendFault> {
        if !self.resolved.contains_key(target) {
            let addresses = self.permitted_addresses(target).map_err(Box::new);
            self.resolved.insert(target.clone(), addresses);
        }
        match &self.resolved[target] {
            Ok(_) => Ok(()),
            Err(fault) => Err(BackendFault::clone(fault)),
        }
    }

    /// Only a backend in edgepod's own namespace may lead into the node.
    fn permitted_addresses(
        &mut self,
        target: &ServicePort,
    ) -> Result<Vec<SocketAddr>, BackendFault> {
        let addresses = self.addresses(target, 0)?;
        if !self.settings.trusts(&target.service)
            && let Some(local) = addresses.iter().find(|address| is_node_local(address.ip()))
        {
            return Err(BackendFault::NodeLocal {
                target: target.clone(),
                address: local.ip(),
                trusted_namespace: self.settings.namespace.clone(),
            });
        }
        Ok(addresses)
    }

    /// `depth` counts the aliases that were followed to get to `target`.
    fn addresses(
        &mut self,
        target: &ServicePort,
        depth: u8,
    ) -> Result<Vec<SocketAddr>, BackendFault> {
        if let Some(host) = target.external_host() {
            let name = self.qualify(host, &target.service.namespace);
            return self.addresses_of_name(target, &name, target.port, depth);
        }

        let spec = self.spec(&target.named_service())?;
        let is_direct =
            depth == 0 && !target.udp && !target.is_at_cluster_ip() && spec.external_name.is_none();
        let sidecar_port = self.sidecar_port(&target.named_service(), is_direct)?;
        if target.is_at_cluster_ip() {
            let address = cluster_ip(spec).map(|ip| SocketAddr::new(ip, target.port));
            return Ok(Vec::from_iter(address));
        }

        let number = i32::from(target.port);
        let listed = listed_ports(spec, target.udp).find(|listed| listed.port == number);
        if spec.type_.as_deref() == Some("ExternalName")
            && let Some(name) = &spec.external_name
        {
            let port = listed.and_then(numeric_target_port).unwrap_or(target.port);
            return self.addresses_of_name(target, name, port, depth);
        }

        if listed.is_none() && spec.ports.is_some() {
            return Err(no_such_port(&target.service, spec, PortRef::Number(number)));
        }
        let port_in = |slice: &EndpointSlice| match (sidecar_port, listed) {
            (Some(port), _) => Some(port),
            (None, Some(listed)) => endpoint_port(slice, listed),
            (None, None) => Some(target.port),
        };
        let endpoints = self.healthiest_endpoints(&target.service, &port_in, &|_| true);
        Ok(one_family(endpoints, IpFamily::first_of(spec)))
    }

    /// Returns `None` for a Service that is not in the mesh. One that is may be dialled only by a
    /// direct reference to its TCP endpoints, since only that is given the mesh's TLS.
    fn sidecar_port(&mut self, service: &Key, is_direct: bool) -> Result<Option<u16>, MeshFault> {
        let Some(object) = self.snapshot.services.get(service) else {
            return Ok(None);
        };
        let Some(mark) = Mark::read(&object.metadata)? else {
            return Ok(None);
        };
        let service = service.clone();
        let Some(settings) = &self.settings.mesh else {
            return Err(MeshFault::NotJoined { service });
        };
        if !is_direct {
            return Err(MeshFault::PastSidecar { service });
        }
        settings.permit(&service.namespace, mark.name)?;
        self.in_mesh.insert(service, mark);
        Ok(Some(mark.sidecar_port))
    }

    /// Completes a short name of a Service, as the search path of a pod in `namespace` would.
    fn qualify(&mut self, host: &str, namespace: &str) -> String {
        for candidate in [format!("{host}.{namespace}.svc"), format!("{host}.svc")] {
            if let Some(ClusterName::Service(_)) = self.cluster_name(&candidate) {
                return candidate;
            }
        }
        host.into()
    }

    fn cluster_name<'n>(&mut self, name: &'n str) -> Option<ClusterName<'n>> {
        ClusterName::parse(name, |service| self.spec(service).is_ok())
    }

    /// Resolves the `name` that `target` leads to: an address, a Service or a name in DNS.
    fn addresses_of_name(
        &mut self,
        target: &ServicePort,
        name: &str,
        port: u16,
        depth: u8,
    ) -> Result<Vec<SocketAddr>, BackendFault> {
        if let Ok(ip) = name.parse() {
            return Ok(vec![SocketAddr::new(ip, port)]);
        }
        match self.cluster_name(name) {
            Some(ClusterName::Pod(ip)) => return Ok(vec![SocketAddr::new(ip, port)]),
            Some(ClusterName::Endpoint { label, service }) => {
                let is_named = |endpoint: &Endpoint| cluster_names::is_called(endpoint, label);
                return self.pods(service, port, &is_named);
            }
            Some(ClusterName::Service(service)) if depth < MAX_ALIAS_DEPTH => {
                let aliased = ServicePort {
                    service,
                    port,
                    udp: target.udp,
                };
                return self.addresses_of_alias(&aliased, depth + 1);
            }
            Some(ClusterName::Service(_)) | None => {}
        }

        self.external_names.insert(name.into());
        match self.snapshot.lookups.get(name) {
            // The name has not been looked up yet.
            None => Ok(Vec::new()),
            Some(Ok(ips)) => {
                let addresses = ips.iter().map(|ip| SocketAddr::new(*ip, port)).collect();
                Ok(one_family(addresses, self.cluster_family()))
            }
            Some(Err(error)) => Err(BackendFault::LookupFailed {
                target: target.clone(),
                name: name.into(),
                error: error.clone(),
            }),
        }
    }

    /// The cluster's first family, which every node and pod has.
    fn cluster_family(&mut self) -> IpFamily {
        match self.spec(&Snapshot::api_service()) {
            Ok(spec) => IpFamily::first_of(spec),
            Err(_) => IpFamily::V4,
        }
    }

    /// The name of a headless Service leads to its pods, on any port.
    fn addresses_of_alias(
        &mut self,
        aliased: &ServicePort,
        depth: u8,
    ) -> Result<Vec<SocketAddr>, BackendFault> {
        let spec = self.spec(&aliased.service)?;
        let mut listed = listed_ports(spec, aliased.udp);
        let is_listed = listed.any(|listed| listed.port == i32::from(aliased.port));
        if spec.cluster_ip.as_deref() == Some("None") && !is_listed {
            return self.pods(aliased.service.clone(), aliased.port, &|_| true);
        }
        self.addresses(aliased, depth)
    }

    /// Some of a Service's endpoints, at a port of their own.
    fn pods(
        &mut self,
        service: Key,
        port: u16,
        is_wanted: &dyn Fn(&Endpoint) -> bool,
    ) -> Result<Vec<SocketAddr>, BackendFault> {
        // This fails for a Service in the mesh, whose pods may not be dialled at their own ports.
        self.sidecar_port(&service, false)?;
        let family = IpFamily::first_of(self.spec(&service)?);
        let endpoints = self.healthiest_endpoints(&service, &|_| Some(port), is_wanted);
        Ok(one_family(endpoints, family))
    }

    /// Those of the wanted endpoints that are in the best health that any of them has.
    fn healthiest_endpoints(
        &self,
        service: &Key,
        port_in: &dyn Fn(&EndpointSlice) -> Option<u16>,
        is_wanted: &dyn Fn(&Endpoint) -> bool,
    ) -> BTreeSet<SocketAddr> {
        let mut by_health: BTreeMap<Health, BTreeSet<SocketAddr>> = BTreeMap::new();
        for slice in self.directory.slices_of(service) {
            let Some(port) = port_in(slice) else {
                continue;
            };
            for endpoint in &slice.endpoints {
                if is_wanted(endpoint)
                    && let Some(ip) = endpoint_ip(endpoint)
                    && let Some(health) = self.health(endpoint)
                {
                    let address = SocketAddr::new(ip, port);
                    by_health.entry(health).or_default().insert(address);
                }
            }
        }
        by_health.into_values().next().unwrap_or_default()
    }

    /// Returns `None` for an endpoint that gets no requests, even if there is no other.
    fn health(&self, endpoint: &Endpoint) -> Option<Health> {
        let conditions = &endpoint.conditions;
        let is_ready = conditions.ready.unwrap_or(true);
        if conditions.terminating == Some(true) {
            let is_serving = conditions.serving.unwrap_or(is_ready);
            return is_serving.then_some(Health::Leaving);
        }
        if is_ready {
            return Some(Health::Ready);
        }
        let node_name = endpoint.node_name.as_deref()?;
        let node = self.snapshot.nodes.get(&Key::new("", node_name))?;
        node.says_not_ready().then_some(Health::InDoubt)
    }
}

/// Keeps only the addresses of the preferred family, if there are any. A dual-stack backend is
/// listed once for each family, and the node may reach only one of them.
fn one_family(addresses: BTreeSet<SocketAddr>, preferred: IpFamily) -> Vec<SocketAddr> {
    let mut addresses = Vec::from_iter(addresses);
    if addresses.iter().any(|address| preferred.includes(address)) {
        addresses.retain(|address| preferred.includes(address));
    }
    addresses.shrink_to_fit();
    addresses
}

/// A Service's UDP ports, or else its TCP ports.
fn listed_ports(spec: &ServiceSpec, udp: bool) -> impl Iterator<Item = &ListedPort> {
    let protocol = if udp { "UDP" } else { "TCP" };
    let ports = spec.ports.iter().flatten();
    ports.filter(move |port| port.protocol.as_deref().unwrap_or("TCP") == protocol)
}

/// How to talk to a port, going by its `appProtocol`.
fn declared_transport(port: &ListedPort) -> Transport {
    let mut transport = Transport::default();
    match port.app_protocol.as_deref() {
        Some("kubernetes.io/h2c" | "h2c" | "grpc") => transport.http2 = true,
        Some("https" | "HTTPS" | "kubernetes.io/wss") => transport.tls = Some(Tls::default()),
        _ => {}
    }
    transport
}

fn cluster_ip(spec: &ServiceSpec) -> Option<IpAddr> {
    spec.cluster_ip.as_ref()?.parse().ok()
}

fn numeric_target_port(port: &ListedPort) -> Option<u16> {
    match port.target_port {
        Some(IntOrString::Int(number)) => u16::try_from(number).ok(),
        _ => None,
    }
}

/// The port on which a slice's endpoints serve a port of their Service. The two share a name.
fn endpoint_port(slice: &EndpointSlice, listed: &ListedPort) -> Option<u16> {
    let name = listed.name.as_deref().unwrap_or_default();
    let mut ports = slice.ports.iter();
    let port = ports.find(|port| port.name.as_deref().unwrap_or_default() == name)?;
    match u16::try_from(port.port?) {
        Ok(0) | Err(_) => None,
        Ok(number) => Some(number),
    }
}

fn endpoint_ip(endpoint: &Endpoint) -> Option<IpAddr> {
    endpoint.addresses.first()?.parse().ok()
}

fn no_such_port(service: &Key, spec: &ServiceSpec, wanted: PortRef) -> BackendFault {
    let listed = listed_ports(spec, wanted.is_udp()).map(|port| match &port.name {
        Some(name) => format!("{} ({name})", port.port),
        None => port.port.to_string(),
    });
    BackendFault::NoPort {
        service: service.clone(),
        wanted: wanted.to_string(),
        listed: listed.collect(),
    }
}
