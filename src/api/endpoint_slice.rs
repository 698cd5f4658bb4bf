//! The little that is read of an EndpointSlice. Every slice of the cluster is kept in memory, so the
//! rest is dropped.

use super::names::SERVICE_NAME_LABEL;
use k8s_openapi::api::discovery::v1::{self as discovery, EndpointConditions, EndpointPort};
use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Serialize};

#[derive(Resource, Clone, Debug, Serialize, Deserialize)]
#[resource(inherit = discovery::EndpointSlice)]
#[serde(from = "discovery::EndpointSlice", into = "discovery::EndpointSlice")]
pub struct EndpointSlice {
    /// It has no labels, annotations or owners.
    pub metadata: ObjectMeta,
    /// The name of its Service, from its label.
    pub service: Option<String>,
    pub ports: Vec<EndpointPort>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub addresses: Vec<String>,
    pub conditions: EndpointConditions,
    pub hostname: Option<String>,
    pub node_name: Option<String>,
}

impl From<discovery::EndpointSlice> for EndpointSlice {
    fn from(mut whole: discovery::EndpointSlice) -> Self {
        let mut labels = whole.metadata.labels.take().unwrap_or_default();
        let endpoints = whole.endpoints.into_iter().map(|endpoint| Endpoint {
            addresses: endpoint.addresses,
            conditions: endpoint.conditions.unwrap_or_default(),
            hostname: endpoint.hostname,
            node_name: endpoint.node_name,
        });
        Self {
            metadata: ObjectMeta {
                annotations: None,
                owner_references: None,
                ..whole.metadata
            },
            service: labels.remove(SERVICE_NAME_LABEL),
            ports: whole.ports.unwrap_or_default(),
            endpoints: endpoints.collect(),
        }
    }
}

impl From<EndpointSlice> for discovery::EndpointSlice {
    fn from(kept: EndpointSlice) -> Self {
        let label = |service| [(SERVICE_NAME_LABEL.into(), service)].into();
        let endpoints = kept
            .endpoints
            .into_iter()
            .map(|endpoint| discovery::Endpoint {
                addresses: endpoint.addresses,
                conditions: Some(endpoint.conditions),
                hostname: endpoint.hostname,
                node_name: endpoint.node_name,
                ..discovery::Endpoint::default()
            });
        Self {
            metadata: ObjectMeta {
                labels: kept.service.map(label),
                ..kept.metadata
            },
            ports: Some(kept.ports),
            endpoints: endpoints.collect(),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_slice_is_written_out_with_all_that_is_read_of_it_and_no_more() {
        let read = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "addressType": "",
            "metadata": {"name": "db-x7", "labels": {SERVICE_NAME_LABEL: "db"}},
            "ports": [{"name": "sql", "port": 5432}],
            "endpoints": [{
                "addresses": ["10.0.0.5"],
                "conditions": {"ready": false},
                "hostname": "db-0",
                "nodeName": "one",
            }],
        });
        let mut whole = read.clone();
        whole["metadata"]["labels"]["app"] = json!("db");
        whole["metadata"]["annotations"] = json!({"note": "long"});
        whole["endpoints"][0]["targetRef"] = json!({"kind": "Pod", "name": "db-0"});

        let kept: EndpointSlice = serde_json::from_value(whole).unwrap();
        assert_eq!(kept.service.as_deref(), Some("db"));
        assert_eq!(json!(kept), read);
    }
}
