//! What a person does in Cloudflare's dashboard for a site that has no API token.

use crate::support::*;
use edgepod_lab::cloudflare::state::Tunnel;
use edgepod_lab::http::{dial, exchange};
use edgepod_lab::process::Process;
use std::net::SocketAddr;

pub trait Dashboard {
    /// Makes a call below the account.
    fn in_dashboard(&self, method: &str, path: &str, body: Value) -> Value;
    /// `rules_in` is `local` or `cloudflare`.
    fn make_tunnel(&self, name: &str, rules_in: &str) -> Tunnel;
    fn make_cname(&self, host: &str, tunnel: &Tunnel);
    /// A last rule that answers 404 is added.
    fn enter_rules(&self, tunnel: &Tunnel, rules: &[Value]);
    fn make_service_token(&self) -> Value;
    /// Makes an application that lets the service token in. Returns its audience.
    fn make_application(&self, host: &str, token: &Value) -> String;
}

impl Dashboard for Lab {
    #[track_caller]
    fn in_dashboard(&self, method: &str, path: &str, body: Value) -> Value {
        let path = format!("/accounts/{ACCOUNT}/{path}");
        self.cloudflare().as_person(method, &path, body).unwrap()
    }

    fn make_tunnel(&self, name: &str, rules_in: &str) -> Tunnel {
        self.in_dashboard(
            "POST",
            "cfd_tunnel",
            json!({"name": name, "config_src": rules_in}),
        );
        self.cloudflare().tunnel(name).unwrap()
    }

    fn make_cname(&self, host: &str, tunnel: &Tunnel) {
        let target = format!("{}.cfargotunnel.com", tunnel.id);
        let mut cloudflare = self.cloudflare();
        cloudflare.add_record("example.com", "CNAME", host, &target);
        cloudflare.edit_record(host, "PATCH", json!({"proxied": true}));
    }

    fn enter_rules(&self, tunnel: &Tunnel, rules: &[Value]) {
        let rules = [rules, &[json!({"service": "http_status:404"})]].concat();
        let path = format!("cfd_tunnel/{}/configurations", tunnel.id);
        self.in_dashboard("PUT", &path, json!({"config": {"ingress": rules}}));
    }

    fn make_service_token(&self) -> Value {
        self.in_dashboard("POST", "access/service_tokens", json!({"name": "laptop"}))
    }

    fn make_application(&self, host: &str, token: &Value) -> String {
        let include = json!([{"service_token": {"token_id": token["id"]}}]);
        let policy = json!({"name": host, "decision": "non_identity", "include": include});
        let policy = self.in_dashboard("POST", "access/policies", policy);
        let application = json!({
            "name": host,
            "type": "self_hosted",
            "domain": host,
            "policies": [{"id": policy["id"], "precedence": 1}],
        });
        text(&self.in_dashboard("POST", "access/apps", application)["aud"]).into()
    }
}

/// The outcome of a request that has the service token.
pub fn with_service_token(lab: &Lab, host: &str, token: &Value) -> String {
    let headers = [
        ("cf-access-client-id", text(&token["client_id"])),
        ("cf-access-client-secret", text(&token["client_secret"])),
    ];
    lab.get_with(host, "/", &headers).outcome()
}

/// The real `cloudflared access`, in front of a stream that leads to an echo server.
pub struct Laptop {
    _client: Process,
    pub address: SocketAddr,
}

impl Laptop {
    pub fn new(lab: &Lab, host: &str, token: Option<&Value>) -> Self {
        let mut variables = Vec::new();
        if let Some(token) = token {
            variables.push(("TUNNEL_SERVICE_TOKEN_ID", text(&token["client_id"])));
            variables.push(("TUNNEL_SERVICE_TOKEN_SECRET", text(&token["client_secret"])));
        }
        let (client, address) = lab.access_tcp_with(host, &variables);
        Self {
            _client: client,
            address,
        }
    }

    pub fn reaches(&self, backend: &str) -> bool {
        exchange(&mut dial(self.address), "GET /", "a").outcome() == backend
    }
}

/// From its next start, edgepod has no API token, and reads both tokens from files.
pub fn take_api_token_away(lab: &mut Lab) {
    lab.env.remove("CLOUDFLARE_API_TOKEN");
    let [api, tunnel] = ["api-token", "tunnel-token"].map(|name| lab.path(name));
    lab.set("EDGEPOD_API_TOKEN_FILE", api.display())
        .set("EDGEPOD_TUNNEL_TOKEN_FILE", tunnel.display());
}

pub fn write(lab: &Lab, name: &str, text: &str) {
    std::fs::write(lab.path(name), text).unwrap();
}
