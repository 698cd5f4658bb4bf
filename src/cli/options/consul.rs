//! The flags with which edgepod joins a Consul mesh.

use crate::model::membership::is_service_name;
use crate::translate::Mesh;
use url::{Position, Url};

#[derive(clap::Args)]
#[command(next_help_heading = "Consul")]
pub struct Consul {
    /// Join the Consul mesh whose agent or server has this URL
    #[arg(long, env = "EDGEPOD_CONSUL_ADDRESS", value_name = "URL", value_parser = address)]
    consul_address: Option<String>,
    /// The service that edgepod is there, by which intentions know it
    #[arg(
        long,
        env = "EDGEPOD_CONSUL_SERVICE",
        value_name = "NAME",
        default_value = "edgepod",
        value_parser = service
    )]
    consul_service: String,
    /// A Secret in edgepod's namespace with an ACL token as `token`, and the CA of the URL as `ca.crt`
    #[arg(
        long,
        env = "EDGEPOD_CONSUL_SECRET",
        value_name = "NAME",
        requires = "consul_address"
    )]
    consul_secret: Option<String>,
    /// The Consul services that each namespace may dial. All others are refused
    #[arg(
        long,
        env = "EDGEPOD_CONSUL_ALLOW",
        value_name = "NAMESPACE/SERVICE,…",
        value_delimiter = ',',
        value_parser = allowance,
        requires = "consul_address"
    )]
    consul_allow: Vec<(String, String)>,
}

impl Consul {
    pub fn mesh(&self) -> Option<Mesh> {
        Some(Mesh {
            address: self.consul_address.clone()?,
            service: self.consul_service.clone(),
            secret: self.consul_secret.clone(),
            allowed: self.consul_allow.iter().cloned().collect(),
        })
    }
}

fn address(text: &str) -> Result<String, &'static str> {
    let cure =
        "write a URL with no path and no password, such as https://consul-server.consul.svc:8501";
    let url = Url::parse(text).map_err(|_| cure)?;
    let is_http = matches!(url.scheme(), "http" | "https");
    let has_user = !url[Position::BeforeUsername..Position::BeforeHost].is_empty();
    if !is_http || has_user || &url[Position::BeforePath..] != "/" {
        return Err(cure);
    }
    Ok(url[..Position::BeforePath].into())
}

fn service(text: &str) -> Result<String, &'static str> {
    if !is_service_name(text) {
        return Err("write the name of a Consul service, in letters, digits, - and _");
    }
    Ok(text.into())
}

fn allowance(text: &str) -> Result<(String, String), &'static str> {
    match text.trim().split_once('/') {
        Some((namespace, name)) if is_service_name(namespace) => {
            Ok((namespace.into(), service(name)?))
        }
        _ => Err("write a namespace and a Consul service, such as shop/web"),
    }
}
