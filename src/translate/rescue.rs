//! The rescue path: the API server and the node's SSH, on a tunnel that stays in the edge pod.

use super::sites::{Claim, Site, Stream};
use super::write::{Verb, Write, merge_patch};
use super::{Metadata, Pass, install::generated_tunnel};
use crate::api::access_policy::{AccessSpec, Allow, TargetRef};
use crate::api::names;
use crate::model::chain::{Chain, Share};
use crate::model::upstream::{Transport, Upstream};
use crate::model::{Fault, Kind, Source, hostname::Host};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rescue {
    pub api_hostname: Option<Host>,
    pub ssh_hostname: Option<Host>,
    pub ssh_port: u16,
    /// With no entry, a person writes the policy.
    pub allow: Allow,
}

pub(super) fn translate(pass: &mut Pass) {
    let (snapshot, settings) = (pass.snapshot, pass.settings);
    let (key, allow) = (settings.own(names::RESCUE), settings.rescue.as_ref().map(|it| &it.allow));
    let (source, tunnel) = (key.of(Kind::CloudflareTunnel), snapshot.tunnels.get(&key));
    let target = TargetRef { kind: source.kind.name().into(), name: names::RESCUE.into(), ..TargetRef::default() };
    let policy =
        |allow: &Allow| AccessSpec { target_refs: vec![target], allow: allow.clone(), ..AccessSpec::default() };
    let (wanted, existing) =
        (allow.filter(|it| **it != Allow::default()).map(policy), snapshot.access_policies.get(&key));
    let is_ours = keep(pass, &key.of(Kind::CloudflareAccessPolicy), wanted.as_ref());
    if let Some((wanted, existing)) = wanted.zip(existing).filter(|(it, existing)| is_ours && existing.spec != *it) {
        let (target, patch) =
            (key.of(Kind::CloudflareAccessPolicy), merge_patch(&json!(existing.spec), &json!(wanted)));
        pass.out.writes.push(Write { cause: target.clone(), target, verb: Verb::Patch(json!({"spec": patch})) });
    }
    let spec = allow.map(|_| generated_tunnel(format!("edgepod-{}.rescue", settings.owner_id)));
    let is_ours = keep(pass, &source, spec.as_ref());
    let Some((rescue, tunnel)) = settings.rescue.as_ref().zip(tunnel).filter(|_| is_ours) else { return };
    pass.feeding.insert(key);
    let dns = pass.dns_choice(&source, &tunnel.metadata);
    let (api_host, api_port) = snapshot.api_server.as_ref().map_or(("127.0.0.1", 6443), |(host, port)| (host, *port));
    let ways = [
        ("tcp", &rescue.api_hostname, api_host, api_port),
        ("ssh", &rescue.ssh_hostname, "127.0.0.1", rescue.ssh_port),
    ];
    for (scheme, hostname, host, port) in ways {
        let Some(hostname) = hostname else { continue };
        let upstream =
            pass.backends.external(&settings.namespace, host, port).map_err(|fault| pass.fault(&source, fault));
        let upstream = upstream.ok().map(|it| Upstream { transport: Transport { raw: true, ..it.transport }, ..it });
        let chains =
            vec![Chain { server_name: Host::any(), tls: None, stream: Some(vec![Share { upstream, weight: 1 }]) }];
        pass.sites.push(Site {
            tunnel: source.key.clone(),
            front: format!("rescue {scheme}"),
            seniority: 0,
            order: Default::default(),
            stream: Some(Stream { name: format!("rescue:{scheme}"), scheme, source: source.clone(), chains }),
            claims: vec![Claim::new(hostname.clone(), &source, 0, dns.clone())],
        });
    }
}

/// Makes or deletes it, and returns whether it is edgepod's. It has no owner, so that only the settings can end it.
fn keep(pass: &mut Pass, target: &Source, spec: Option<&impl Serialize>) -> bool {
    let existing = pass.snapshot.metadata(target);
    let is_ours = existing.is_none_or(|it| it.label(names::MANAGED_BY) == Some(names::MANAGER));
    match (existing, spec) {
        (None, Some(spec)) => pass.out.writes.push(Write::create(target, spec)),
        (Some(existing), None) if is_ours && !existing.is_terminating() => {
            let verb = Verb::Delete { uid: existing.uid.clone() };
            pass.out.writes.push(Write { target: target.clone(), cause: target.clone(), verb });
        }
        (Some(_), Some(_)) if !is_ours => {
            pass.fault(target, Fault::new("NameConflict", "the rescue path needs this name; give this object another"));
        }
        _ => {}
    }
    is_ours
}
