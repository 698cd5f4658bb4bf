//! Stage 5, serve: turns the table into the model that a data plane serves.
//!
//! ```text
//! admin.example.com at the default tunnel, Login ─▶ listener edgepod-system/default
//!                                                     login of admin.example.com
//!                                                     route admin.example.com / ─▶ shop/admin:80
//! ```
//!
//! It decides nothing about owners or protection. `routes` makes the routes of every entrance, and
//! the other files say which listener an entrance is. `last_good` says how much of an earlier model
//! may stay when Envoy refuses an object.

mod dashboard;
mod entrances;
pub mod lan;
pub mod last_good;
mod ports;
pub mod proxy;
mod routes;
mod rules;
mod streams;
pub mod tunnel;

use super::faults::Faults;
use super::guard::HostTable;
use super::read::tunnels::by_seniority;
use crate::model::{Key, Model};
use entrances::Entrances;
use ports::Ports;
use std::collections::BTreeMap;
use tunnel::{ServedTunnel, Tunnel};

pub struct Served {
    pub model: Model,
    pub tunnels: BTreeMap<Key, ServedTunnel>,
}

pub fn serve(table: &HostTable, faults: &mut Faults) -> Served {
    let inputs = table.inputs();
    let findings = &table.findings;
    let mut model = Model {
        certificates: findings.needs.certificates.clone(),
        logs_requests: inputs.settings.logs_requests,
        ..Model::default()
    };
    if findings.needs.default_tunnel {
        model.required_connector = Some(inputs.settings.default_tunnel().to_string());
    }

    let entrances = Entrances::new(table);
    lan::serve(table, &entrances, &mut model);

    let mut ports = Ports::new(inputs);
    let mut tunnels = BTreeMap::new();
    for (key, object) in by_seniority(inputs.snapshot) {
        let tunnel = Tunnel {
            table,
            entrances: &entrances,
            key,
            object,
            role: &findings.tunnels[key].role,
        };
        tunnels.insert(key.clone(), tunnel.serve(&mut ports, &mut model, faults));
    }
    Served { model, tunnels }
}
