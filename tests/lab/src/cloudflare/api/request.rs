//! An authenticated request, and what all endpoints do with one: permissions, filters and paging.

use super::{Outcome, Refusal, refuse};
use crate::cloudflare::state::{Permission, Token};
use serde_json::{Value, json};
use std::collections::HashMap;

pub struct ApiRequest<'a> {
    pub method: &'a str,
    pub query: HashMap<String, String>,
    pub body: &'a Value,
    pub token: &'a Token,
    /// No page has more entries than this, whatever is asked for.
    pub page_limit: usize,
}

/// The values of `per_page` that an endpoint assumes and allows.
#[derive(Clone, Copy)]
pub struct PageSize {
    pub default: usize,
    pub largest: usize,
}

impl ApiRequest<'_> {
    pub fn require(&self, account: &str, permission: Permission) -> Result<(), Refusal> {
        if !self.may(account, permission) {
            return refuse(403, 10000, "Authentication error");
        }
        Ok(())
    }

    pub fn may(&self, account: &str, permission: Permission) -> bool {
        self.token.accounts.iter().any(|granted| granted == account)
            && self.token.permissions.contains(&permission)
            && (self.method == "GET" || !self.token.is_read_only)
    }

    /// Whether `value` passes the query's filter of that name, if there is one.
    pub fn passes(&self, filter: &str, value: &str) -> bool {
        self.query
            .get(filter)
            .is_none_or(|wanted| wanted.eq_ignore_ascii_case(value))
    }

    /// Whether the query has `name=true`.
    pub fn has_flag(&self, name: &str) -> bool {
        self.query.get(name).is_some_and(|value| value == "true")
    }

    /// Answers with the page of `all` that the query asks for.
    pub fn page(&self, all: impl IntoIterator<Item = Value>, sizes: PageSize) -> Outcome {
        let PageSize { default, largest } = sizes;
        let page = self.number("page", 1);
        let size = self.number("per_page", default);
        if page == 0 || !(1..=largest).contains(&size) {
            let message = format!("page must be 1 or more, and per_page 1 to {largest}");
            return refuse(400, 1001, message);
        }

        let asked = size;
        let size = size.min(self.page_limit);
        let all: Vec<Value> = all.into_iter().collect();
        let skipped = (page - 1).saturating_mul(size);
        let entries: Vec<_> = all.iter().skip(skipped).take(size).collect();
        let info = json!({
            "page": page,
            "per_page": asked,
            "count": entries.len(),
            "total_count": all.len(),
            "total_pages": all.len().div_ceil(size),
        });
        Ok(json!({"result": entries, "result_info": info}))
    }

    /// A parameter that is not a number counts as 0.
    fn number(&self, name: &str, default: usize) -> usize {
        match self.query.get(name) {
            Some(text) => text.parse().unwrap_or(0),
            None => default,
        }
    }
}
