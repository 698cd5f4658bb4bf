//! What the writers of statuses share.

use crate::api::condition::Condition;
use crate::model::{Fault, Key, Model, Source};
use crate::translate::faults::Faults;
use crate::translate::inputs::Inputs;
use crate::translate::plan::addresses::Addresses;
use crate::translate::read::gateway::AttachedRoutes;
use crate::translate::write::Write;
use kube::api::ObjectMeta;
use serde::Serialize;

pub struct Reporter<'a> {
    pub inputs: Inputs<'a>,
    pub model: &'a Model,
    pub addresses: &'a Addresses<'a>,
    pub attached_routes: &'a AttachedRoutes,
    pub faults: &'a mut Faults,
    pub writes: Vec<Write>,
}

impl Reporter<'_> {
    /// A condition that holds unless there is a fault, which is then also raised as an Event.
    pub fn condition(&mut self, object: &Source, r#type: &str, fault: Option<&Fault>) -> Condition {
        if let Some(fault) = fault {
            self.faults.raise_unless_pending(object, fault.clone());
        }
        Condition::unless(r#type, fault)
    }

    pub fn write_status<S: Serialize + PartialEq>(
        &mut self,
        object: &Source,
        metadata: &ObjectMeta,
        old: &S,
        new: &S,
    ) {
        self.writes
            .extend(Write::status(object, metadata, old, new));
    }

    pub fn has_connector(&self, tunnel: &Key) -> bool {
        self.model.connectors.contains_key(&tunnel.to_string())
    }

    pub fn waiting_for_tunnel(&self, tunnel: &Key) -> Fault {
        match self.inputs.tunnel_fault(tunnel) {
            Some(why) => Fault::waiting(format!("CloudflareTunnel {tunnel}: {why}")),
            None => Fault::waiting(format!("CloudflareTunnel {tunnel}")),
        }
    }
}
