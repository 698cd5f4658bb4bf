//! What can be wrong with a policy, however it is spelled.

use super::Fault;
use crate::model::Source;
use crate::model::hostname::Host;

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum PolicyFault {
    #[strum(serialize = "GuardNotHonoured")]
    #[error(
        "{cause}. Until then, what it guards is closed. To serve without it, list {waiver} in the \
         annotation cloudflare.unmango.dev/ignore"
    )]
    GuardNotHonoured { cause: Box<Fault>, waiver: String },

    #[strum(serialize = "NotHonoured")]
    #[error(
        "{cause}. It has no effect. To silence this, list {waiver} in the annotation \
         cloudflare.unmango.dev/ignore"
    )]
    NotHonoured { cause: Box<Fault>, waiver: String },

    #[strum(serialize = "InvalidPolicy")]
    #[error("{written:?} is no address or range; write one such as 192.0.2.0/24 or 2001:db8::/32")]
    InvalidRange { written: String },

    #[strum(serialize = "InvalidPolicy")]
    #[error("its list of addresses is empty; name a range")]
    NoRange,

    #[strum(serialize = "InvalidPolicy")]
    #[error("its URL cannot be called: {why}; write a URL such as http://auth.apps.svc/check")]
    InvalidUrl { why: &'static str },

    #[strum(serialize = "ClientCertificateRequired")]
    #[error(
        "{host} is closed on the tunnel, since Cloudflare cannot ask for its client certificate; \
         it is served on the LAN path's HTTPS port, and the annotation lan: only silences this"
    )]
    CertificateOnTunnel { host: Host },

    #[strum(serialize = "GuardNotHonoured")]
    #[error(
        "{host} is closed, since a client certificate can be asked for only by the hostname's owner, \
         with one CA and a certificate of its own; add that certificate, or use another hostname"
    )]
    CertificateNotAsked { host: Host },

    #[strum(serialize = "GuardNotHonoured")]
    #[error(
        "its paths at {host} are closed, since they lie under a rule of {owner} whose guard cannot be \
         honoured; see that object"
    )]
    OwnerIsClosed { host: Host, owner: Source },

    #[strum(serialize = "GuardNotHonoured")]
    #[error(
        "{host}{prefix} is closed, since a guard on {ingress} would judge another namespace's requests \
         too; guard it with its own controller, or give it another hostname"
    )]
    SharedThroughService {
        host: Host,
        prefix: String,
        ingress: Source,
    },

    #[strum(serialize = "NotHonoured")]
    #[error(
        "it has no effect at {host}, since it would act on another namespace's requests too; ask the \
         Ingress's own controller for it, or give the Ingress another hostname"
    )]
    NotTheOwners { host: Host },
}
