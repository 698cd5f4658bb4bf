//! Parses one policy, with the Secrets and Services that it names.

use super::parsed::{Guards, Parsed};
use super::parser::Parser;
use super::scope::Scope;
use super::{guards, settings};
use crate::api::lenient::Lenient;
use crate::api::route_policy::{RoutePolicy, Wishes};
use crate::model::fault::RoutePolicyFault;
use crate::model::policy::Demand;
use crate::model::{Fault, Kind};
use crate::translate::read::reader::Reader;
use crate::translate::snapshot::Metadata;

pub fn parse(reader: &mut Reader, object: &RoutePolicy) -> Parsed {
    let mut parsed = Parsed {
        source: object.metadata.key().of(Kind::RoutePolicy),
        scope: Scope::default(),
        guards: Guards::default(),
        settings: Vec::new(),
        closure: None,
        faults: Vec::new(),
    };
    let outcome = match &object.spec.wishes {
        Lenient::Read(wishes) => read(reader, wishes, &mut parsed),
        Lenient::Malformed { why, .. } => {
            let why = why.clone();
            Err(RoutePolicyFault::Malformed { why }.into())
        }
    };
    if let Err(cause) = outcome {
        parsed.guards.demands = vec![Demand::unmet()];
        parsed.closure = Some(closes(cause));
    }
    parsed
}

/// Says that what a policy guards is closed. What only waits stays pending.
pub fn closes(cause: Fault) -> Fault {
    if cause.is_pending() {
        return cause;
    }
    let cause = Box::new(cause);
    RoutePolicyFault::Closes { cause }.into()
}

/// Fails if a guard cannot be honoured.
fn read(reader: &mut Reader, wishes: &Wishes, parsed: &mut Parsed) -> Result<(), Fault> {
    // With no scope to go by, a guard closes the whole of its targets.
    parsed.scope = match Scope::parse(wishes) {
        Ok(scope) => scope,
        Err(fault) if guards::are_asked(wishes) => return Err(fault),
        Err(fault) => {
            parsed.faults.push(fault);
            return Ok(());
        }
    };

    let mut parser = Parser {
        reader,
        source: &parsed.source,
        faults: Vec::new(),
    };
    let guards = guards::read(&mut parser, wishes);
    let backend = settings::backend(&mut parser, wishes);
    parsed.settings = settings::read(&mut parser, wishes);
    parsed.faults = parser.faults;
    parsed.guards = guards?;
    // A backend is never dialled less securely than was asked.
    parsed.settings.extend(backend?);

    if parsed.guards.demands.is_empty() && parsed.settings.is_empty() && parsed.faults.is_empty() {
        parsed.faults.push(RoutePolicyFault::AsksNothing.into());
    }
    Ok(())
}
