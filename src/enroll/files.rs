//! The files that a site is given: two for the cluster, and a folder for each node.

use super::make::{EnrolledNode, Enrolment};
use super::site::Site;
use crate::api::names::{self, GROUP};
use crate::model::hostname::Host;
use serde_json::{Value, json};
use std::path::PathBuf;

/// Below a node's folder.
pub const TOKEN_FILE: &str = "token";
pub const MANIFESTS_FOLDER: &str = "manifests";
const SSH_PORT: u16 = 22;
const API_PORT: u16 = 6443;

pub struct File {
    pub path: PathBuf,
    pub text: String,
}

pub fn of(remote_site: &Site, enrolment: &Enrolment) -> anyhow::Result<Vec<File>> {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "cloudflare", "namespace": remote_site.namespace},
        "stringData": {"TUNNEL_TOKEN": enrolment.token.whole},
    });
    let mut files = vec![
        yaml("secret.yaml".into(), &[secret])?,
        yaml(
            "values.yaml".into(),
            &[json!({"clusterName": remote_site.name})],
        )?,
    ];
    for node in &enrolment.nodes {
        let folder = PathBuf::from(&node.wish.name);
        files.push(File {
            path: folder.join(TOKEN_FILE),
            text: format!("{}\n", node.token.whole.expose()),
        });
        let Some(hosts) = &node.wish.hosts else {
            continue;
        };
        let ssh = stream(node, "ssh", &hosts.ssh, SSH_PORT);
        let api = stream(node, "api", &hosts.api, API_PORT);
        let path = folder.join(MANIFESTS_FOLDER).join("rescue.yaml");
        files.push(yaml(path, &[ssh, api].concat())?);
    }
    Ok(files)
}

/// A Service that leads to a port of the node, and the policy without which it stays closed.
fn stream(node: &EnrolledNode, name: &str, host: &Host, port: u16) -> [Value; 2] {
    let protocol = if port == SSH_PORT { "ssh" } else { "tcp" };
    let hostname = format!("{}hostname", names::PREFIX);
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "annotations": {hostname: host, names::ACCESS: "required"}},
        "spec": {
            "type": "ExternalName",
            "externalName": "127.0.0.1",
            "ports": [{"port": port, "appProtocol": protocol}],
        },
    });
    let policy = json!({
        "apiVersion": format!("{GROUP}/v1alpha1"),
        "kind": "CloudflareAccessPolicy",
        "metadata": {"name": name},
        "spec": {
            "targetRefs": [{"kind": "Service", "name": name}],
            "application": {
                "teamDomain": node.access.team_domain,
                "audience": node.access.applications.get(host.as_str()),
            },
        },
    });
    [service, policy]
}

fn yaml(path: PathBuf, documents: &[Value]) -> anyhow::Result<File> {
    let texts: Result<Vec<String>, _> = documents.iter().map(serde_saphyr::to_string).collect();
    let text = texts?.join("---\n");
    Ok(File { path, text })
}
