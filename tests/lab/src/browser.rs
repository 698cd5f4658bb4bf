//! Headless Chromium, driven through WebDriver.

use crate::cluster::free_port;
use crate::http::{fetch, full};
use crate::process::{Process, tool};
use crate::{Lab, eventually, text, wait_until};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Method, Request};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, geteuid};
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::process::Command;
use tokio::runtime::Handle;

/// The field in which WebDriver gives an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
];

pub struct Browser {
    driver: Process,
    address: SocketAddr,
    /// The path below which the driver takes commands.
    session: String,
    runtime: Handle,
}

impl Browser {
    /// Each of `places` is a pattern for `host:port`, and where that leads. No other name resolves, though loopback can be reached.
    /// Any certificate is trusted.
    pub fn start(lab: &Lab, places: &[(&str, SocketAddr)]) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let home = lab.path(&format!("browser-{}", address.port()));
        std::fs::create_dir(&home).unwrap();
        let mut command = Command::new(tool("chromedriver"));
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", &home)
            .env("TMPDIR", &home)
            .arg(format!("--port={}", address.port()));
        let mut browser = Self {
            driver: Process::start(&mut command, &home.join("driver.log")),
            address,
            session: String::new(),
            runtime: lab.runtime.handle().clone(),
        };
        wait_until("the browser's driver is up", || {
            browser.try_call(Method::GET, "/status", None).is_ok()
        });

        let capabilities = json!({"capabilities": {"alwaysMatch": {
            "acceptInsecureCerts": true,
            "goog:chromeOptions": {"binary": tool("chromium"), "args": flags(places)},
        }}});
        let session = browser.post("/session", capabilities);
        browser.session = format!("/session/{}", text(&session["sessionId"]));
        browser
    }

    /// Goes to `url`, follows its redirects, and waits for the page.
    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// Opens a new tab and turns to it. Returns the tab that it left.
    pub fn new_tab(&self) -> String {
        let left = self.get("/window");
        let new = self.post("/window/new", json!({"type": "tab"}));
        self.turn_to(text(&new["handle"]));
        text(&left).into()
    }

    pub fn turn_to(&self, tab: &str) {
        self.post("/window", json!({"handle": tab}));
    }

    pub fn url(&self) -> String {
        text(&self.get("/url")).into()
    }

    /// The text that the page shows.
    pub fn text(&self) -> String {
        let script = "return (document.querySelector('pre') ?? document.body)?.innerText";
        text(&self.run(script)).into()
    }

    /// The page as JSON, which is how the sample app answers.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text()).unwrap_or_default()
    }

    /// Runs the body of a function in the page, and waits if it returns a promise.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": []}))
    }

    /// The cookies that the page's URL is sent.
    pub fn cookies(&self) -> Value {
        self.get("/cookie")
    }

    pub fn has(&self, selector: &str) -> bool {
        self.find(selector).is_some()
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, keys: &str) {
        let element = self.wait_for(selector);
        self.post(&format!("{element}/value"), json!({"text": keys}));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        let element = self.wait_for(selector);
        self.post(&format!("{element}/click"), json!({}));
    }

    /// Presses keys wherever the focus is. WebDriver has a character for each special key.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}))
        });
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": Value::from_iter(strokes)});
        self.post("/actions", json!({"actions": [keyboard]}));
    }

    /// `scheme` is `light` or `dark`.
    pub fn emulate(&self, width: u32, height: u32, scheme: &str) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        for (command, parameters) in [
            ("setDeviceMetricsOverride", screen),
            ("setEmulatedMedia", media),
        ] {
            let call = json!({"cmd": format!("Emulation.{command}"), "params": parameters});
            self.post("/goog/cdp/execute", call);
        }
    }

    /// Saves a picture of the window as `target/screenshots/NAME.png`.
    pub fn screenshot(&self, name: &str) {
        let folder = crate::repository().join("target/screenshots");
        let picture = BASE64_STANDARD.decode(text(&self.get("/screenshot")));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(format!("{name}.png")), picture.unwrap()).unwrap();
    }

    #[track_caller]
    fn wait_for(&self, selector: &str) -> String {
        eventually(&format!("the page has {selector}"), || self.find(selector))
    }

    /// Returns the element's path at the driver.
    fn find(&self, selector: &str) -> Option<String> {
        let query = json!({"using": "css selector", "value": selector});
        let found = self.try_call(Method::POST, "/element", Some(query)).ok()?;
        Some(format!("/element/{}", text(&found[ELEMENT])))
    }

    #[track_caller]
    fn get(&self, command: &str) -> Value {
        self.try_call(Method::GET, command, None).unwrap()
    }

    #[track_caller]
    fn post(&self, command: &str, body: Value) -> Value {
        self.try_call(Method::POST, command, Some(body)).unwrap()
    }

    fn try_call(
        &self,
        method: Method,
        command: &str,
        body: Option<Value>,
    ) -> Result<Value, String> {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{command}", self.session))
            .header("host", self.address.to_string())
            .header("content-length", body.len())
            .body(full(body))
            .unwrap();
        let reply = self.runtime.block_on(fetch(self.address, request));
        let mut answer = reply.json();
        if reply.status != 200 {
            return Err(format!("{command}: {}", answer["value"]["message"]));
        }
        Ok(answer["value"].take())
    }
}

/// A test that fails shows the page. Chromium would outlive its driver, so their group is ended.
impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let url = self.try_call(Method::GET, "/url", None);
            let page = self.try_call(Method::GET, "/source", None);
            eprintln!("--- the browser's page ---\n{url:?}\n{page:?}");
        }
        killpg(Pid::from_raw(self.driver.pid()), Signal::SIGKILL).ok();
    }
}

fn flags(places: &[(&str, SocketAddr)]) -> Vec<String> {
    let mut flags = Vec::from(FLAGS.map(String::from));
    let rules: String = places
        .iter()
        .map(|(pattern, address)| format!("MAP {pattern} {address}, "))
        .collect();
    flags.push(format!(
        "--host-resolver-rules={rules}MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    ));
    // Chromium does not start as root with its sandbox on.
    if geteuid().is_root() {
        flags.push("--no-sandbox".into());
    }
    flags
}
