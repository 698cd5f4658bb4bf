//! `edgepod run --manifests`: a folder in place of Kubernetes, and a tunnel token in place of
//! Cloudflare's API.
//!
//! ```text
//! folder ──────────────────────┐
//! tunnel token ────────────────┼─▶ cluster, in memory ─▶ translate ─┬─▶ model ─▶ data plane
//! Access keys, lookups ────────┤                                    └─▶ notices ─▶ log
//! what Envoy and the edge say ─┘
//! ```
//!
//! There are no statuses to read, so all that they would say goes to the log.

mod cluster;
mod folder;
mod notices;
mod teams;
mod token;
mod writers;

pub use folder::Folder;

use crate::channel;
use crate::cloudflare::Client;
use crate::controller::lookups::Resolver;
use crate::controller::token::TokenSource;
use crate::dataplane::DataPlane;
use crate::model::TunnelToken;
use crate::telemetry::metrics;
use crate::translate::{Settings, Translation};
use cluster::{Cluster, Outside};
use notices::Notices;
use std::sync::Arc;
use std::time::Duration;
use teams::Teams;
use token::Token;
use tokio::sync::Notify;
use tokio::time::sleep;

/// How often the folder and the token are looked at.
const POLL: Duration = Duration::from_millis(500);

pub struct Standalone<'a> {
    pub folder: Folder,
    pub token: TokenSource,
    /// It only fetches Access teams' public keys.
    pub client: Client,
    /// How often those are fetched again.
    pub resync: Duration,
    pub settings: Settings,
    pub plane: &'a DataPlane,
}

/// What is followed beside the files.
#[derive(Default)]
struct Followers {
    resolver: Resolver,
    teams: Teams,
    has_news: Notify,
}

impl Standalone<'_> {
    /// Never returns.
    pub async fn run(self) {
        let followers = Followers::default();
        let mut server = Server {
            cluster: Cluster::new(self.settings),
            folder: self.folder,
            token: Token::new(self.token),
            notices: Notices::default(),
            followers: &followers,
            plane: self.plane,
        };
        tokio::join!(
            server.run(),
            followers.resolver.run(),
            followers.teams.run(&self.client, self.resync),
            followers.note_news(self.plane),
        );
    }
}

impl Followers {
    /// Never returns.
    async fn note_news(&self, plane: &DataPlane) {
        let mut verdicts = plane.verdicts.subscribe();
        let mut edge_news = plane.edge_news.subscribe();
        let mut lookups = self.resolver.subscribe();
        let mut keys = self.teams.subscribe();
        loop {
            tokio::select! {
                _ = verdicts.changed() => {}
                _ = edge_news.changed() => {}
                _ = lookups.changed() => {}
                _ = keys.changed() => {}
            }
            self.has_news.notify_one();
        }
    }
}

struct Server<'a> {
    cluster: Cluster,
    folder: Folder,
    token: Token,
    notices: Notices,
    followers: &'a Followers,
    plane: &'a DataPlane,
}

impl Server<'_> {
    async fn run(&mut self) {
        let mut has_news = true;
        loop {
            if self.folder.scan() {
                self.cluster.load(&self.folder);
                has_news = true;
            }
            has_news |= self.token.reread();
            self.plane.hindrance.send_replace(self.token.hindrance());
            if has_news && let Some(token) = self.token.last_good.clone() {
                self.serve(&token).await;
            }
            has_news = tokio::select! {
                () = self.followers.has_news.notified() => true,
                () = sleep(POLL) => false,
            };
        }
    }

    async fn serve(&mut self, token: &TunnelToken) {
        let Followers {
            resolver, teams, ..
        } = self.followers;
        teams.follow(self.cluster.team_domains()).await;
        let mut translation = self.translate(token);
        if resolver.follow(&translation.external_names).await {
            translation = self.translate(token);
        }

        let notices = notices::of(&self.folder, &self.cluster, &translation, token);
        metrics::translation();
        metrics::view(notices.warnings.len(), "Edge".into());
        self.notices.replace(notices);

        let mut model = translation.model;
        if let Some(last) = &*self.plane.desired.borrow() {
            model.keep_last_good_rules(last);
        }
        channel::update(&self.plane.desired, Some(Arc::new(model)));
    }

    fn translate(&mut self, token: &TunnelToken) -> Translation {
        self.cluster.settle(Outside {
            token,
            keys: self.followers.teams.keys(),
            lookups: self.followers.resolver.lookups(),
            verdicts: self.plane.verdicts.borrow().clone(),
            edge_news: self.plane.edge_news.borrow().clone(),
        })
    }
}
