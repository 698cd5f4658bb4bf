//! Why a rule of an IngressRoute cannot become a rule of an HTTPRoute.

/// Each message is the cause, a semicolon, and the cure.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("its match cannot be parsed: {why}; correct it")]
    Syntax { why: String },

    #[error("it cannot be read: {why}; correct it")]
    Malformed { why: String },

    #[error("its match has over {limit} alternatives; split it")]
    TooManyCases { limit: usize },

    #[error("{name} is no matcher of Traefik's, or has the wrong number of values; correct it")]
    UnknownMatcher { name: String },

    #[error("an HTTPRoute cannot negate; write a narrower rule for what is excepted")]
    Negation,

    #[error("an HTTPRoute cannot match by ClientIP; write a RoutePolicy with addresses")]
    ClientIp,

    #[error("an HTTPRoute cannot match the {what} {written:?}; write another")]
    Unmatchable { what: &'static str, written: String },

    #[error("an HTTPRoute cannot have two conditions on the {what}; join them in one")]
    TwoConditions { what: &'static str },

    #[error("it has over {limit} {what}, which is all that an HTTPRoute's rule may; use fewer")]
    TooMany { what: &'static str, limit: usize },

    #[error("{written:?} is no hostname; correct it, or fill in its variables first")]
    InvalidHost { written: String },

    #[error("no request can match it; remove it")]
    Contradiction,

    #[error(
        "TLSOption {name} asks for client certificates, or was not read; write a RoutePolicy with \
         clientCertificate, or remove tls.options"
    )]
    TlsOptions { name: String },

    #[error("an HTTPRoute cannot be nested under another by parentRefs; write the rules in full")]
    Nested,

    #[error("an HTTPRoute can name only its own namespace's Middlewares; copy {name} there")]
    ForeignMiddleware { name: String },

    #[error("{name} is a TraefikService; name the Services behind it, with weights")]
    TraefikService { name: String },

    #[error("it has no service; name one")]
    NoService,

    #[error("port {port} of Service {service} was not read; write its number, or add the Service")]
    UnknownPort { service: String, port: String },

    #[error("Service {service} has {what}, which an HTTPRoute cannot say; remove it")]
    ServiceSetting { service: String, what: String },

    #[error("its services differ in scheme or stickiness; give their ports an appProtocol instead")]
    MixedServices,

    #[error(
        "{other} goes first in Traefik, and the Gateway API would try this rule first; make that \
         one the narrower, or keep the two apart"
    )]
    Order { other: String },

    #[error("{other} goes first in Traefik, and takes all of its requests; remove either")]
    Shadowed { other: String },
}
