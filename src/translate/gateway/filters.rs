//! An HTTPRoute's filters.

use crate::api::gateway::{self, Filter, HeaderModifier, PathModifier};
use crate::model::Fault;
use crate::model::route::{HeaderEdit, HeaderEdits, PathEdit, Redirect};

#[derive(Default)]
pub struct Filters {
    pub edits: HeaderEdits,
    pub redirect: Option<Redirect>,
    pub host: Option<String>,
    pub path: Option<PathEdit>,
}

pub fn unsupported(message: String) -> Fault {
    Fault::new("UnsupportedValue", message)
}

impl Filters {
    pub fn read(written: &[Filter]) -> Result<Self, Fault> {
        let mut filters = Self::default();
        for filter in written {
            if let Some(modifier) = &filter.request_header_modifier {
                filters.edits.request.extend(header_edits(modifier)?);
            } else if let Some(modifier) = &filter.response_header_modifier {
                filters.edits.response.extend(header_edits(modifier)?);
            } else if let Some(written) = &filter.request_redirect {
                filters.redirect = Some(redirect(written)?);
            } else if let Some(rewrite) = &filter.url_rewrite {
                filters.host.clone_from(&rewrite.hostname);
                filters.path = rewrite.path.as_ref().map(path_edit).transpose()?;
            } else {
                return Err(unsupported(format!(
                    "filter {} is not supported, so the rule answers 500; remove it",
                    filter.r#type
                )));
            }
        }
        Ok(filters)
    }

    pub fn only_headers(self) -> Result<HeaderEdits, Fault> {
        if self.redirect.is_some() || self.host.is_some() || self.path.is_some() {
            return Err(unsupported("a backendRef can only modify headers; move its other filters to the rule".into()));
        }
        Ok(self.edits)
    }
}

fn header_edits(modifier: &HeaderModifier) -> Result<Vec<HeaderEdit>, Fault> {
    let name = |written: &str| match http::HeaderName::try_from(written) {
        Ok(name) if name != http::header::HOST => Ok(name.to_string()),
        Ok(_) => Err(unsupported("Host cannot be modified as a header; use URLRewrite's hostname".into())),
        Err(_) => Err(unsupported(format!("{written:?} is not a header name"))),
    };
    let edit = |header: &gateway::Header, make: fn(String, String) -> HeaderEdit| match http::HeaderValue::try_from(
        &header.value,
    ) {
        Ok(_) => Ok(make(name(&header.name)?, header.value.clone())),
        Err(_) => Err(unsupported(format!("the value of header {} holds a control character; remove it", header.name))),
    };
    let removed = modifier.remove.iter().map(|written| name(written).map(HeaderEdit::Remove));
    let set = modifier.set.iter().map(|header| edit(header, HeaderEdit::Set));
    removed.chain(set).chain(modifier.add.iter().map(|header| edit(header, HeaderEdit::Add))).collect()
}

fn redirect(written: &gateway::Redirect) -> Result<Redirect, Fault> {
    let status = match written.status_code.unwrap_or(302) {
        status @ (301 | 302 | 303 | 307 | 308) => status as u16,
        status => return Err(unsupported(format!("{status} is not a redirect status"))),
    };
    Ok(Redirect {
        status,
        scheme: written.scheme.clone(),
        host: written.hostname.clone(),
        port: written.port.and_then(|port| port.try_into().ok()),
        path: written.path.as_ref().map(path_edit).transpose()?,
    })
}

fn path_edit(written: &PathModifier) -> Result<PathEdit, Fault> {
    let checked = |path: &str| {
        if (path.is_empty() || path.starts_with('/')) && path.bytes().all(|byte| byte.is_ascii_graphic()) {
            Ok(path.to_owned())
        } else {
            Err(unsupported(format!(
                "{path:?} is not a path; start it with / and percent-encode spaces and other characters"
            )))
        }
    };
    match (&written.replace_full_path, &written.replace_prefix_match) {
        (Some(path), None) => Ok(PathEdit::Whole(if path.is_empty() { "/".into() } else { checked(path)? })),
        (None, Some(prefix)) => Ok(PathEdit::Prefix(checked(prefix.trim_end_matches('/'))?)),
        _ => Err(unsupported(format!("path modifier {} is not known", written.r#type))),
    }
}
