//! The calls on tunnels and their private network routes.

use super::Call;
use cloudflare::endpoints::account::list_accounts::ListAccounts;
use cloudflare::endpoints::cfd_tunnel::delete_tunnel::{DeleteTunnel, Params};
use http::Method;
use serde_json::Value;

const EDIT_TUNNELS: &str = "Account / Cloudflare Tunnel / Edit";
const EDIT_NETWORKS: &str = "Account / Cloudflare One Networks / Edit";

pub fn list_accounts() -> Call<ListAccounts> {
    Call {
        endpoint: ListAccounts { params: None },
        action: "list accounts",
        permission: EDIT_TUNNELS,
    }
}

pub fn list_tunnels(account: &str) -> Call {
    on_tunnels(account, "list tunnels", Method::GET).query(&[("is_deleted", "false")])
}

pub fn find_tunnels(account: &str, name: &str) -> Call {
    on_tunnels(account, "list tunnels", Method::GET)
        .query(&[("name", name), ("is_deleted", "false")])
}

pub fn create_tunnel(account: &str, tunnel: Value) -> Call {
    on_tunnels(account, "create the tunnel", Method::POST).body(tunnel)
}

fn on_tunnels(account: &str, action: &'static str, method: Method) -> Call {
    let path = ["accounts", account, "cfd_tunnel"];
    Call::new(action, EDIT_TUNNELS, method, &path)
}

/// The calls on one tunnel.
#[derive(Clone, Copy)]
pub struct TunnelCalls<'a> {
    pub account: &'a str,
    pub id: &'a str,
}

impl<'a> TunnelCalls<'a> {
    pub fn get(self) -> Call {
        self.on_tunnel("read the tunnel", Method::GET)
    }

    pub fn patch(self, fields: Value) -> Call {
        self.on_tunnel("update the tunnel", Method::PATCH)
            .body(fields)
    }

    /// The deletion never cascades, which would take other people's routes with it.
    pub fn delete(self) -> Call<DeleteTunnel<'a>> {
        let endpoint = DeleteTunnel {
            account_identifier: self.account,
            tunnel_id: self.id,
            params: Params { cascade: false },
        };
        Call {
            endpoint,
            action: "delete the tunnel",
            permission: EDIT_TUNNELS,
        }
    }

    pub fn token(self) -> Call {
        self.on_tunnel("read the tunnel's token", Method::GET)
            .at("token")
    }

    pub fn rules(self) -> Call {
        self.on_tunnel("read the tunnel's rules", Method::GET)
            .at("configurations")
    }

    pub fn set_rules(self, body: Value) -> Call {
        self.on_tunnel("set the tunnel's rules", Method::PUT)
            .at("configurations")
            .body(body)
    }

    pub fn connectors(self) -> Call {
        self.on_tunnel("list the tunnel's connections", Method::GET)
            .at("connections")
    }

    pub fn drop_connections(self) -> Call {
        self.on_tunnel("clean the tunnel's connections", Method::DELETE)
            .at("connections")
    }

    pub fn drop_connector(self, connector: &str) -> Call {
        self.drop_connections().query(&[("client_id", connector)])
    }

    pub fn routes(self) -> Call {
        self.on_routes("list private network routes", Method::GET)
            .query(&[("tunnel_id", self.id), ("is_deleted", "false")])
    }

    pub fn create_route(self, route: Value) -> Call {
        self.on_routes("create a private network route", Method::POST)
            .body(route)
    }

    pub fn patch_route(self, route: &str, fields: Value) -> Call {
        self.on_routes("update a private network route", Method::PATCH)
            .at(route)
            .body(fields)
    }

    pub fn delete_route(self, route: &str) -> Call {
        self.on_routes("delete a private network route", Method::DELETE)
            .at(route)
    }

    fn on_tunnel(self, action: &'static str, method: Method) -> Call {
        on_tunnels(self.account, action, method).at(self.id)
    }

    fn on_routes(self, action: &'static str, method: Method) -> Call {
        let path = ["accounts", self.account, "teamnet", "routes"];
        Call::new(action, EDIT_NETWORKS, method, &path)
    }
}
