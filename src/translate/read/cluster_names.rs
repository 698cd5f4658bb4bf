//! The names that cluster DNS gives to Services and pods. The edge pod has no cluster DNS, so they are
//! answered from the snapshot. Whatever follows `svc` or `pod` is taken for the cluster's domain.

use crate::api::endpoint_slice::Endpoint;
use crate::model::Key;
use std::net::IpAddr;

#[derive(Debug, PartialEq)]
pub enum ClusterName<'a> {
    /// `web.shop.svc`
    Service(Key),
    /// `db-0.db.shop.svc`, or `10-0-0-5.db.shop.svc`
    Endpoint { label: &'a str, service: Key },
    /// `10-0-0-5.shop.pod`
    Pod(IpAddr),
}

impl<'a> ClusterName<'a> {
    /// Returns `None` for a name that is not the cluster's, or whose Service does not exist.
    pub fn parse(name: &'a str, mut exists: impl FnMut(&Key) -> bool) -> Option<Self> {
        let labels: Vec<&str> = name.split('.').collect();
        if let [name, namespace, "svc", ..] = labels[..]
            && let service = Key::new(namespace, name)
            && exists(&service)
        {
            return Some(Self::Service(service));
        }
        match labels[..] {
            [label, name, namespace, "svc", ..] => {
                let service = Key::new(namespace, name);
                exists(&service).then_some(Self::Endpoint { label, service })
            }
            [label, _, "pod", ..] => dashed_address(label).map(Self::Pod),
            _ => None,
        }
    }
}

/// Whether cluster DNS would give this label to the endpoint.
pub fn is_called(endpoint: &Endpoint, label: &str) -> bool {
    let addresses = endpoint.addresses.iter();
    let mut addresses = addresses.filter_map(|address| address.parse().ok());
    endpoint.hostname.as_deref() == Some(label)
        || addresses.any(|address| dashed_address(label) == Some(address))
}

fn dashed_address(label: &str) -> Option<IpAddr> {
    let as_ipv4 = label.replace('-', ".").parse();
    as_ipv4.or_else(|_| label.replace('-', ":").parse()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_name_is_known() {
        let db = || Key::new("shop", "db");
        let endpoint = |label| ClusterName::Endpoint {
            label,
            service: db(),
        };
        let pod = |address: &str| ClusterName::Pod(address.parse().unwrap());
        let cases = [
            ("db.shop.svc", Some(ClusterName::Service(db()))),
            (
                "db.shop.svc.cluster.local.",
                Some(ClusterName::Service(db())),
            ),
            ("db-0.db.shop.svc.k8s.example", Some(endpoint("db-0"))),
            ("10-0-0-5.shop.pod.cluster.local", Some(pod("10.0.0.5"))),
            ("fd00--5.shop.pod.cluster.local", Some(pod("fd00::5"))),
            ("web.shop.svc.cluster.local", None),
            ("www.pea.pod.example", None),
            // A public domain must not turn into a Service that someone makes.
            ("db.shop", None),
        ];
        for (name, expected) in cases {
            assert_eq!(
                ClusterName::parse(name, |key| *key == db()),
                expected,
                "{name}"
            );
        }
    }
}
