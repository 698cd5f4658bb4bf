//! The flags of the entrances that only the edge pod serves: the rescue path and the LAN path.

use crate::api::access_policy::Allow;
use crate::cli::parse;
use crate::model::hostname::Host;
use crate::translate::{Lan, Rescue};
use clap::value_parser;
use std::ops::RangeInclusive;

#[derive(clap::Args)]
#[command(next_help_heading = "Rescue and LAN")]
pub struct Entrances {
    /// Publish the Kubernetes API at this hostname, behind Access
    #[arg(
        long,
        env = "EDGEPOD_RESCUE_API_HOSTNAME",
        value_name = "HOST",
        value_parser = parse::host
    )]
    rescue_api_hostname: Option<Host>,
    /// Publish one node's SSH at this hostname, behind Access
    #[arg(
        long,
        env = "EDGEPOD_RESCUE_SSH_HOSTNAME",
        value_name = "HOST",
        value_parser = parse::host
    )]
    rescue_ssh_hostname: Option<Host>,
    /// That node [default: the one on which the edge pod ran when SSH was turned on]
    #[arg(long, env = "EDGEPOD_RESCUE_SSH_NODE", value_name = "NAME")]
    rescue_ssh_node: Option<String>,
    /// Where its sshd listens
    #[arg(
        long,
        env = "EDGEPOD_RESCUE_SSH_PORT",
        value_name = "PORT",
        default_value_t = 22,
        value_parser = value_parser!(u16).range(1..)
    )]
    rescue_ssh_port: u16,
    /// Who may use the rescue path, by address
    #[arg(
        long,
        env = "EDGEPOD_RESCUE_EMAILS",
        value_name = "EMAIL,…",
        value_delimiter = ','
    )]
    rescue_emails: Vec<String>,
    /// Or by the domain of their address
    #[arg(
        long,
        env = "EDGEPOD_RESCUE_EMAIL_DOMAINS",
        value_name = "DOMAIN,…",
        value_delimiter = ','
    )]
    rescue_email_domains: Vec<String>,
    /// Or by Access group
    #[arg(
        long,
        env = "EDGEPOD_RESCUE_GROUPS",
        value_name = "ID,…",
        value_delimiter = ','
    )]
    rescue_groups: Vec<String>,
    /// Or by service token
    #[arg(
        long,
        env = "EDGEPOD_RESCUE_SERVICE_TOKENS",
        value_name = "ID,…",
        value_delimiter = ','
    )]
    rescue_service_tokens: Vec<String>,
    /// Also serve every hostname on the node's own addresses
    #[arg(long, env = "EDGEPOD_LAN")]
    lan: bool,
    /// Its port for HTTP
    #[arg(
        long,
        env = "EDGEPOD_LAN_HTTP_PORT",
        value_name = "PORT",
        default_value_t = 18080,
        value_parser = value_parser!(u16).range(1..)
    )]
    lan_http_port: u16,
    /// Its port for HTTPS and gRPC
    #[arg(
        long,
        env = "EDGEPOD_LAN_HTTPS_PORT",
        value_name = "PORT",
        default_value_t = 18443,
        value_parser = value_parser!(u16).range(1..)
    )]
    lan_https_port: u16,
    /// The node's ports that UDP listeners may have
    #[arg(
        long,
        env = "EDGEPOD_LAN_UDP_PORTS",
        value_name = "FIRST-LAST",
        default_value = "18000-18099",
        value_parser = parse::port_range
    )]
    lan_udp_ports: RangeInclusive<u16>,
    /// A TLS Secret in edgepod's namespace, for each hostname that has none of its own
    #[arg(long, env = "EDGEPOD_LAN_DEFAULT_CERTIFICATE", value_name = "NAME")]
    lan_default_certificate: Option<String>,
}

impl Entrances {
    /// Either hostname turns the rescue path on.
    pub fn rescue(&self) -> Option<Rescue> {
        if self.rescue_api_hostname.is_none() && self.rescue_ssh_hostname.is_none() {
            return None;
        }
        Some(Rescue {
            api_hostname: self.rescue_api_hostname.clone(),
            ssh_hostname: self.rescue_ssh_hostname.clone(),
            ssh_node: self.rescue_ssh_node.clone(),
            ssh_port: self.rescue_ssh_port,
            allow: Allow {
                emails: self.rescue_emails.clone(),
                email_domains: self.rescue_email_domains.clone(),
                groups: self.rescue_groups.clone(),
                service_tokens: self.rescue_service_tokens.clone(),
                addresses: Vec::new(),
            },
        })
    }

    pub fn lan(&self) -> Option<Lan> {
        if !self.lan {
            return None;
        }
        Some(Lan {
            http_port: self.lan_http_port,
            https_port: self.lan_https_port,
            udp_ports: self.lan_udp_ports.clone(),
            default_certificate: self.lan_default_certificate.clone(),
        })
    }
}
