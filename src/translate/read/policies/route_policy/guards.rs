//! Reads a policy's guards into demands.

use super::parsed::{Guards, Login};
use super::parser::{NEEDLESS_CA, Parser};
use super::values::{self, given, header_name, header_names, inconsistent, invalid};
use crate::api::route_policy::{self as api, Satisfy, Wishes};
use crate::model::fault::RoutePolicyFault;
use crate::model::policy::jwks::KeySet;
use crate::model::policy::{
    AddressList, AuthStyle, ClientCertificate, Demand, ForwardAuth, Jwt, JwtKeys, Keeps, Oidc,
    Passwords, SignIn, Template, htpasswd,
};
use crate::model::{Fault, Secret};
use crate::translate::read::policies::ranges;
use ipnet::IpNet;
use itertools::Itertools;
use std::collections::BTreeMap;
use std::sync::Arc;

const DEFAULT_REALM: &str = "Restricted";
const DEFAULT_CALLBACK_PATH: &str = "/oauth2/callback";
const DEFAULT_SCOPES: [&str; 2] = ["email", "profile"];

pub fn are_asked(wishes: &Wishes) -> bool {
    wishes.addresses.is_some()
        || wishes.basic_auth.is_some()
        || wishes.forward_auth.is_some()
        || wishes.jwt.is_some()
        || wishes.oidc.is_some()
        || wishes.client_certificate.is_some()
}

/// Fails if any guard does, even where another would be enough.
pub fn read(parser: &mut Parser, wishes: &Wishes) -> Result<Guards, Fault> {
    let in_field = |field: &'static str| move |fault: Fault| fault.within(field);
    let mut guards = Guards::default();
    let mut required = Vec::new();
    let mut choices = Vec::new();

    if let Some(written) = &wishes.client_certificate {
        let roots = parser.roots(&written.ca_ref);
        required.push(Demand::ClientCertificate(ClientCertificate {
            max_intermediates: None,
            roots: roots.map_err(in_field("clientCertificate"))?,
            passes_certificate: written.pass_certificate == Some(true),
        }));
    }
    if let Some(written) = &wishes.addresses {
        let AddressList { allow, deny } = addresses(written).map_err(in_field("addresses"))?;
        if !deny.is_empty() {
            let allow = Vec::new();
            required.push(Demand::Addresses(AddressList { allow, deny }));
        }
        if !allow.is_empty() {
            let deny = Vec::new();
            choices.push(Demand::Addresses(AddressList { allow, deny }));
        }
    }
    if let Some(written) = &wishes.basic_auth {
        let passwords = passwords(parser, written).map_err(in_field("basicAuth"))?;
        choices.push(Demand::Password(passwords));
    }
    if let Some(written) = &wishes.jwt {
        choices.push(Demand::Jwt(jwt(parser, written).map_err(in_field("jwt"))?));
    }
    if let Some(written) = &wishes.forward_auth {
        let forward = forward_auth(parser, written).map_err(in_field("forwardAuth"))?;
        choices.push(Demand::Forward(forward));
    }
    if let Some(written) = &wishes.oidc {
        let oidc = oidc(parser, written).map_err(in_field("oidc"))?;
        let mut paths = vec![oidc.callback_path.clone()];
        paths.extend(oidc.logout_path.clone());
        let demand = Arc::new(Demand::Oidc(oidc.clone()));
        guards.login = Some(Login { demand, paths });
        choices.push(Demand::Oidc(oidc));
    }

    if wishes.satisfy == Some(Satisfy::Any) && choices.len() > 1 {
        required.push(Demand::AnyOf(choices));
    } else {
        required.extend(choices);
    }
    guards.demands = required.into_iter().map(Arc::new).collect();
    Ok(guards)
}

fn addresses(written: &api::Addresses) -> Result<AddressList, Fault> {
    let parse = |list: &[String]| -> Result<Vec<IpNet>, Fault> {
        Ok(ranges::parse(list.iter().map(String::as_str))?)
    };
    let mut list = AddressList::default();
    // An empty list of those who may come in must not be taken for everyone.
    if let Some(allow) = &written.allow {
        list.allow = parse(allow)?;
    }
    let deny = written.deny.as_deref().unwrap_or_default();
    if !deny.is_empty() || written.allow.is_none() {
        list.deny = parse(deny)?;
    }
    Ok(list)
}

fn passwords(parser: &mut Parser, written: &api::BasicAuth) -> Result<Passwords, Fault> {
    let (secret, entries) = parser.secret(&written.secret_ref)?;
    let Some(file) = entries.get("auth").or(entries.get("users")) else {
        let keys = "auth or users";
        return Err(RoutePolicyFault::NoEntry { secret, keys }.into());
    };
    let hashes = htpasswd::parse(file.expose())
        .map_err(|fault| Fault::from(fault).within(format!("Secret {secret}")))?;
    let user_header = given(written.user_header.as_ref());
    Ok(Passwords {
        realm: values::header_value(given(written.realm.as_ref()).unwrap_or(DEFAULT_REALM))?,
        hashes,
        user_header: user_header.map(header_name).transpose()?,
        hides_credentials: written.remove_header == Some(true),
    })
}

