//! `edgepod dashboard`: a read-only page on the user's own loopback.
//!
//! ```text
//! watches ─▶ doctor's examiner ─▶ board ─▶ server ◀─ the page, which asks every two seconds
//! ```

mod board;
mod server;

use super::doctor::Flags;
use super::doctor::examiner::Examiner;
use super::doctor::report::Report;
use super::doctor::tries::Purpose;
use super::install::cannot_list;
use crate::cluster::watch::Cache;
use crate::model::fault::DiagnosisFault;
use crate::translate::Snapshot;
use anyhow::Context;
use board::Board;
use server::Server;
use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const BETWEEN_ROUNDS: Duration = Duration::from_secs(2);
/// Nobody waits for the first list but the page, which says so.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// A watch that has news gives it in this time.
const NEWS_TIMEOUT: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub struct Arguments {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, env = "EDGEPOD_DASHBOARD_PORT", value_name = "PORT")]
    port: Option<u16>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let flags = &arguments.flags;
    // A kubeconfig that is wrong is better told here than on a page.
    flags.connect().await?;
    let port = arguments.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;

    let mut watcher = Watcher {
        flags,
        examiner: Examiner::new(flags, Purpose::Watching),
        board: watch::Sender::default(),
        looks: watch::Sender::default(),
    };
    let server = Server::new(watcher.board.subscribe(), watcher.looks.clone())?;
    let address = server.address(listener.local_addr()?);
    writeln!(std::io::stdout(), "The dashboard is at {address}")?;
    tokio::join!(server.serve(listener), watcher.run());
    Ok(())
}

struct Watcher<'a> {
    flags: &'a Flags,
    examiner: Examiner<'a>,
    board: watch::Sender<Arc<Board>>,
    /// It changes whenever a page asks for the board.
    looks: watch::Sender<()>,
}

impl Watcher<'_> {
    /// Never returns.
    async fn run(&mut self) {
        let flags = self.flags;
        loop {
            match flags.connect().await {
                Ok(kube) => {
                    let cache = Cache::new(kube.clone());
                    tokio::select! {
                        () = Box::pin(self.follow(&kube, &cache)) => {}
                        () = cache.run(&flags.install.namespace) => {}
                        () = cache.outdated() => {}
                    }
                }
                Err(fault) => {
                    let mut report = Report::default();
                    report.fail("API server", &fault);
                    self.board
                        .send_replace(Arc::new(Board::without_hostnames(report)));
                }
            }
            sleep(BETWEEN_ROUNDS).await;
        }
    }

    /// Examines for as long as a page is looking, so that a forgotten dashboard sends no request.
    async fn follow(&mut self, kube: &kube::Client, cache: &Cache) {
        let Ok(mut snapshot) = timeout(LIST_TIMEOUT, cache.next()).await else {
            let mut report = Report::default();
            let why = cannot_list(cache);
            report.fail(
                "objects can be read",
                &DiagnosisFault::CannotList { why }.into(),
            );
            self.board
                .send_replace(Arc::new(Board::without_hostnames(report)));
            return;
        };
        let mut looks = self.looks.subscribe();
        loop {
            let board = self.examine(kube, snapshot.clone()).await;
            self.board.send_replace(Arc::new(board));
            sleep(BETWEEN_ROUNDS).await;
            looks.changed().await.ok();
            if let Ok(newer) = timeout(NEWS_TIMEOUT, cache.next()).await {
                snapshot = newer;
            }
        }
    }

    async fn examine(&mut self, kube: &kube::Client, snapshot: Snapshot) -> Board {
        let mut report = Report::default();
        let deadline = self.flags.deadline();
        let examination = async {
            self.examiner.check_access(kube, &mut report).await?;
            self.examiner
                .examine(kube, snapshot, deadline, &mut report)
                .await
        };
        match tokio::time::timeout_at(deadline, examination).await {
            Ok(Some(examination)) => return Board::new(report, &examination),
            Ok(None) => {}
            Err(_) => report.fail("in time", &self.flags.out_of_time()),
        }
        Board::without_hostnames(report)
    }
}
