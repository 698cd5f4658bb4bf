//! A page of the manual: what it tells its reader to do, and where it links to.

use anyhow::{Context, bail, ensure};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use regex::Regex;
use std::collections::BTreeSet;
use std::path::Path;

/// These start comments, which a reader does not see.
const PREPARATION: &str = "lab:";
const NOT_RUN: &str = "not run:";

#[derive(Default)]
pub struct Page {
    pub text: String,
    pub steps: Vec<Step>,
    /// The targets of its links and pictures.
    pub links: Vec<String>,
    pub headings: Vec<String>,
    /// How many blocks it says that the lab cannot run.
    pub excused: usize,
}

pub struct Step {
    pub line: usize,
    pub action: Action,
}

pub enum Action {
    Save {
        name: String,
        content: String,
    },
    Run {
        command: String,
        /// With no output shown, the command only has to succeed.
        shown: Option<String>,
    },
}

impl Page {
    /// Fails if a block can be neither run nor excused.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path)?;
        let mut page = Self::default();
        let mut is_next_excused = false;
        for (event, range) in Parser::new(&text).into_offset_iter() {
            let Event::Start(tag) = event else {
                continue;
            };
            let source = &text[range.clone()];
            let line = text[..range.start].lines().count() + 1;
            match tag {
                Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                    page.links.push(dest_url.to_string());
                }
                Tag::Heading { .. } => page.headings.push(words_of(source)),
                Tag::HtmlBlock => is_next_excused = page.add_comment(line, source),
                Tag::CodeBlock(_) if std::mem::take(&mut is_next_excused) => page.excused += 1,
                Tag::CodeBlock(CodeBlockKind::Fenced(language)) => page
                    .add_block(line, &language, &words_of(source))
                    .with_context(|| format!("{}:{line}", path.display()))?,
                _ => {}
            }
        }
        page.check_files_are_used()
            .with_context(|| path.display().to_string())?;
        Ok(Self { text, ..page })
    }

    /// Returns whether the comment excuses the next block.
    fn add_comment(&mut self, line: usize, html: &str) -> bool {
        let comment = html.trim().trim_start_matches("<!--");
        let comment = comment.trim_end_matches("-->").trim();
        if let Some(command) = comment.strip_prefix(PREPARATION) {
            self.add_command(line, command, None);
        }
        comment
            .strip_prefix(NOT_RUN)
            .is_some_and(|why| !why.is_empty())
    }

    fn add_block(&mut self, line: usize, language: &str, content: &str) -> anyhow::Result<()> {
        match (language, file_name(content)) {
            ("console", _) => self.add_session(line, content)?,
            ("sh", _) => self.add_command(line, content, None),
            (_, Some(name)) => {
                let (name, content) = (name.into(), content.into());
                let action = Action::Save { name, content };
                self.steps.push(Step { line, action });
            }
            ("yaml", None) => bail!("start this block with `# NAME.yaml`, and use that file"),
            _ => {}
        }
        Ok(())
    }

    /// Commands follow `$ `, and all other lines are their output.
    fn add_session(&mut self, line: usize, content: &str) -> anyhow::Result<()> {
        ensure!(content.starts_with("$ "), "start this block with `$ `");
        for exchange in format!("\n{content}").split("\n$ ").skip(1) {
            let mut lines = exchange.lines();
            let mut command = lines.next().unwrap_or_default().to_owned();
            while command.ends_with(['\\', '|']) {
                command = format!("{command}\n{}", lines.next().unwrap_or_default());
            }
            let shown = lines.flat_map(|line| [line, "\n"]).collect();
            self.add_command(line, &command, Some(shown));
        }
        Ok(())
    }

    fn add_command(&mut self, line: usize, command: &str, shown: Option<String>) {
        let command = command.trim().into();
        let action = Action::Run { command, shown };
        self.steps.push(Step { line, action });
    }

    fn check_files_are_used(&self) -> anyhow::Result<()> {
        let mut unused = BTreeSet::new();
        for step in &self.steps {
            match &step.action {
                Action::Save { name, .. } => drop(unused.insert(name)),
                Action::Run { command, .. } => unused.retain(|name| !command.contains(*name)),
            }
        }
        ensure!(unused.is_empty(), "no later command names {unused:?}");
        Ok(())
    }

    pub fn runs(&self, part: &str) -> bool {
        self.steps.iter().any(|step| match &step.action {
            Action::Run { command, .. } => command.contains(part),
            Action::Save { .. } => false,
        })
    }

    /// The names in the lab's zones that it mentions.
    pub fn hostnames(&self) -> BTreeSet<&str> {
        let hostname = Regex::new(r"([a-z0-9-]+\.)*example\.(com|org)").unwrap();
        let found = hostname.find_iter(&self.text);
        found.map(|name| name.as_str()).collect()
    }

    /// What a link may have after `#`, by GitHub's rule.
    pub fn anchors(&self) -> Vec<String> {
        let is_kept = |letter: &char| letter.is_alphanumeric() || "-_ ".contains(*letter);
        let anchor = |heading: &String| {
            let kept: String = heading.chars().filter(is_kept).collect();
            kept.to_lowercase().replace(' ', "-")
        };
        self.headings.iter().map(anchor).collect()
    }
}

/// The text of a heading or a block, without its markup.
fn words_of(source: &str) -> String {
    let mut words = String::new();
    for event in Parser::new(source) {
        if let Event::Text(text) | Event::Code(text) = event {
            words += &text;
        }
    }
    words
}

/// A file's first line is a comment that has only its name.
fn file_name(content: &str) -> Option<&str> {
    let name = content.lines().next()?.strip_prefix("# ")?;
    (name.contains(['.', '/']) && !name.contains(' ')).then_some(name)
}
