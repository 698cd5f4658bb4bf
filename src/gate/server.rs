//! The gate's thread, and the gRPC service that Envoy calls there.

use super::{Judge, Known, Verdict, wire};
use crate::envoy::gate::KEY;
use crate::model::policy::Checks;
use crate::socket;
use crate::supervisor::envoy;
use crate::telemetry::metrics;
use envoy_types::pb::envoy::service::auth::v3::authorization_server::{
    Authorization, AuthorizationServer,
};
use envoy_types::pb::envoy::service::auth::v3::{AttributeContext, CheckRequest, CheckResponse};
use http::StatusCode;
use std::path::Path;
use std::sync::Arc;
use tokio::net::UnixListener;
use tokio::sync::watch;

pub struct Server {
    known: watch::Receiver<Known>,
    judge: Judge,
}

impl Server {
    pub fn new(known: watch::Receiver<Known>, judge: Judge) -> Self {
        Self { known, judge }
    }

    /// The socket listens by the time that this returns. The thread ends with the process.
    pub fn start(self, path: &Path, envoy: watch::Receiver<envoy::State>) -> anyhow::Result<()> {
        let socket = socket::listen_at_path(path)?.into_std()?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .thread_name("gate-worker")
            .enable_all()
            .build()?;
        let serve = async move {
            let socket = UnixListener::from_std(socket)?;
            self.serve(socket, envoy).await
        };
        let thread = std::thread::Builder::new().name("gate".into());
        thread.spawn(move || {
            if let Err(error) = runtime.block_on(serve) {
                tracing::error!("the gate has stopped: {error:#}; restart the pod");
            }
        })?;
        Ok(())
    }

    /// Only our own Envoy may connect. Any other process could claim a new visitor's address for
    /// each request, and so guess passwords without limit.
    async fn serve(
        self,
        socket: UnixListener,
        envoy: watch::Receiver<envoy::State>,
    ) -> anyhow::Result<()> {
        let is_our_envoy = move |pid| envoy.borrow().pid == Some(pid);
        let connections = socket::connections_from(socket, "a client of the gate", is_our_envoy);
        tonic::transport::Server::builder()
            // Envoy resets a stream whenever a visitor leaves. That must not end the connection,
            // which all visitors share.
            .http2_max_pending_accept_reset_streams(Some(usize::MAX))
            .serve_with_incoming(AuthorizationServer::new(self), connections)
            .await?;
        Ok(())
    }

    async fn verdict(&self, attributes: AttributeContext) -> Verdict {
        let Some(checks) = self.checks_for(&attributes) else {
            return Verdict::unavailable();
        };
        match wire::request(attributes) {
            Some(request) => self.judge.checks(&checks, request).await,
            None => Verdict::refuse(StatusCode::BAD_REQUEST),
        }
    }

    fn checks_for(&self, attributes: &AttributeContext) -> Option<Arc<Checks>> {
        let key = attributes.context_extensions.get(KEY)?;
        let known = self.known.borrow();
        let entry = known.get(key).filter(|entry| entry.is_in_force())?;
        Some(entry.checks.clone())
    }
}

#[tonic::async_trait]
impl Authorization for Server {
    async fn check(
        &self,
        request: tonic::Request<CheckRequest>,
    ) -> Result<tonic::Response<CheckResponse>, tonic::Status> {
        let attributes = request.into_inner().attributes.unwrap_or_default();
        let verdict = self.verdict(attributes).await;
        metrics::gate_verdict(label(&verdict));
        Ok(wire::response(verdict).into())
    }
}

fn label(verdict: &Verdict) -> &'static str {
    let Verdict::Answer(answer) = verdict else {
        return "passed";
    };
    match answer.status.as_u16() {
        300..400 => "redirected",
        429 => "limited",
        500.. => "failed",
        _ => "refused",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::envoy::Machine;
    use crate::gate::{Client, GRACE, Gate};
    use crate::model::hostname::Host;
    use crate::model::matcher::Matcher;
    use crate::model::policy::{Demand, Passwords};
    use crate::model::route::{Action, Route, Rule};
    use crate::model::{Key, Kind, Listener, Model, Origin};

    /// A model whose one route asks for a password with this hash, and the route's context.
    fn guarded_by(hash: &str) -> (Model, AttributeContext) {
        let source = Key::new("shop", "admin").of(Kind::Ingress);
        let mut rule = Rule::new(source.clone(), 0, Matcher::default(), Action::Respond(200));
        let passwords = Passwords {
            hashes: [("ann".into(), hash.to_owned().into())].into(),
            ..Passwords::default()
        };
        let policy = rule.policy_mut();
        policy.demands.push(Demand::Password(passwords).into());
        let context = AttributeContext {
            context_extensions: [(KEY.into(), policy.checks().unwrap().key())].into(),
            ..Default::default()
        };

        let mut listener = Listener::new(source, Origin::Loopback(1));
        listener.routes.push(Route::new(Host::any(), rule.into()));
        let mut model = Model::default();
        model.listeners.insert("main".into(), listener);
        (model, context)
    }

    #[tokio::test]
    async fn checks_are_known_from_before_envoy_has_them_until_soon_after() {
        let folder = tempfile::tempdir().unwrap();
        let machine = Machine {
            gate_socket: folder.path().join("gate.sock"),
            ..Machine::default()
        };
        let mut gate = Gate::new(machine.clone(), watch::Sender::default().subscribe());
        let client = Client::new(gate.directory.subscribe(), machine.ca_bundle);
        let server = Server::new(gate.known.subscribe(), Judge::new(client));
        let (old_model, old) = guarded_by("old");
        let (new_model, new) = guarded_by("new");
        let known = || [&old, &new].map(|context| server.checks_for(context).is_some());

        gate.learn(&Model::default());
        assert!(!machine.gate_socket.exists());
        gate.learn(&old_model);
        assert!(machine.gate_socket.exists());
        assert_eq!(known(), [true, false]);
        gate.learn(&new_model);
        gate.retire_earlier();
        assert_eq!(known(), [true, true]);

        gate.known.send_modify(|known| {
            for entry in known.values_mut() {
                entry.retired = entry.retired.map(|since| since - GRACE);
            }
        });
        assert_eq!(known(), [false, true]);
        assert_eq!(server.verdict(old).await.status(), 503);
    }
}
