//! What a watch asks about the CRD of its kind.

use crate::api::collection::Collection;
use crate::cluster::has_code;
use crate::translate::Metadata;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client};
use serde::Deserialize;
use std::time::Duration;
use tokio::time::sleep;

const RETRY: Duration = Duration::from_secs(1);

pub fn name(collection: &Collection) -> String {
    let resource = &collection.resource;
    format!("{}.{}", resource.plural, resource.group)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Present,
    BeingDeleted,
    Gone,
}

/// Asks until there is an answer. For a role that may not ask, the CRD is taken to be there.
pub async fn standing(client: &Client, collection: &Collection) -> Standing {
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    loop {
        match definitions.get_metadata(&name(collection)).await {
            Ok(crd) if crd.metadata.is_terminating() => return Standing::BeingDeleted,
            Ok(_) => return Standing::Present,
            Err(error) if has_code(&error, 404) => return Standing::Gone,
            Err(error) if has_code(&error, 403) => return Standing::Present,
            Err(_) => sleep(RETRY).await,
        }
    }
}

/// The little that is read of a CRD, whose schemas are large.
#[derive(Deserialize)]
pub struct Definition {
    spec: DefinitionSpec,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
}

impl Definition {
    pub async fn get(client: &Client, name: &str) -> kube::Result<Self> {
        let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}");
        let request = http::Request::get(path).body(Vec::new());
        client
            .request(request.map_err(kube::Error::HttpError)?)
            .await
    }

    pub fn serves(&self, wanted: &str) -> bool {
        let versions = &self.spec.versions;
        versions
            .iter()
            .any(|version| version.served && version.name == wanted)
    }
}
