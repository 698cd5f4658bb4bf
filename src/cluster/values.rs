//! Values that an object takes from a Secret or a ConfigMap in its namespace.

use super::describe;
use crate::api::{KeyRef, ValueFrom, names::TENANT_ROLE, tunnel::TunnelSecret};
use crate::model::fault::ClusterFault;
use crate::model::{Fault, Key, Secret, text};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1 as core;
use kube::{Api, Client};

const MIN_TUNNEL_SECRET_BYTES: usize = 32;

/// The fault of a failed call in a namespace whose rights come from edgepod's own RoleBinding.
pub fn tenant_fault(error: &kube::Error) -> Fault {
    let why = describe(error);
    let code = match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    };
    let fault = match code {
        Some(403) => ClusterFault::Forbidden {
            why,
            role: TENANT_ROLE,
        },
        Some(400 | 422 | 500) => ClusterFault::RefusedByKubernetes { why },
        _ => ClusterFault::Unavailable { why },
    };
    fault.into()
}

pub async fn read(client: &Client, namespace: &str, from: &ValueFrom) -> Result<Secret, Fault> {
    let found = |text: kube::Result<Option<String>>, kind, reference: &KeyRef| match text {
        Ok(Some(text)) => Ok(Secret::from(text)),
        Ok(None) => Err(Fault::from(ClusterFault::ValueNotFound {
            kind,
            object: Key::new(namespace, &reference.name),
            key: reference.key.clone(),
        })),
        Err(error) => Err(tenant_fault(&error)),
    };
    if let Some(reference) = &from.secret_key_ref {
        let text = secret_text(client, namespace, reference).await;
        found(text, "Secret", reference)
    } else if let Some(reference) = &from.config_map_key_ref {
        let text = config_map_text(client, namespace, reference).await;
        found(text, "ConfigMap", reference)
    } else {
        Err(ClusterFault::NoValueReference.into())
    }
}

async fn secret_text(
    client: &Client,
    namespace: &str,
    reference: &KeyRef,
) -> kube::Result<Option<String>> {
    let api = Api::<core::Secret>::namespaced(client.clone(), namespace);
    let secret = api.get_opt(&reference.name).await?;
    let bytes = secret.and_then(|secret| secret.data?.remove(&reference.key));
    Ok(bytes.map(|bytes| text::decode(&bytes.0).into_owned()))
}

async fn config_map_text(
    client: &Client,
    namespace: &str,
    reference: &KeyRef,
) -> kube::Result<Option<String>> {
    let api = Api::<core::ConfigMap>::namespaced(client.clone(), namespace);
    let config_map = api.get_opt(&reference.name).await?;
    Ok(config_map.and_then(|config_map| config_map.data?.remove(&reference.key)))
}

/// The secret that a CloudflareTunnel asks for, if it asks for one.
pub async fn tunnel_secret(
    client: &Client,
    namespace: &str,
    written: Option<&TunnelSecret>,
) -> Result<Option<Secret>, Fault> {
    let Some(written) = written else {
        return Ok(None);
    };
    let text = match (&written.value, &written.value_from) {
        (Some(value), _) => Secret::from(value.clone()),
        (None, Some(from)) => read(client, namespace, from).await?,
        (None, None) => return Ok(None),
    };
    match parse_tunnel_secret(text.expose()) {
        Some(secret) => Ok(Some(secret)),
        None => Err(ClusterFault::InvalidTunnelSecret.into()),
    }
}

fn parse_tunnel_secret(text: &str) -> Option<Secret> {
    // `openssl rand -base64` and `base64` wrap long lines.
    let one_line: String = text.split_whitespace().collect();
    let secret = Secret::tidy(&one_line)?;
    let bytes = BASE64_STANDARD.decode(secret.expose()).ok()?;
    if bytes.len() < MIN_TUNNEL_SECRET_BYTES {
        return None;
    }
    Some(secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tunnel_secret_is_base64_of_32_bytes_however_it_is_wrapped() {
        let good = BASE64_STANDARD.encode([7; 32]);
        let cases = [
            (good.clone(), true),
            (format!("{}\r\n{}\n", &good[..20], &good[20..]), true),
            (format!("\"{good}\""), true),
            (BASE64_STANDARD.encode([7; 31]), false),
            ("!".repeat(44), false),
            (String::new(), false),
        ];
        for (text, is_valid) in cases {
            let expected = is_valid.then(|| Secret::from(good.clone()));
            assert_eq!(parse_tunnel_secret(&text), expected, "{text}");
        }
    }
}
