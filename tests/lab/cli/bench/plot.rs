//! The picture in docs/performance.md: a pair of bars for each row that has a peer, each pair on
//! its own scale.

use super::report::Figures;
use std::collections::BTreeMap;

struct Panel {
    row: &'static str,
    title: &'static str,
    unit: &'static str,
    peer: &'static str,
}

const TRAEFIK: &str = "cloudflared + Traefik";
const STATIC: &str = "static Envoy";
const PANELS: [Panel; 6] = [
    Panel {
        row: "memory_idle",
        title: "Memory, 10 routes (less is better)",
        unit: "MiB",
        peer: TRAEFIK,
    },
    Panel {
        row: "memory_1000",
        title: "Memory, 1,000 routes (less is better)",
        unit: "MiB",
        peer: TRAEFIK,
    },
    Panel {
        row: "propagation_p99",
        title: "A new route served, p99 (less is better)",
        unit: "ms",
        peer: TRAEFIK,
    },
    Panel {
        row: "cold_start",
        title: "Cold start (less is better)",
        unit: "ms",
        peer: STATIC,
    },
    Panel {
        row: "throughput_tunnel",
        title: "Throughput through the tunnel (more is better)",
        unit: "req/s",
        peer: TRAEFIK,
    },
    Panel {
        row: "throughput",
        title: "Throughput at the listener (more is better)",
        unit: "req/s",
        peer: STATIC,
    },
];
const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 440;
const PANEL_HEIGHT: usize = 90;
/// The room for a contender's name, to the left of its bar.
const NAME_WIDTH: usize = 140;
const LONGEST_BAR: f64 = 190.0;
pub const OUR_COLOUR: &str = "#d9640f";
pub const PEER_COLOUR: &str = "#8b949e";

pub fn draw(results: &BTreeMap<&str, Figures>) -> String {
    let measured = PANELS
        .iter()
        .filter(|panel| results.contains_key(panel.row));
    let mut shapes = Vec::new();
    for (place, panel) in measured.enumerate() {
        let x = place % COLUMNS * PANEL_WIDTH + 16;
        let y = place / COLUMNS * PANEL_HEIGHT + 26;
        shapes.extend(panel.draw(x, y, results[panel.row]));
    }
    let shapes = shapes.join("\n");

    let width = PANEL_WIDTH * COLUMNS;
    let height = PANEL_HEIGHT * PANELS.len() / COLUMNS + 8;
    let size = format!(r#"width="{width}" height="{height}""#);
    let font = r#"font-family="sans-serif" font-size="12""#;
    let head = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>"#);
    format!("{head}\n<rect {size} fill=\"white\"/>\n{shapes}\n</svg>\n")
}

impl Panel {
    fn draw(&self, x: usize, y: usize, figures: Figures) -> Vec<String> {
        let Self { title, unit, .. } = self;
        let largest = figures.ours.max(figures.peer);
        let bar = |top: usize, who: &str, value: f64, colour: &str| {
            let left = x + NAME_WIDTH;
            let width = value / largest * LONGEST_BAR;
            let after_bar = left as f64 + width + 6.0;
            let baseline = top + 14;
            let size = format!(r#"width="{width:.0}" height="18""#);
            [
                format!(r#"<text x="{x}" y="{baseline}">{who}</text>"#),
                format!(r#"<rect x="{left}" y="{top}" {size} fill="{colour}"/>"#),
                format!(r#"<text x="{after_bar:.0}" y="{baseline}">{value:.0} {unit}</text>"#),
            ]
        };
        let heading = format!(r#"<text x="{x}" y="{y}" font-weight="bold">{title}</text>"#);
        let mut shapes = vec![heading];
        shapes.extend(bar(y + 10, "edgepod", figures.ours, OUR_COLOUR));
        shapes.extend(bar(y + 34, self.peer, figures.peer, PEER_COLOUR));
        shapes
    }
}
