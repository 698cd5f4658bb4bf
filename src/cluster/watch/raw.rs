//! An object of any kind, as the API server sent it.
//!
//! A watch parses only what identifies an object, and the snapshot parses the rest. So an object
//! that cannot be read does not fail the list that it is in, and with it everyone else's routes.
//! kube's own guard against that buffers the object as a tree first, and so fails on one that is
//! nested too deeply.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::fmt;

#[derive(Clone)]
pub struct RawObject {
    /// Only the fields of [`Identity`].
    pub identity: ObjectMeta,
    json: Box<RawValue>,
}

#[derive(Deserialize)]
struct Header {
    metadata: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    deletion_timestamp: Option<Time>,
    finalizers: Option<Vec<String>>,
}

impl RawObject {
    pub fn json(&self) -> &str {
        self.json.get()
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Header { metadata } = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        let identity = ObjectMeta {
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            deletion_timestamp: metadata.deletion_timestamp,
            finalizers: metadata.finalizers,
            ..ObjectMeta::default()
        };
        Ok(Self { identity, json })
    }
}

/// The text is left out, since it could be a Secret's.
impl fmt::Debug for RawObject {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.identity.fmt(formatter)
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.identity
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.identity
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_identified_however_deeply_it_is_nested() {
        let spec = "[".repeat(1000) + &"]".repeat(1000);
        let text = format!(r#"{{"spec": {spec}, "metadata": {{"name": "deep", "labels": 1}}}}"#);
        let object: RawObject = serde_json::from_str(&text).unwrap();
        assert_eq!(object.identity.name.as_deref(), Some("deep"));
        assert_eq!(object.json(), text);
    }
}