fn forward_auth(parser: &mut Parser, written: &api::ForwardAuth) -> Result<ForwardAuth, Fault> {
    let resolved = parser.resolve(&written.url, written.ca_ref.as_ref())?;
    let passed = header_names(written.request_headers.as_ref())?;
    Ok(ForwardAuth {
        service: resolved.endpoint,
        style: AuthStyle::Traefik,
        target: Template::text(&resolved.target),
        method: None,
        passed_headers: Some(passed).filter(|names| !names.is_empty()),
        added_headers: Vec::new(),
        returned_headers: header_names(written.response_headers.as_ref())?,
        returned_header_pattern: None,
        body_limit: None,
        returned_cookies: None,
        sign_in: given(written.sign_in.as_ref()).map(sign_in).transpose()?,
        keeps: Keeps::default(),
    })
}

fn sign_in(written: &str) -> Result<SignIn, Fault> {
    let beginnings = ["https://", "http://", "/"];
    let is_location = beginnings.iter().any(|start| written.starts_with(start));
    if !is_location || !values::is_encoded(written) {
        return Err(invalid(written, "a URL or a path for signIn"));
    }
    Ok(SignIn {
        location: Template::text(written),
        return_parameter: Some("rd".into()),
    })
}

fn jwt(parser: &mut Parser, written: &api::Jwt) -> Result<Jwt, Fault> {
    if written.issuer.is_empty() {
        return Err(inconsistent("write its issuer"));
    }
    let inline = given(written.jwks.as_ref());
    let keys = match (inline, given(written.jwks_url.as_ref())) {
        (Some(_), None) if written.ca_ref.is_some() => return Err(inconsistent(NEEDLESS_CA)),
        (Some(keys), None) => inline_keys(keys)?,
        (None, Some(url)) => {
            let resolved = parser.resolve(url, written.ca_ref.as_ref())?;
            JwtKeys::Remote {
                server: Box::new(resolved.endpoint),
                target: resolved.target,
            }
        }
        _ => return Err(inconsistent("write one of jwksUrl and jwks")),
    };
    Ok(Jwt {
        issuer: written.issuer.clone(),
        audiences: written.audiences.clone().unwrap_or_default(),
        keys,
        required_claims: required_claims(written.claims.as_ref())?,
        claim_headers: claim_headers(written.claim_headers.as_ref())?,
    })
}

fn inline_keys(written: &str) -> Result<JwtKeys, Fault> {
    let json = written.trim_start_matches('\u{feff}');
    if KeySet::parse(json.as_bytes()).is_none() {
        return Err(inconsistent(
            r#"write jwks as JSON, {"keys": [...]}, with a public key for signing"#,
        ));
    }
    Ok(JwtKeys::Inline(json.into()))
}

fn oidc(parser: &mut Parser, written: &api::Oidc) -> Result<Oidc, Fault> {
    if written.client_id.is_empty() {
        return Err(inconsistent("write its clientId"));
    }
    let provider = parser.resolve(&written.issuer, written.ca_ref.as_ref())?;
    let provider = provider.endpoint;
    let (secret, entries) = parser.secret(&written.client_secret_ref)?;
    let keys = "client-secret";
    let entry = entries.get(keys);
    let Some(client_secret) = entry.and_then(|text| Secret::tidy(text.expose())) else {
        return Err(RoutePolicyFault::NoEntry { secret, keys }.into());
    };

    let callback_path = given(written.callback_path.as_ref()).unwrap_or(DEFAULT_CALLBACK_PATH);
    let callback_path = values::path(callback_path)?;
    let logout_path = given(written.logout_path.as_ref());
    let logout_path = logout_path.map(values::path).transpose()?;
    if logout_path.as_ref() == Some(&callback_path) {
        return Err(inconsistent("let callbackPath and logoutPath differ"));
    }
    let scopes = match written.scopes.as_deref() {
        None | Some([]) => DEFAULT_SCOPES.map(String::from).to_vec(),
        Some(scopes) => scopes.to_vec(),
    };
    let scopes = std::iter::once("openid".into()).chain(scopes);

    Ok(Oidc {
        issuer: written.issuer.trim().into(),
        provider,
        may_reach_node: parser.reader.settings.trusts(&parser.source.key),
        client_id: written.client_id.clone(),
        client_secret,
        scopes: scopes.unique().collect(),
        callback_path,
        logout_path,
        required_claims: required_claims(written.claims.as_ref())?,
        claim_headers: claim_headers(written.claim_headers.as_ref())?,
    })
}

type Claims = BTreeMap<String, Vec<String>>;

fn required_claims(written: Option<&Claims>) -> Result<Claims, Fault> {
    let claims = written.cloned().unwrap_or_default();
    if claims.values().any(Vec::is_empty) {
        return Err(inconsistent("give each of its claims a value"));
    }
    Ok(claims)
}

fn claim_headers(
    written: Option<&BTreeMap<String, String>>,
) -> Result<BTreeMap<String, String>, Fault> {
    let mut headers = BTreeMap::new();
    for (name, claim_name) in written.into_iter().flatten() {
        headers.insert(header_name(name)?, claim_name.clone());
    }
    Ok(headers)
}
