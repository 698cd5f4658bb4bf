//! The names of what edgepod generates. They are stored, so none of them may ever change.

use super::settings::Settings;
use crate::model::hostname::Host;
use crate::model::{Key, digest};

/// The key of a tunnel's token in a Secret.
pub const TOKEN_KEY: &str = "token";

/// Kubernetes allows so many characters in an object's name, and Cloudflare in a tunnel's.
const MAX_NAME_LENGTH: usize = 253;

/// The DnsRecord that leads a hostname to a tunnel.
pub fn record_key(tunnel: &Key, host: &Host) -> Key {
    let readable: String = host
        .as_str()
        .replace('*', "wildcard")
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-")
        .chars()
        .take(50)
        .collect();
    let suffix = digest(&[&tunnel.name, host.as_str()], 8);
    let name = format!("{}-{suffix}", readable.trim_matches('-'));
    Key::new(&tunnel.namespace, name.trim_start_matches('-'))
}

/// The Secret, in edgepod's namespace, that keeps a tunnel's token for when Cloudflare's API is
/// away.
pub fn token_secret_name(tunnel_id: &str) -> String {
    format!("tunnel-{}", digest(&[tunnel_id], 16))
}

/// The name at Cloudflare of the default tunnel, unless someone gives it another.
pub fn default_tunnel_name(owner_id: &str) -> String {
    format!("edgepod-{owner_id}")
}

/// The name at Cloudflare of a tunnel made for an Ingress or a Gateway. It is unique among installs.
pub(super) fn name_at_cloudflare(settings: &Settings, tunnel: &Key) -> String {
    let Key { namespace, name } = tunnel;
    format!("edgepod-{}.{namespace}.{name}", settings.owner_id)
}

/// The CloudflareTunnel of a Gateway whose class gives each Gateway one.
pub(super) fn gateway_tunnel(gateway: &Key) -> Key {
    let name = shortened(format!("{}-gateway", gateway.name));
    Key::new(&gateway.namespace, &name)
}

/// The name itself, or if that is too long, its start and a digest.
pub(super) fn shortened(name: String) -> String {
    if name.len() <= MAX_NAME_LENGTH {
        return name;
    }
    let start = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    format!("{start}-{}", digest(&[&name], 16))
}

/// The name of a tunnel's proxy Deployment, and of the ServiceAccount by which its pods are known.
pub fn proxy_name(tunnel: &Key) -> Key {
    Key::new(&tunnel.namespace, &dns_label("edgepod-proxy", &tunnel.name))
}

/// A Gateway's Service. It is in the namespace of the proxies, which is the tunnel's.
pub(super) fn gateway_service(tunnel: &Key, gateway: &Key) -> Key {
    let name = if gateway.namespace == tunnel.namespace {
        gateway.name.to_string()
    } else {
        format!("{}.{}", gateway.namespace, gateway.name)
    };
    Key::new(&tunnel.namespace, &dns_label("edgepod-gateway", &name))
}

/// `prefix-name`, made to fit where only a DNS label will do.
fn dns_label(prefix: &str, name: &str) -> String {
    if name.len() <= 40 && !name.contains('.') {
        format!("{prefix}-{name}")
    } else {
        format!("{prefix}-{}", digest(&[name], 24))
    }
}
