//! Annotations that faults name in their cures. `api::names` lists them with all the others.

/// `only` keeps an object off the tunnel, and `"false"` off the LAN path.
pub const LAN: &str = "cloudflare.unmango.dev/lan";
/// On a Gateway: whether its HTTPS listeners are served through the tunnel.
pub const PUBLISH_HTTPS: &str = "cloudflare.unmango.dev/publish-https";
