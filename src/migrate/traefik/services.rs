//! Reads the services of an IngressRoute's rule.

use crate::migrate::inventory::{Inventory, items};
use crate::migrate::obstacle::Obstacle;
use crate::migrate::remark::Remark;
use crate::model::Key;
use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Traefik's service for a rule whose Middlewares answer every request.
const NO_SERVICE: &str = "noop@internal";
const MAX_BACKENDS: usize = 16;
const MAX_WEIGHT: u32 = 1_000_000;

#[derive(Deserialize)]
pub struct Service {
    name: String,
    kind: Option<String>,
    namespace: Option<String>,
    port: Option<IntOrString>,
    scheme: Option<String>,
    weight: Option<u32>,
    #[serde(default)]
    sticky: Value,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Backends {
    /// An HTTPRoute's `backendRefs`.
    pub references: Vec<Value>,
    /// The fields of the RoutePolicy that the HTTPRoute needs, or null.
    pub policy: Value,
}

pub fn implies_https(number: u16, name: &str) -> bool {
    number == 443 || name.starts_with("https")
}

pub struct ServiceReader<'a> {
    pub inventory: &'a Inventory,
    pub namespace: &'a str,
    pub remarks: &'a mut Vec<Remark>,
}

impl ServiceReader<'_> {
    pub fn read(&mut self, services: &[Service]) -> Result<Backends, Obstacle> {
        match services {
            [] => return Err(Obstacle::NoService),
            [only] if only.name == NO_SERVICE => return Ok(Backends::default()),
            _ if services.len() > MAX_BACKENDS => {
                let what = "services";
                let limit = MAX_BACKENDS;
                return Err(Obstacle::TooMany { what, limit });
            }
            _ => {}
        }
        let mut references = Vec::new();
        let mut policies = Vec::new();
        for service in services {
            let (mut reference, policy) = self.backend(service)?;
            // Traefik heeds no weight of a rule's only service, not even 0.
            if services.len() > 1 {
                reference["weight"] = json!(service.weight.unwrap_or(1));
            }
            references.push(reference);
            policies.push(policy);
        }
        let policy = policies.into_iter().all_equal_value();
        let policy = policy.map_err(|_| Obstacle::MixedServices)?;
        Ok(Backends { references, policy })
    }

    fn backend(&mut self, service: &Service) -> Result<(Value, Value), Obstacle> {
        let name = &service.name;
        if service
            .kind
            .as_deref()
            .is_some_and(|kind| kind != "Service")
            || name.contains('@')
        {
            return Err(Obstacle::TraefikService { name: name.clone() });
        }
        if service.weight.is_some_and(|weight| weight > MAX_WEIGHT) {
            return Err(unsupported(service, format!("a weight over {MAX_WEIGHT}")));
        }
        self.report_lost_settings(service)?;

        let namespace = service.namespace.as_deref().filter(|name| !name.is_empty());
        let key = Key::new(namespace.unwrap_or(self.namespace), name);
        let port = self.port(&key, service)?;
        let mut reference = json!({"name": name, "port": port.number});
        if *key.namespace != *self.namespace {
            reference["namespace"] = json!(key.namespace);
        }

        let mut policy = Value::Null;
        if let Some(protocol) = protocol(service, &port)? {
            policy["backend"]["protocol"] = json!(protocol);
        }
        if policy["backend"]["protocol"] == "HTTPS" {
            let service = key.to_string();
            self.remarks.push(Remark::UnverifiedBackend { service });
        }
        if let Some(cookie) = service.sticky.get("cookie") {
            policy["affinity"]["cookie"] = self.cookie(name, cookie);
        }
        Ok((reference, policy))
    }

    fn report_lost_settings(&mut self, service: &Service) -> Result<(), Obstacle> {
        for (field, value) in &service.others {
            match (field.as_str(), value) {
                ("middlewares", _) => return Err(unsupported(service, "middlewares".into())),
                (_, Value::Null) | ("passHostHeader", Value::Bool(true)) => {}
                _ => self.lose(field, &service.name),
            }
        }
        Ok(())
    }

    fn lose(&mut self, field: &str, service: &str) {
        let what = format!("{field} of Service {service}");
        self.remarks.push(Remark::SettingLost { what });
    }

    fn cookie(&mut self, service: &str, written: &Value) -> Value {
        let mut cookie = json!({"name": "route"});
        for (field, value) in written.as_object().into_iter().flatten() {
            match (field.as_str(), value.as_u64()) {
                ("name", _) if value.is_string() => cookie["name"] = value.clone(),
                ("maxAge", Some(seconds @ 1..)) => cookie["maxAge"] = json!(format!("{seconds}s")),
                _ => self.lose(&format!("sticky.cookie.{field}"), service),
            }
        }
        cookie
    }

    /// A number will do even if the Service was not read.
    fn port(&self, key: &Key, service: &Service) -> Result<Port, Obstacle> {
        let written = match &service.port {
            Some(IntOrString::Int(number)) => number.to_string(),
            Some(IntOrString::String(name)) => name.clone(),
            None => "(none)".into(),
        };
        let number: Option<u16> = written.parse().ok().filter(|number| *number > 0);
        let object = self.inventory.find("Service", key).unwrap_or(&Value::Null);
        let is_meant = |port: &&Value| match number {
            Some(number) => port["port"] == number,
            None => port["name"] == written,
        };
        let listed = items(&object["spec"]["ports"]).iter().find(is_meant);
        let listed = listed.unwrap_or(&Value::Null);
        let Some(number) = number.or(u16::deserialize(&listed["port"]).ok()) else {
            return Err(Obstacle::UnknownPort {
                service: key.to_string(),
                port: written,
            });
        };
        Ok(Port {
            number,
            name: listed["name"].as_str().unwrap_or_default().into(),
            has_app_protocol: listed["appProtocol"].is_string(),
        })
    }
}

struct Port {
    number: u16,
    name: String,
    has_app_protocol: bool,
}

/// The protocol that a RoutePolicy must name, if edgepod might choose another by itself.
fn protocol(service: &Service, port: &Port) -> Result<Option<&'static str>, Obstacle> {
    match service.scheme.as_deref().unwrap_or_default() {
        "https" => Ok(Some("HTTPS")),
        "h2c" => Ok(Some("H2C")),
        "http" if port.has_app_protocol => Ok(Some("HTTP")),
        "" if implies_https(port.number, &port.name) => Ok(Some("HTTPS")),
        "http" | "" => Ok(None),
        other => Err(unsupported(service, format!("the scheme {other:?}"))),
    }
}

fn unsupported(service: &Service, what: String) -> Obstacle {
    let service = service.name.clone();
    Obstacle::ServiceSetting { service, what }
}
