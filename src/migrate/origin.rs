//! Where an Ingress or an IngressRoute comes from: its class and its entry points.

use super::inventory::{annotation, items};
use serde_json::Value;

pub const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub struct Origin {
    pub class: Option<String>,
    pub entry_points: Vec<String>,
    pub may_be_traefik: bool,
}

impl Origin {
    pub fn of_ingress_route(ingress_route: &Value) -> Self {
        let class = written_class(ingress_route).unwrap_or("traefik");
        let entry_points = items(&ingress_route["spec"]["entryPoints"]).iter();
        Self {
            class: Some(class.into()),
            entry_points: entry_points
                .filter_map(|name| Some(name.as_str()?.to_owned()))
                .collect(),
            may_be_traefik: true,
        }
    }
}

/// The class that an Ingress or an IngressRoute names.
pub fn written_class(object: &Value) -> Option<&str> {
    let in_spec = object["spec"]["ingressClassName"].as_str();
    in_spec.or(annotation(object, CLASS_ANNOTATION))
}
