//! The annotations by which a Service says that its pods are in the mesh.

use crate::api::names::{CONSUL_PORT, CONSUL_SERVICE, PREFIX};
use crate::model::fault::MeshFault;
use crate::model::membership::is_service_name;
use crate::model::upstream::ServicePort;
use crate::translate::snapshot::Metadata;
use kube::api::ObjectMeta;
use std::num::NonZeroU16;

/// Where Consul's injector has a pod's sidecar listen.
const DEFAULT_PORT: u16 = 20000;

#[derive(Clone, Copy)]
pub struct Mark<'a> {
    /// The service's name in Consul.
    pub name: &'a str,
    pub sidecar_port: u16,
}

impl<'a> Mark<'a> {
    /// A slip is an error, since the Service would otherwise be dialled in plain text.
    pub fn read(service: &'a ObjectMeta) -> Result<Option<Self>, MeshFault> {
        let invalid = |annotation: &str, problem| MeshFault::InvalidMark {
            service: service.key(),
            annotation: annotation.into(),
            problem,
        };
        let Some(name) = service.annotation(CONSUL_SERVICE).map(str::trim) else {
            let mut written = service.annotations.iter().flatten();
            return match written.find(|(name, _)| is_meant_as_mark(name)) {
                Some((stray, _)) => Err(invalid(stray, "needs one named consul-service")),
                None => Ok(None),
            };
        };
        if !is_service_name(name) {
            let problem = "must be the name of a Consul service";
            return Err(invalid(CONSUL_SERVICE, problem));
        }
        let sidecar_port = match service.annotation(CONSUL_PORT) {
            None => DEFAULT_PORT,
            Some(text) => match text.trim().parse::<NonZeroU16>() {
                Ok(port) => port.get(),
                Err(_) => return Err(invalid(CONSUL_PORT, "must be a port number")),
            },
        };
        Ok(Some(Self { name, sidecar_port }))
    }

    /// What is dialled in the place of any of the Service's ports.
    pub fn sidecars_of(self, target: &ServicePort) -> ServicePort {
        ServicePort {
            port: self.sidecar_port,
            ..target.clone()
        }
    }
}

fn is_meant_as_mark(name: &str) -> bool {
    let is_about_consul = name
        .strip_prefix(PREFIX)
        .is_some_and(|rest| rest.starts_with("consul"));
    let is_as_long = name.len().abs_diff(CONSUL_SERVICE.len()) <= 2;
    is_about_consul || (is_as_long && strsim::osa_distance(name, CONSUL_SERVICE) <= 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_in_the_mark_is_an_error() {
        let cases = [
            ("{}", Ok(None)),
            ("{~/hostname: a.test}", Ok(None)),
            ("{~/consul-service: ' web '}", Ok(Some(20000))),
            (
                "{~/consul-service: web, ~/consul-port: '21000'}",
                Ok(Some(21000)),
            ),
            ("{~/consul-service: web, ~/consul-port: '0'}", Err(())),
            ("{~/consul-service: a/b}", Err(())),
            ("{~/consul-service: ''}", Err(())),
            ("{~/consul-port: '21000'}", Err(())),
            ("{~/consul: web}", Err(())),
            ("{cloudflare.unmago.dev/consul-service: web}", Err(())),
        ];
        for (annotations, expected) in cases {
            let yaml = format!("annotations: {}", annotations.replace("~/", PREFIX));
            let service = serde_saphyr::from_str(&yaml).unwrap();
            let port = Mark::read(&service).map(|mark| Some(mark?.sidecar_port));
            assert_eq!(port.map_err(drop), expected, "{annotations}");
        }
    }
}
