//! Asks each pod that carries traffic what it sees.

use crate::api::names::{APP, COMPONENT, INSTALL};
use crate::api::node::Pod;
use crate::cluster::describe;
use crate::inspection::{self, Inspection, Question};
use crate::model::Key;
use crate::translate::{Metadata, Snapshot};
use futures::future::join_all;
use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, AttachParams, ListParams};
use kube::{Client, Error};
use std::path::Path;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout, timeout_at};

const MAX_PODS: usize = 20;
const MAX_NODES: usize = 20;
const MAX_ANSWER_BYTES: u64 = 32 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(2);
const NODE_TIMEOUT: Duration = Duration::from_secs(4);
/// The API server's words for a kubelet whose machine is gone.
const NO_ROUTE: &str = "no route to host";

#[derive(Default)]
pub struct Inside {
    pub answers: Vec<PodAnswer>,
    pub unanswered: Vec<Unanswered>,
    /// The nodes whose kubelet the API server cannot reach.
    pub silent_nodes: Vec<String>,
}

pub struct PodAnswer {
    /// The name of its Deployment and ServiceAccount, if it is a proxy.
    pub proxy_name: Option<Key>,
    pub seen: Inspection,
    /// By how many seconds its clock is ahead of this machine's.
    pub clock_lead: i64,
}

pub struct Unanswered {
    /// `None` stands for the pod that this command runs in.
    pub pod: Option<Key>,
    pub node: String,
    pub why: String,
}

/// `beside` is the state folder of an edgepod that this command runs beside.
pub async fn gather(
    kube: &Client,
    snapshot: &Snapshot,
    beside: Option<&Path>,
    question: &Question,
    deadline: Instant,
) -> Inside {
    let question = &serde_json::to_string(question).unwrap_or_default();
    let here = async {
        let reply = timeout_at(deadline, inspection::ask(beside?, question)).await;
        let answer = match reply {
            Ok(Ok(json)) => read_answer(&json, None),
            Ok(Err(error)) => Err(error.kind().to_string()),
            Err(_) => Err("no answer in time".into()),
        };
        Some(answer.map_err(|why| Unanswered {
            pod: None,
            node: String::new(),
            why,
        }))
    };
    let elsewhere = async {
        let own_name = beside.and_then(|_| std::env::var("EDGEPOD_POD_NAME").ok());
        let mut pods = serving_pods(kube, snapshot).await;
        pods.retain(|pod| pod.metadata.name != own_name);
        let asks = pods.iter().enumerate();
        join_all(asks.map(|(place, pod)| ask_in_turn(kube, pod, place, question, deadline))).await
    };
    let (here, elsewhere, silent_nodes) =
        tokio::join!(here, elsewhere, silent_nodes(kube, snapshot));

    let mut inside = Inside {
        silent_nodes,
        ..Inside::default()
    };
    for outcome in here.into_iter().chain(elsewhere) {
        match outcome {
            Ok(answer) => inside.answers.push(answer),
            Err(unanswered) => inside.unanswered.push(unanswered),
        }
    }
    inside
}

/// The edge pods and the proxies that run, and are not leaving.
async fn serving_pods(kube: &Client, snapshot: &Snapshot) -> Vec<Pod> {
    let mut pods: Vec<Pod> = snapshot
        .edge_pods
        .values()
        .map(|pod| Pod::clone(pod))
        .collect();
    let proxies = ListParams::default().labels(&format!("{APP}={INSTALL},{COMPONENT}=proxy"));
    let everywhere = Api::<Pod>::all(kube.clone());
    if let Ok(Ok(listed)) = timeout(LIST_TIMEOUT, everywhere.list(&proxies)).await {
        // Anyone can give a pod those labels, but only edgepod makes this ServiceAccount.
        let is_ours = |pod: &Pod| snapshot.deployments.contains_key(&service_account(pod));
        pods.extend(listed.into_iter().filter(is_ours));
    }
    pods.retain(|pod| pod.is_running() && !pod.metadata.is_terminating());
    pods
}

fn service_account(pod: &Pod) -> Key {
    let namespace = pod.metadata.key().namespace;
    Key::new(&namespace, &pod.spec.service_account_name)
}

async fn ask_in_turn(
    kube: &Client,
    pod: &Pod,
    place: usize,
    question: &str,
    deadline: Instant,
) -> Result<PodAnswer, Unanswered> {
    let key = pod.metadata.key();
    let is_proxy = pod.metadata.label(COMPONENT) == Some("proxy");
    let proxy_name = is_proxy.then(|| service_account(pod));
    let outcome = if place < MAX_PODS {
        match timeout_at(deadline, exec(kube, &key, question)).await {
            Ok(Ok(json)) => read_answer(&json, proxy_name),
            Ok(Err(error)) => Err(describe(&error)),
            Err(_) => Err("no answer in time".into()),
        }
    } else {
        Err(format!("only {MAX_PODS} pods are asked"))
    };
    outcome.map_err(|why| Unanswered {
        pod: Some(key),
        node: pod.spec.node_name.clone(),
        why,
    })
}

async fn exec(kube: &Client, pod: &Key, question: &str) -> kube::Result<Vec<u8>> {
    let pods = Api::<core::Pod>::namespaced(kube.clone(), &pod.namespace);
    let streams = AttachParams::default().container(INSTALL).stderr(false);
    let command = ["edgepod", "inspect", question];
    let mut process = pods.exec(&pod.name, command, &streams).await?;
    let mut answer = Vec::new();
    if let Some(output) = process.stdout() {
        let read = output.take(MAX_ANSWER_BYTES).read_to_end(&mut answer).await;
        read.map_err(Error::ReadEvents)?;
    }
    Ok(answer)
}

fn read_answer(json: &[u8], proxy_name: Option<Key>) -> Result<PodAnswer, String> {
    let seen: Inspection = serde_json::from_slice(json)
        .map_err(|_| "it gave no answer, as a pod of an earlier release does")?;
    Ok(PodAnswer {
        proxy_name,
        clock_lead: seen.now - jiff::Timestamp::now().as_second(),
        seen,
    })
}

/// Kubernetes takes most of a minute to notice a node that has lost power, so each is asked.
async fn silent_nodes(kube: &Client, snapshot: &Snapshot) -> Vec<String> {
    let nodes = snapshot.nodes.values().take(MAX_NODES);
    let asks = nodes.map(async |node| {
        let path = format!("/api/v1/nodes/{}/proxy/healthz", node.name());
        let request = http::Request::get(path).body(Vec::new()).ok()?;
        let is_silent = match timeout(NODE_TIMEOUT, kube.request_text(request)).await {
            Ok(Ok(_)) => false,
            Ok(Err(error)) => describe(&error).contains(NO_ROUTE),
            Err(_) => true,
        };
        is_silent.then(|| node.name().to_owned())
    });
    join_all(asks).await.into_iter().flatten().collect()
}
