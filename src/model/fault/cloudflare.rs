//! What can be wrong with a call to Cloudflare, or with what was found there.

use crate::model::Key;
use crate::model::dns::Takeover;
use crate::model::hostname::Host;

const SET_ACCOUNT: &str = "set spec.accountId, or --account-id (chart: cloudflare.accountId)";

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum CloudflareFault {
    // The token, and calls of any kind.
    #[error("there is no API token")]
    NoApiToken,

    #[strum(serialize = "InvalidApiToken")]
    #[error("the API token holds a line break or a control character; give the token alone")]
    MalformedToken,

    #[strum(serialize = "InvalidApiToken")]
    #[error(
        "the API token is not valid ({refusal}); replace it with an API token, not a tunnel token \
         or a global key. If the token has an IP filter, add this site's address to it"
    )]
    RefusedToken { refusal: String },

    #[error("{refusal}; give the API token the permission {permission}")]
    PermissionDenied {
        refusal: String,
        permission: &'static str,
    },

    #[strum(serialize = "RefusedByCloudflare")]
    #[error("{refusal}")]
    Refused { refusal: String },

    /// A failure that says nothing about what is at Cloudflare.
    #[strum(serialize = "CloudflareUnavailable")]
    #[error("{why}; edgepod keeps trying")]
    Unavailable { why: String },

    #[strum(serialize = "UnknownAccount")]
    #[error("the token sees no zone and no account; give it Zone / Zone / Read, or {SET_ACCOUNT}")]
    NoAccount,

    #[strum(serialize = "UnknownAccount")]
    #[error("the token sees accounts {}; {SET_ACCOUNT}", .accounts.join(" and "))]
    SeveralAccounts { accounts: Vec<String> },

    // Tunnels.
    #[error("account {account} has no tunnel {id}; check tunnelId and accountId")]
    TunnelNotFound { account: String, id: String },

    #[error(
        "a tunnel named {name:?} exists, and is not this object's; set spec.name to another name, \
         or adopt it in a new object with spec.tunnelId: {id}"
    )]
    NameTaken { name: String, id: String },

    #[strum(serialize = "NameTaken")]
    #[error(
        "another tunnel is named {wanted:?}, so this one stays {current:?}; choose another name"
    )]
    NewNameTaken { wanted: String, current: String },

    #[error(
        "the adopted tunnel has rules that someone else wrote, and they are kept; copy them into \
         spec.config.ingress as they are, or annotate this object with \
         cloudflare.unmango.dev/takeover=true to replace them"
    )]
    ForeignRules,

    // DNS records.
    #[strum(serialize = "NoZone")]
    #[error(
        "{name} lies in none of the zones that the token sees; correct the name, or give the token \
         Zone / Zone / Read for its zone"
    )]
    NoZoneForRecord { name: String },

    #[strum(serialize = "NoZone")]
    #[error("the token cannot read the zone's name; write the name in place of @")]
    UnreadableApex,

    #[strum(serialize = "WrongAccount")]
    #[error(
        "zone {zone} is in account {account}, and a tunnel serves only its own account's zones; \
         use a tunnel with that accountId"
    )]
    RecordInOtherAccount { zone: String, account: String },

    #[strum(serialize = "HostnameConflict")]
    #[error("DnsRecord {other} already has {name}; delete one of the two")]
    RecordTaken { other: Key, name: String },

    #[error(
        "{} has the record {} {}, which {} and is left alone; remove it, or annotate this object \
         with cloudflare.unmango.dev/takeover={} to replace it",
        .0.name,
        .0.record_type,
        .0.content,
        .0.whose(),
        .0.takeover.spelling()
    )]
    ForeignRecord(Box<ForeignRecord>),

    #[error(
        "no record of {name} would be seen, since {delegation} is delegated to {server}; make the \
         record there, or remove the NS records of {delegation}"
    )]
    Delegated {
        name: String,
        delegation: String,
        server: String,
    },

    #[error(
        "this NS record would hide the {record_type} record of {name}; remove that one first, or \
         delegate another name"
    )]
    WouldHide { name: String, record_type: String },

    #[error("{refusal}; remove records from the zone, use a wildcard, or change its plan")]
    ZoneFull { refusal: String },

    #[error(
        "{count} of {owned} DNS records would be deleted; `edgepod plan` lists them. To go ahead, \
         annotate the EdgePod with cloudflare.unmango.dev/approve-deletions={code}"
    )]
    DeletionsHeld {
        count: usize,
        owned: usize,
        code: String,
    },

    #[strum(serialize = "Pending")]
    #[error("the change is on its way")]
    ChangeUnderWay,

    #[strum(serialize = "Pending")]
    #[error("waiting for another record to change")]
    AwaitingOtherRecord,

    // Load balancers.
    #[error(
        "the account has no Load Balancing ({refusal}); subscribe to Load Balancing in \
         Cloudflare's dashboard. Until then the hostname's plain DNS record serves"
    )]
    NoSubscription { refusal: String },

    #[strum(serialize = "NoZone")]
    #[error("the token sees no zone for {host}; add the zone to the token")]
    NoZoneForBalancer { host: Host },

    #[strum(serialize = "WrongAccount")]
    #[error("zone {zone} is in account {account}, and every tunnel must be too")]
    BalancerInOtherAccount { zone: String, account: String },

    #[strum(serialize = "ForeignRecord")]
    #[error(
        "a load balancer would hide the record of {name}, which {}, or annotate this object with \
         cloudflare.unmango.dev/takeover={}",
        cure_for_hidden_record(.takeover),
        .takeover.spelling()
    )]
    BalancerHidesRecord { name: String, takeover: Takeover },

    #[error(
        "the load balancer of {name}, which a person made, is DNS-only and cannot lead to a \
         tunnel; have Cloudflare proxy it"
    )]
    NotProxied { name: String },

    #[strum(serialize = "SettingsDiffer")]
    #[error(
        "steering and sessionAffinity are decided by cluster {cluster}, whose pool is the oldest, \
         and differ from these; make them the same"
    )]
    SettingsOfCluster { cluster: String },

    #[strum(serialize = "SettingsDiffer")]
    #[error(
        "steering and sessionAffinity are decided by the person who made the load balancer, and \
         differ from these; make them the same"
    )]
    SettingsOfPerson,

    #[error(
        "this cluster's pool is the last in the load balancer of {host}, which a person made; give \
         it another pool, or delete it"
    )]
    LastPool { host: Host },

    #[strum(serialize = "Pending")]
    #[error("waiting for a tunnel to connect")]
    AwaitingConnection,

    #[strum(serialize = "Pending")]
    #[error("waiting for the DNS record that takes over {host}")]
    AwaitingPlainRecord { host: Host },

    // Access.
    #[error(
        "the account has no Zero Trust team ({refusal}); open Zero Trust in Cloudflare's dashboard, \
         choose a team name and a plan, and add a login method"
    )]
    NoZeroTrustTeam { refusal: String },

    #[strum(serialize = "NoZone")]
    #[error(
        "the token sees no zone for {host} in this policy's account; add it, or use a policy for \
         each account"
    )]
    NoZoneForApplication { host: Host },

    /// `quoted_name` is the application's name as JSON.
    #[error(
        "{host} is closed: its Access application {quoted_name} is not this install's; delete \
         that one, or this policy"
    )]
    ForeignApplication { host: Host, quoted_name: String },

    #[strum(serialize = "ForeignApplication")]
    #[error(
        "the bypass of {host} is not in force: Access application {quoted_name} has one of its \
         paths, and is not this install's; delete that one, or take the path out"
    )]
    ForeignBypass { host: Host, quoted_name: String },

    #[strum(serialize = "ForeignRecord")]
    #[error(
        "{host} leads to {address}, and an application would stop its visitors; point it at the \
         tunnel first"
    )]
    HostLeadsElsewhere { host: Host, address: String },
}

/// A DNS record that is not this install's, and that stands in the way of a wanted one.
#[derive(Clone, Debug)]
pub struct ForeignRecord {
    pub name: String,
    pub record_type: String,
    pub content: String,
    /// What must be asked for to replace the record.
    pub takeover: Takeover,
    /// The operator that keeps a marker beside the record, if one does.
    pub operator: Option<String>,
}

impl ForeignRecord {
    fn whose(&self) -> String {
        match (&self.takeover, &self.operator) {
            (Takeover::Install(owner), _) => format!("belongs to the edgepod install {owner}"),
            (Takeover::Repointed, _) => "was edgepod's until someone pointed it elsewhere".into(),
            (Takeover::Unmarked, Some(operator)) => format!("seems to belong to {operator}"),
            (Takeover::Unmarked, None) => "seems to be hand-made".into(),
        }
    }
}

fn cure_for_hidden_record(takeover: &Takeover) -> String {
    match takeover {
        Takeover::Install(owner) => {
            format!("belongs to the edgepod install {owner}; apply this object there too")
        }
        Takeover::Repointed | Takeover::Unmarked => "is not edgepod's; remove it".into(),
    }
}
