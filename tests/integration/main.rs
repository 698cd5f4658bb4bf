//! edgepod as a whole, against a real API server, Envoy and cloudflared. Each test has a lab of its own.

mod backends;
mod chart;
mod check;
mod cloudflare_api;
mod cloudflareds;
mod commands;
mod dns;
mod dns_safety;
mod gateway;
mod gateway_property;
mod gateway_streams;
mod gateway_tls;
mod handoff;
mod ingress;
mod ingress_tunnels;
mod load_balancers;
mod outages;
mod services;
mod stand_in;
mod streams;
mod supervisor;
mod support;
mod tunnels;
