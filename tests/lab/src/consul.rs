//! A real Consul server with ACLs that deny by default, and its own sidecar proxies.

use crate::process::{Process, output, tool};
use crate::{Lab, eventually};
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

pub const ADDRESS: &str = "http://127.0.0.1:8500";
const ADMIN_TOKEN: &str = "00000000-0000-4000-8000-000000000001";

pub struct Consul {
    folder: PathBuf,
    server: Option<Process>,
}

impl Consul {
    pub fn start(lab: &Lab) -> Self {
        let folder = lab.path("consul");
        std::fs::create_dir(&folder).unwrap();
        let tokens = json!({"master": ADMIN_TOKEN, "agent": ADMIN_TOKEN});
        let settings = json!({
            "server": true,
            "bootstrap": true,
            "bind_addr": "127.0.0.1",
            "data_dir": folder.join("data"),
            "disable_update_check": true,
            "connect": {"enabled": true},
            "performance": {"raft_multiplier": 1},
            "primary_datacenter": "dc1",
            "acl": {"enabled": true, "default_policy": "deny", "tokens": tokens},
        });
        std::fs::write(folder.join("settings.json"), settings.to_string()).unwrap();
        let mut consul = Self {
            folder,
            server: None,
        };
        consul.start_server();
        consul
    }

    pub fn start_server(&mut self) {
        let mut agent = command(&["agent", "-config-file"]);
        agent.arg(self.folder.join("settings.json"));
        self.server = Some(Process::start(&mut agent, &self.folder.join("server.log")));
        eventually("Consul has a CA", || {
            let asked = command(&["connect", "ca", "get-config"]).output().unwrap();
            asked.status.success().then_some(())
        });
    }

    pub fn stop_server(&mut self) {
        self.server = None;
    }

    /// Runs Consul's command line as its admin.
    pub fn run(&self, arguments: &[&str]) -> String {
        output(command(arguments).current_dir(&self.folder))
    }

    /// Makes an ACL token with these rules.
    pub fn token(&self, name: &str, rules: &str) -> String {
        self.run(&["acl", "policy", "create", "-name", name, "-rules", rules]);
        let printed = self.run(&["acl", "token", "create", "-policy-name", name]);
        let mut lines = printed.lines();
        let secret = lines.find_map(|line| line.strip_prefix("SecretID:"));
        secret.unwrap().trim().into()
    }

    /// Starts a proxy that takes mTLS at `public` as the service `name`, and passes it on to `app`.
    pub fn sidecar(&self, name: &str, public: SocketAddr, app: SocketAddr) -> Process {
        let mut proxy = command(&["connect", "proxy", "-service", name]);
        proxy.args(["-listen", &public.to_string()]);
        proxy.args(["-service-addr", &app.to_string()]);
        let process = Process::start(&mut proxy, &self.folder.join(format!("{name}.log")));
        eventually("the sidecar listens", || {
            std::net::TcpStream::connect(public).ok()
        });
        process
    }

    /// Gives the CA a new key and a new root.
    pub fn rotate_ca(&self) {
        let mut settings: Value =
            serde_json::from_str(&self.run(&["connect", "ca", "get-config"])).unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        settings["Config"]["PrivateKey"] = key.serialize_pem().into();
        std::fs::write(self.folder.join("ca.json"), settings.to_string()).unwrap();
        self.run(&["connect", "ca", "set-config", "-config-file", "ca.json"]);
    }
}

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(tool("consul"));
    command
        .env("CONSUL_HTTP_ADDR", ADDRESS)
        .env("CONSUL_HTTP_TOKEN", ADMIN_TOKEN)
        .args(arguments);
    command
}
