//! The calls to Consul's HTTP API. All of them only read.

use crate::gate::{Client, Directory};
use crate::model::membership::Leaf;
use crate::model::{Model, Secret};
use crate::translate::read::mesh::Api;
use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::{Request, StatusCode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use std::collections::BTreeMap;
use std::path::Path;
use tokio::sync::watch;

/// How much of a refusal's text is passed on.
const MAX_REFUSAL: usize = 200;

pub struct Consul<'a> {
    api: &'a Api,
    client: Client,
}

#[derive(Deserialize)]
struct IssuedLeaf {
    #[serde(rename = "CertPEM")]
    chain: String,
    #[serde(rename = "PrivateKeyPEM")]
    key: Secret,
    #[serde(rename = "ServiceURI")]
    spiffe_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Roots {
    roots: Vec<Root>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Root {
    root_cert: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Verdict {
    allowed: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Intention {
    source_name: String,
    permissions: Option<Vec<IgnoredAny>>,
}

impl<'a> Consul<'a> {
    pub fn new(api: &'a Api, model: &Model, ca_bundle: &Path) -> Self {
        let mut directory = Directory::default();
        directory.add_endpoint(&api.endpoint, &model.endpoints, &model.certificates);
        let (_, directory) = watch::channel(directory);
        let client = Client::new(directory, ca_bundle.into());
        Self { api, client }
    }

    /// An agent goes on answering from its cache when it has lost its servers, and then renews nothing.
    pub async fn check_leader(&self) -> anyhow::Result<()> {
        let leader: String = self.get("/v1/status/leader").await?;
        ensure!(!leader.is_empty(), "its servers have no leader");
        Ok(())
    }

    pub async fn leaf(&self, service: &str) -> anyhow::Result<Leaf> {
        let path = format!("/v1/agent/connect/ca/leaf/{service}");
        let issued: IssuedLeaf = self.get(&path).await?;
        Ok(Leaf {
            chain: issued.chain,
            key: issued.key,
            spiffe_id: issued.spiffe_id,
        })
    }

    /// Returns them in PEM.
    pub async fn roots(&self) -> anyhow::Result<String> {
        let listed: Roots = self.get("/v1/agent/connect/ca/roots").await?;
        let roots = listed.roots.into_iter().map(|root| root.root_cert + "\n");
        Ok(roots.collect())
    }

    pub async fn denies(&self, source: &str, destination: &str) -> anyhow::Result<bool> {
        let path =
            format!("/v1/connect/intentions/check?source={source}&destination={destination}");
        let verdict: Verdict = self.get(&path).await?;
        if verdict.allowed {
            return Ok(false);
        }
        // Consul also says "not allowed" for an intention with HTTP permissions, which lets some
        // requests through. So the intention that decides is looked up.
        let path = format!("/v1/connect/intentions/match?by=destination&name={destination}");
        let matches: BTreeMap<String, Option<Vec<Intention>>> = self.get(&path).await?;
        let mut by_precedence = matches.values().flatten().flatten();
        let deciding = by_precedence.find(|one| [source, "*"].contains(&one.source_name.as_str()));
        let permissions = deciding.and_then(|intention| intention.permissions.as_ref());
        Ok(permissions.is_none_or(Vec::is_empty))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        let mut request = Request::get(path);
        if let Some(token) = &self.api.token {
            request = request.header("x-consul-token", token.expose());
        }
        let request = request
            .body(Bytes::new())
            .context("its token holds a line break or a control character")?;
        let reply = self.client.call(&self.api.endpoint, request).await?;
        match reply.status() {
            // serde's own message could quote a key.
            StatusCode::OK => serde_json::from_slice(reply.body())
                .ok()
                .with_context(|| format!("its answer to {path} has an unknown shape")),
            StatusCode::FORBIDDEN => bail!(
                "it refuses {path}; the ACL token needs service:write for edgepod's own service, \
                 and service:read for those that it dials"
            ),
            status => {
                let text = String::from_utf8_lossy(reply.body());
                let start = &text[..text.floor_char_boundary(MAX_REFUSAL)];
                bail!("it answers {path} with {status}: {}", start.trim())
            }
        }
    }
}
