//! What a watch asks about the CRD of its kind.

use crate::api::collection::Collection;
use crate::cluster::has_code;
use crate::translate::Metadata;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client};
use serde::Deserialize;

pub fn name(collection: &Collection) -> String {
    let resource = &collection.resource;
    format!("{}.{}", resource.plural, resource.group)
}

/// Whether the CRD is being deleted, or is gone. A role that may not ask is taken to say no.
pub async fn is_leaving(client: &Client, collection: &Collection) -> bool {
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    match definitions.get_metadata(&name(collection)).await {
        Ok(definition) => definition.metadata.is_terminating(),
        Err(error) => has_code(&error, 404),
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
