//! Writes `docs/reference.md` from the CRDs, the flags and the chart's values.

use clap::{Arg, Command, CommandFactory};
use edgepod_lab::{items, text};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const HEADING: &str = "# Reference\n\nMade by `make golden`. Do not edit.\n";
const CHART_VALUES: &str = include_str!("../../charts/edgepod/values.yaml");

/// Every kind has these fields, and a user does not look them up here.
const COMMON_FIELDS: [&str; 4] = ["status", "metadata", "kind", "apiVersion"];
/// An object with at most this many fields is listed again wherever it appears.
const FEW_FIELDS: usize = 3;

pub fn render() -> String {
    let kinds = kinds();
    let commands = commands();
    let excuse = "<!-- not run: these are the chart's defaults, which every lab installs -->";
    format!("{HEADING}{kinds}{commands}\n## Chart values\n\n{excuse}\n```yaml\n{CHART_VALUES}```\n")
}

/// Makes text safe for a cell of a Markdown table.
fn cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}

fn kinds() -> String {
    let mut crds = edgepod::api::crds();
    // The tunnel comes first, because other kinds repeat its fields and refer to them.
    crds.sort_by_key(|crd| {
        let kind = crd.spec.names.kind.clone();
        (kind != "CloudflareTunnel", kind)
    });

    let mut tables = FieldTables {
        page: "\n## Kinds\n\nAll are in `cloudflare.unmango.dev/v1alpha1`.\n".into(),
        listed_at: BTreeMap::new(),
    };
    for crd in crds {
        let schema = json!(crd.spec.versions[0].schema)["openAPIV3Schema"].take();
        tables.add_kind(&crd.spec.names.kind, schema);
    }
    tables.page
}

/// A table of fields for each kind.
struct FieldTables {
    page: String,
    /// Where each set of fields has been listed. Some appear many times, and are listed only once.
    listed_at: BTreeMap<String, String>,
}

impl FieldTables {
    fn add_kind(&mut self, kind: &str, mut schema: Value) {
        let fields = schema["properties"].as_object_mut().unwrap();
        fields.retain(|name, _| !COMMON_FIELDS.contains(&name.as_str()));
        let description = cell(text(&schema["description"]));
        self.page += &format!("\n### {kind}\n\n{description}\n\n");
        self.page += "| Field | Type | |\n|---|---|---|\n";
        self.add_fields(kind, "", &schema);
    }

    fn add_fields(&mut self, kind: &str, prefix: &str, parent: &Value) {
        let Some(fields) = parent["properties"].as_object() else {
            return;
        };
        for (name, field) in fields {
            let mut path = format!("{prefix}{name}");
            let mut schema = field;
            if let Some(item) = field.get("items") {
                path += "[]";
                schema = item;
            }

            let earlier_place = self.earlier_place(schema);
            let mut type_cell = match &earlier_place {
                Some(place) => format!("as {place}"),
                None => type_name(schema),
            };
            if items(&parent["required"]).contains(&json!(name)) {
                type_cell += ", required";
            }
            let description = cell(text(&field["description"]));
            self.page += &format!("| `{path}` | {type_cell} | {description} |\n");

            if earlier_place.is_none() {
                let place = format!("{kind}'s `{path}`");
                self.listed_at
                    .insert(schema["properties"].to_string(), place);
                self.add_fields(kind, &format!("{path}."), schema);
            }
        }
    }

    /// Where the object's fields are already listed, if they are too many to list again.
    fn earlier_place(&self, schema: &Value) -> Option<String> {
        let fields = &schema["properties"];
        if fields.as_object()?.len() <= FEW_FIELDS {
            return None;
        }
        self.listed_at.get(&fields.to_string()).cloned()
    }
}

/// The values that a field may have, or else its type.
fn type_name(schema: &Value) -> String {
    let choices: Vec<_> = items(&schema["enum"])
        .iter()
        .filter_map(Value::as_str)
        .collect();
    if choices.is_empty() {
        text(&schema["type"]).into()
    } else {
        choices.join(", ")
    }
}

fn commands() -> String {
    let mut page =
        String::from("\n## Commands\n\nA flag is explained under the first command that has it.\n");
    let mut explained_rows = BTreeSet::new();
    for command in edgepod::cli::Cli::command().get_subcommands() {
        page += &command_section(command, &mut explained_rows);
    }
    page
}

fn command_section(command: &Command, explained_rows: &mut BTreeSet<String>) -> String {
    let mut new_rows = String::new();
    let mut repeated_flags = Vec::new();
    for flag in command.get_arguments().filter(|flag| !flag.is_hide_set()) {
        let row = flag_row(flag);
        if explained_rows.insert(row.clone()) {
            new_rows += &row;
        } else {
            repeated_flags.push(flag_name(flag));
        }
    }

    let about = command.get_about().unwrap();
    let mut section = format!("\n### edgepod {}\n\n{about}.\n", command.get_name());
    if !new_rows.is_empty() {
        section += "\n| Flag | Variable | Default | |\n|---|---|---|---|\n";
        section += &new_rows;
    }
    if !repeated_flags.is_empty() {
        section += &format!("\nAlso {}.\n", repeated_flags.join(", "));
    }
    section
}

fn flag_name(flag: &Arg) -> String {
    match flag.get_long() {
        Some(long) => format!("`--{long}`"),
        None => format!("`{}`", flag.get_id().as_str().to_uppercase()),
    }
}

fn flag_row(flag: &Arg) -> String {
    let name = flag_name(flag);
    let variable = match flag.get_env() {
        Some(variable) => format!("`{}`", variable.display()),
        None => String::new(),
    };
    let default = match flag.get_default_values().first() {
        Some(default) => default.display().to_string(),
        None => String::new(),
    };
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    format!("| {name} | {variable} | {default} | {} |\n", cell(&help))
}
