//! Loopback ports. Each is recorded in its tunnel's status before it is used, so that it is the same in
//! every pod and after every restart.

use crate::api::tunnel::CloudflareTunnel;
use crate::model::{Fault, Key, Kind, Origin};
use crate::translate::{Pass, Settings, write::Write};
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

const HTTP: &str = "http";

pub struct Ports<'a> {
    holders: BTreeMap<u16, &'a Key>,
}

impl<'a> Ports<'a> {
    pub fn new(settings: &Settings, oldest_first: &[(&'a Key, &Arc<CloudflareTunnel>)]) -> Self {
        let recorded = oldest_first.iter().rev().filter_map(|(key, tunnel)| Some((recorded(tunnel)?, *key)));
        Self { holders: recorded.filter(|(port, _)| settings.origin_ports.contains(port)).collect() }
    }

    /// `None` while a new port is being recorded.
    pub fn origin(
        &mut self,
        pass: &mut Pass,
        key: &'a Key,
        tunnel: &CloudflareTunnel,
    ) -> Result<Option<Origin>, Fault> {
        let settings = pass.settings;
        if let Some(port) = recorded(tunnel).filter(|port| self.holders.get(port) == Some(&key)) {
            let socket = settings
                .origin_sockets
                .as_ref()
                .map(|folder| Origin::Socket(folder.join(format!("origin-{port}.sock"))));
            return Ok(Some(socket.unwrap_or(Origin::Loopback(port))));
        }
        let Some(port) = settings.origin_ports.clone().find(|port| !self.holders.contains_key(port)) else {
            let (first, last) = (settings.origin_ports.start(), settings.origin_ports.end());
            let message =
                format!("other tunnels use all of ports {first}-{last}; widen --origin-ports (chart: ports.origins)");
            return Err(Fault::new("NoFreePort", message));
        };
        self.holders.insert(port, key);
        let fields = json!({"originPorts": {HTTP: port}});
        pass.out.writes.push(Write::status_fields(&key.of(Kind::CloudflareTunnel), &tunnel.metadata, fields));
        Ok(None)
    }
}

fn recorded(tunnel: &CloudflareTunnel) -> Option<u16> {
    u16::try_from(*tunnel.status.as_ref()?.origin_ports.as_ref()?.get(HTTP)?).ok()
}
