//! The three ways in which work at Cloudflare fails, and the fault that a user reads for each.

use crate::model::Fault;
use crate::model::fault::CloudflareFault;
use http::StatusCode;

/// With the status 403, this error code says that Zero Trust has never been set up.
const NO_TEAM: u32 = 9999;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Cloudflare answered, and did nothing.
    #[error("Cloudflare refused to {action}: {message}")]
    Refused {
        action: &'static str,
        permission: &'static str,
        status: StatusCode,
        codes: Vec<u32>,
        message: String,
    },
    /// No whole answer came. A write may have taken effect all the same.
    #[error("{0}")]
    Unavailable(String),
    /// edgepod itself will not go on until a user acts.
    #[error(transparent)]
    Blocked(#[from] Fault),
}

impl From<CloudflareFault> for Error {
    fn from(fault: CloudflareFault) -> Self {
        Self::Blocked(fault.into())
    }
}

impl Error {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(status.as_u16()),
            Self::Unavailable(_) | Self::Blocked(_) => None,
        }
    }

    pub fn has_code(&self, code: u32) -> bool {
        matches!(self, Self::Refused { codes, .. } if codes.contains(&code))
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self.status(), Some(401 | 403))
    }

    /// A 404 counts only from Cloudflare's API itself, which always gives a code.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { status: StatusCode::NOT_FOUND, codes, .. } if !codes.is_empty())
    }

    pub fn fault(&self) -> Fault {
        let fault = match self {
            Self::Blocked(fault) => return fault.clone(),
            Self::Unavailable(why) => CloudflareFault::Unavailable { why: why.clone() },
            Self::Refused { .. } if self.is_forbidden() && self.has_code(NO_TEAM) => {
                CloudflareFault::NoZeroTrustTeam {
                    refusal: self.to_string(),
                }
            }
            Self::Refused { permission, .. } if self.is_forbidden() => {
                CloudflareFault::PermissionDenied {
                    refusal: self.to_string(),
                    permission,
                }
            }
            Self::Refused { .. } => CloudflareFault::Refused {
                refusal: self.to_string(),
            },
        };
        fault.into()
    }
}

/// Turns "it is not there" into `None`.
pub fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Sets a lasting error aside in `refusals`, so that the rest of the work can go on. A transient
/// error is returned, since nothing is known about Cloudflare after one.
pub fn set_aside(result: Result<(), Error>, refusals: &mut Vec<Error>) -> Result<(), Error> {
    match result {
        Ok(()) => {}
        Err(error) if error.is_transient() => return Err(error),
        Err(error) => refusals.push(error),
    }
    Ok(())
}

/// Fails with the first of the errors that were set aside, if there is one.
pub fn first_refusal(refusals: Vec<Error>) -> Result<(), Error> {
    match refusals.into_iter().next() {
        Some(refusal) => Err(refusal),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::condition::PENDING;
    use crate::api::names::{APPROVE_DELETIONS, TAKEOVER};
    use crate::model::dns::Takeover;
    use crate::model::fault::ForeignRecord;

    fn refused(status: StatusCode, codes: &[u32]) -> Error {
        Error::Refused {
            action: "list zones",
            permission: "Zone / Zone / Read",
            status,
            codes: codes.into(),
            message: "no".into(),
        }
    }

    #[test]
    fn each_error_has_its_reason() {
        let cases = [
            (refused(StatusCode::UNAUTHORIZED, &[]), "PermissionDenied"),
            (refused(StatusCode::FORBIDDEN, &[]), "PermissionDenied"),
            (refused(StatusCode::FORBIDDEN, &[9999]), "NoZeroTrustTeam"),
            (refused(StatusCode::CONFLICT, &[]), "RefusedByCloudflare"),
            (Error::Unavailable("cut".into()), "CloudflareUnavailable"),
            (CloudflareFault::ChangeUnderWay.into(), PENDING),
        ];
        for (error, reason) in cases {
            assert_eq!(error.fault().reason(), reason, "{error}");
        }
    }

    #[test]
    fn a_404_without_a_code_is_not_from_the_api() {
        assert!(refused(StatusCode::NOT_FOUND, &[1003]).is_not_found());
        assert!(!refused(StatusCode::NOT_FOUND, &[]).is_not_found());
    }

    #[test]
    fn cures_name_the_annotations_that_are_read() {
        let foreign_record = ForeignRecord {
            name: "a.example.com".into(),
            record_type: "A".into(),
            content: "192.0.2.1".into(),
            takeover: Takeover::Repointed,
            operator: None,
        };
        let hidden_record = CloudflareFault::BalancerHidesRecord {
            name: "a.example.com".into(),
            takeover: Takeover::Install("home".into()),
        };
        let held = CloudflareFault::DeletionsHeld {
            count: 11,
            owned: 12,
            code: "abc".into(),
        };
        let cases = [
            (CloudflareFault::ForeignRules, format!(" {TAKEOVER}=true ")),
            (
                CloudflareFault::ForeignRecord(foreign_record.into()),
                format!(" {TAKEOVER}=repointed "),
            ),
            (hidden_record, format!(" {TAKEOVER}=edgepod:home")),
            (held, format!(" {APPROVE_DELETIONS}=abc")),
        ];
        for (fault, annotation) in cases {
            assert!(fault.to_string().contains(&annotation), "{fault}");
        }
    }
}
