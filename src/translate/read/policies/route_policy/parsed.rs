//! A policy once it is parsed: where it holds, and what it asks for there.

use super::scope::Scope;
use super::setting::Setting;
use crate::model::policy::Demand;
use crate::model::{Fault, Source};
use std::sync::Arc;

pub struct Parsed {
    pub source: Source,
    pub scope: Scope,
    pub guards: Guards,
    pub settings: Vec<Setting>,
    /// Why it closes what it guards.
    pub closure: Option<Fault>,
    /// What is wrong with the rest.
    pub faults: Vec<Fault>,
}

#[derive(Default)]
pub struct Guards {
    pub demands: Vec<Arc<Demand>>,
    pub login: Option<Login>,
}

/// An OIDC login, and the paths at which it answers by itself.
pub struct Login {
    pub demand: Arc<Demand>,
    pub paths: Vec<String>,
}
