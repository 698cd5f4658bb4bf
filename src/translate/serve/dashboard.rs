//! A tunnel that came by its token may have its rules in Cloudflare's dashboard, where they override
//! ours. This says which rules are lacking there, and which streams must stay closed meanwhile.

use crate::model::edge_news::RulesInForce;
use crate::model::fault::TokenFault;
use crate::model::hostname::Host;
use crate::model::rule_list::{ListedRule, RuleList};
use std::collections::BTreeMap;

pub struct Comparison<'a> {
    pub ours: RuleList,
    /// `None` until a connector has said.
    pub in_force: Option<&'a RulesInForce>,
}

/// Why a stream's port must not be opened.
pub enum Hold {
    /// No rule in force is known to lead there with the login.
    Unproven,
    Bypassed(TokenFault),
}

impl Comparison<'_> {
    /// The hostnames that the dashboard does not lead where we would, each with our target.
    pub fn rules_to_enter<'h>(
        &self,
        hosts: impl Iterator<Item = &'h Host>,
    ) -> BTreeMap<Host, String> {
        let mut lacking = BTreeMap::new();
        let Some(RulesInForce::Remote(theirs)) = self.in_force else {
            return lacking;
        };
        for host in hosts.filter(|host| !host.is_any()) {
            if let Some(ours) = self.ours.rule_for(host)
                && !theirs
                    .rule_for(host)
                    .is_some_and(|rule| rule.stands_in_for(ours))
            {
                lacking.insert(host.clone(), ours.to_string());
            }
        }
        lacking
    }

    /// Only cloudflared can verify a stream's token. So a guarded port opens once some rule in force
    /// leads to it, and all that do demand an audience of ours.
    pub fn hold(&self, port: u16, host: &Host) -> Option<Hold> {
        let guarded: Vec<_> = leading_to(&self.ours, port)
            .filter(|rule| rule.demands_login())
            .collect();
        if guarded.is_empty() {
            return None;
        }
        let theirs = match self.in_force {
            None => return Some(Hold::Unproven),
            Some(RulesInForce::Ours) => return None,
            Some(RulesInForce::Remote(theirs)) => theirs,
        };
        let is_guarded = |rule: &ListedRule| guarded.iter().any(|ours| rule.has_login_of(ours));
        if let Some(open) = leading_to(theirs, port).find(|rule| !is_guarded(rule)) {
            return Some(Hold::Bypassed(TokenFault::RuleWithoutAudience {
                host: host.clone(),
                rule: open.hostname.clone(),
            }));
        }
        match leading_to(theirs, port).next() {
            Some(_) => None,
            None => Some(Hold::Unproven),
        }
    }
}

fn leading_to(rules: &RuleList, port: u16) -> impl Iterator<Item = &ListedRule> {
    let rules = rules.ingress.iter();
    rules.filter(move |rule| rule.port() == Some(port))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    const SSH: &str = "ssh://127.0.0.1:17700";

    fn rule(hostname: &str, service: &str, audiences: &[&str]) -> Value {
        let required = !audiences.is_empty();
        let access = json!({"required": required, "teamName": "team", "audTag": audiences});
        json!({"hostname": hostname, "service": service, "originRequest": {"access": access}})
    }

    fn list(rules: &[Value]) -> RuleList {
        serde_json::from_value(json!({"ingress": rules})).unwrap()
    }

    fn comparison(in_force: Option<&RulesInForce>) -> Comparison<'_> {
        let ssh = rule("ssh.example.com", SSH, &["ours"]);
        let ours = list(&[ssh, rule("", "http://127.0.0.1:17610", &[])]);
        Comparison { ours, in_force }
    }

    fn host(name: &str) -> Host {
        Host::parse(Some(name)).unwrap()
    }

    #[test]
    fn a_guarded_port_opens_only_once_every_rule_to_it_demands_the_audience() {
        let good = rule("ssh.example.com", SSH, &["ours"]);
        let remote = |rules: &[Value]| Some(RulesInForce::Remote(list(rules)));
        let cases = [
            (None, false),
            (Some(RulesInForce::Ours), true),
            (remote(&[]), false),
            (remote(std::slice::from_ref(&good)), true),
            (remote(&[rule("ssh.example.com", SSH, &[])]), false),
            (remote(&[rule("ssh.example.com", SSH, &["other"])]), false),
            (
                remote(&[rule("ssh.example.com", SSH, &["ours", "other"])]),
                false,
            ),
            (
                remote(&[good, rule("b.example.com", "tcp://localhost:17700", &[])]),
                false,
            ),
        ];
        for (in_force, opens) in cases {
            let hold = comparison(in_force.as_ref()).hold(17700, &host("ssh.example.com"));
            assert_eq!(hold.is_none(), opens, "{in_force:?}");
        }
    }

    #[test]
    fn only_the_hostnames_that_lead_elsewhere_are_to_be_entered() {
        let in_force = RulesInForce::Remote(list(&[
            rule("*.example.org", "http://localhost:17610", &[]),
            rule("", "http_status:404", &[]),
        ]));
        let hosts = ["a.example.org", "b.example.com", "ssh.example.com"].map(host);
        let lacking = comparison(Some(&in_force)).rules_to_enter(hosts.iter());
        let ssh = format!("{SSH}, with Access JWT validation for team team and audience ours");
        let expected = json!({"b.example.com": "http://127.0.0.1:17610", "ssh.example.com": ssh});
        assert_eq!(json!(lacking), expected);
    }
}
