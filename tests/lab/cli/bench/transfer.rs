//! The speed of one large transfer through the tunnel, against cloudflared with no proxy behind it.

use super::contender::Contender;
use super::samples::Samples;
use super::{Bench, in_turn, stage};
use crate::gibibyte::{Direction, MEBIBYTES};
use edgepod_lab::echo::Echo;

const ROUNDS: usize = 3;

impl Bench {
    pub(super) fn transfer(&mut self) -> anyhow::Result<()> {
        let lab = &self.stage.lab;
        let our_route = Contender::Edgepod.public_route();
        let our_app = self.stage.echoes[0].server.address;
        lab.endpoints(our_route, &[(our_app, "ready")]);
        let _peers_app = Echo::start(
            lab.runtime.handle(),
            "app",
            Contender::Alone.listener(),
            None,
        );

        let mut ways = Direction::BOTH.map(|way| (format!("{way:?}, MiB/s"), Samples::default()));
        for who in in_turn(ROUNDS, Contender::Alone) {
            self.stage.start_serving(who);
            let lab = &self.stage.lab;
            let host = stage::host(who.public_route());
            for (direction, (_, samples)) in Direction::BOTH.into_iter().zip(&mut ways) {
                let seconds = lab
                    .runtime
                    .block_on(direction.seconds(lab.stand_in.visitors, &host))?;
                samples.add(who, MEBIBYTES as f64 / seconds);
            }
            self.stage.stop(who);
        }
        self.report.set_slowest("transfer", ways.into());
        self.stage
            .lab
            .endpoints(our_route, &[(stage::pod(0), "ready")]);
        Ok(())
    }
}
