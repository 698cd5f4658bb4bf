//! The flags that decide what edgepod makes of a cluster's objects.

use super::{StateDir, consul::Consul, entrances::Entrances};
use crate::cli::parse;
use crate::model::Key;
use crate::translate;
use clap::{ArgAction, Args};
use std::ops::RangeInclusive;

#[derive(Args)]
pub struct Translation {
    /// edgepod's own namespace
    #[arg(
        long,
        short,
        env = "EDGEPOD_NAMESPACE",
        default_value = "edgepod-system"
    )]
    pub namespace: String,
    /// Loopback ports on which cloudflared finds Envoy: one for each tunnel, and one for each TCP or TLS port
    #[arg(
        long,
        env = "EDGEPOD_ORIGIN_PORTS",
        value_name = "FIRST-LAST",
        default_value = "17610-17999",
        value_parser = parse::port_range
    )]
    origin_ports: RangeInclusive<u16>,
    /// Use unix sockets in the state folder in place of those ports, where the node's other processes are not trusted
    #[arg(long, env = "EDGEPOD_ORIGIN_SOCKETS")]
    origin_sockets: bool,
    /// Give every Ingress a tunnel of its own
    #[arg(long, env = "EDGEPOD_TUNNEL_PER_INGRESS")]
    tunnel_per_ingress: bool,
    /// Let Ingresses of other namespaces add paths to a hostname that a namespace owns
    #[arg(
        long,
        env = "EDGEPOD_SHARE_HOSTS",
        value_name = "BOOL",
        default_value_t = true,
        action = ArgAction::Set
    )]
    share_hosts: bool,
    /// Make a GatewayClass once the Gateway API is installed
    #[arg(
        long,
        env = "EDGEPOD_GATEWAY_CLASS_ENABLED",
        value_name = "BOOL",
        default_value_t = true,
        action = ArgAction::Set
    )]
    gateway_class_enabled: bool,
    /// Its name
    #[arg(
        long,
        env = "EDGEPOD_GATEWAY_CLASS_NAME",
        value_name = "NAME",
        default_value = "cloudflare"
    )]
    pub gateway_class_name: String,
    /// Its CloudflareGatewayConfig
    #[arg(
        long,
        env = "EDGEPOD_GATEWAY_CLASS_PARAMETERS",
        value_name = "[NAMESPACE/]NAME"
    )]
    gateway_class_parameters: Option<String>,
    /// Also be the load balancer of Services that name no loadBalancerClass. That puts them on the internet
    #[arg(long, env = "EDGEPOD_CLAIM_CLASSLESS_SERVICES")]
    claim_classless_services: bool,
    /// A Service with no hostname is published as NAME-NAMESPACE.DOMAIN
    #[arg(
        long,
        env = "EDGEPOD_SERVICE_DOMAIN",
        value_name = "DOMAIN",
        value_parser = parse::domain
    )]
    service_domain: Option<String>,
    /// Give the hostnames of LoadBalancer Services a Cloudflare load balancer, unless they say otherwise
    #[arg(long, env = "EDGEPOD_BALANCE_SERVICES")]
    balance_services: bool,
    /// Write a JSON line for each request to standard output
    #[arg(long, env = "EDGEPOD_ACCESS_LOG")]
    access_log: bool,
    #[command(flatten)]
    pub state: StateDir,
    #[command(flatten)]
    entrances: Entrances,
    #[command(flatten)]
    consul: Consul,
}

impl Translation {
    /// The owner id is left empty, since it may have to be read from the cluster.
    pub fn settings(&self) -> translate::Settings {
        translate::Settings {
            namespace: self.namespace.clone(),
            owner_id: String::new(),
            origin_ports: self.origin_ports.clone(),
            origin_sockets: self.origin_sockets.then(|| self.state.path()),
            tunnel_per_ingress: self.tunnel_per_ingress,
            shares_hosts: self.share_hosts,
            claim_classless: self.claim_classless_services,
            service_domain: self.service_domain.clone(),
            balance_services: self.balance_services,
            rescue: self.entrances.rescue(),
            lan: self.entrances.lan(),
            mesh: self.consul.mesh(),
            logs_requests: self.access_log,
            gateway_class: self.gateway_class(),
        }
    }

    /// The name of the GatewayClass to make, and its CloudflareGatewayConfig.
    fn gateway_class(&self) -> Option<(String, Option<Key>)> {
        if !self.gateway_class_enabled {
            return None;
        }
        Some((self.gateway_class_name.clone(), self.gateway_class_config()))
    }

    fn gateway_class_config(&self) -> Option<Key> {
        let text = self.gateway_class_parameters.as_deref()?;
        match text.split_once('/') {
            Some((namespace, name)) => Some(Key::new(namespace, name)),
            None => Some(Key::new(&self.namespace, text)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        translation: Translation,
    }

    fn settings(flags: &[&str]) -> translate::Settings {
        let words = ["edgepod"].iter().chain(flags);
        Command::try_parse_from(words)
            .unwrap()
            .translation
            .settings()
    }

    #[test]
    fn hosts_are_shared_unless_the_flag_says_otherwise() {
        assert!(settings(&[]).shares_hosts);
        assert!(settings(&["--share-hosts", "true"]).shares_hosts);
        assert!(!settings(&["--share-hosts", "false"]).shares_hosts);
    }

    #[test]
    fn settings_stored_by_version_0_2_read_as_sharing_hosts() {
        let stored = r#"{
            "namespace": "edgepod-system", "ownerId": "",
            "originPorts": {"start": 17610, "end": 17999}, "originSockets": null,
            "tunnelPerIngress": false, "gatewayClass": ["cloudflare", null],
            "claimClassless": false, "serviceDomain": null, "balanceServices": false,
            "rescue": null, "lan": null, "logsRequests": false
        }"#;
        let settings: translate::Settings = serde_json::from_str(stored).unwrap();
        assert!(settings.shares_hosts);
    }
}
