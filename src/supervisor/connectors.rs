//! What the connectors' supervisor is told, and what it tells.

use super::drain::Leavers;
use super::roster::Roster;
use super::{Settings, envoy};
use crate::model::Connector;
use crate::model::edge_news::EdgeNews;
use std::collections::BTreeMap;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// The connector that each tunnel should have.
pub type Wanted = BTreeMap<String, Connector>;
/// The tunnels that have, or are about to have, a process, and whether it is connected to the edge.
pub type States = BTreeMap<String, bool>;

#[derive(Clone)]
pub struct Connectors {
    pub settings: Settings,
    pub wanted: watch::Receiver<Wanted>,
    pub envoy: watch::Receiver<envoy::State>,
    pub states: watch::Sender<States>,
    pub roster: Roster,
    /// The id of the connector that was last seen connected.
    pub last_id: watch::Sender<Option<String>>,
    /// What the connectors have learnt of the edge, for each tunnel of which there is anything to say.
    pub news: watch::Sender<BTreeMap<String, EdgeNews>>,
    pub leavers: Leavers,
    pub stop: CancellationToken,
}
