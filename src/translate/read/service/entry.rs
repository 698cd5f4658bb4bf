//! The hostnames at which a Service is to be published.

use crate::model::fault::ServiceFault;
use crate::model::hostname::Host;
use crate::model::{Fault, Source};
use crate::translate::annotations::DnsChoice;
use crate::translate::read::offer::Strength;
use std::rc::Rc;

#[derive(Clone)]
pub struct Entry {
    pub host: Host,
    /// The Service's port, by name or by number.
    pub port: Option<String>,
    pub dns: DnsChoice,
    /// Another controller's Ingresses that answer at the host. The first one named it.
    pub ingresses: Vec<Source>,
    /// See [`HttpRules::neighbours`](crate::translate::read::offer::HttpRules::neighbours).
    pub neighbours: Rc<[Source]>,
    pub strength: Strength,
}

impl Entry {
    pub fn new(host: Host, dns: DnsChoice) -> Self {
        Self {
            host,
            port: None,
            dns,
            ingresses: Vec::new(),
            neighbours: Rc::default(),
            strength: Strength::Firm,
        }
    }

    /// Reads a list of `HOST[:PORT]`, parted by commas or white space.
    pub fn parse_list(text: &str, dns: &DnsChoice) -> Result<Vec<Self>, Fault> {
        text.split(|letter: char| letter == ',' || letter.is_whitespace())
            .filter(|word| !word.is_empty())
            .map(|word| Self::parse(word, dns))
            .collect()
    }

    fn parse(word: &str, dns: &DnsChoice) -> Result<Self, Fault> {
        let (name, port) = match word.split_once(':') {
            // What follows the scheme of a URL is no port, and the whole is reported as no name.
            Some((name, port)) if !port.contains('/') => (name, Some(port.into())),
            _ => (word, None),
        };
        let host = Host::parse(Some(name))?;
        if host.is_any() {
            let written = word.into();
            return Err(ServiceFault::AnyHost { written }.into());
        }
        Ok(Self {
            port,
            ..Self::new(host, dns.clone())
        })
    }
}
