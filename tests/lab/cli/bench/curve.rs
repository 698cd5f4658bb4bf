//! The plot of propagation against size. Both axes are logarithmic.

use super::plot::{OUR_COLOUR, PEER_COLOUR};
use super::samples::{Samples, quantile};
use std::collections::BTreeMap;

const SIZE: &str = r#"width="640" height="340""#;
const TITLE: &str = "From a new Ingress to its first answer (less is better)";
const SIZES: [usize; 3] = [100, 1000, 10_000];
const MILLISECONDS: [f64; 5] = [1.0, 10.0, 100.0, 1000.0, 10_000.0];
const LEFT: f64 = 90.0;
const BOTTOM: f64 = 300.0;
const DECADE_WIDTH: f64 = 190.0;
const DECADE_HEIGHT: f64 = 62.0;

fn x(routes: usize) -> f64 {
    LEFT + (routes as f64 / SIZES[0] as f64).log10() * DECADE_WIDTH
}

fn y(milliseconds: f64) -> f64 {
    BOTTOM - milliseconds.log10() * DECADE_HEIGHT
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{words}</text>"#)
}

pub fn draw(by_size: &BTreeMap<usize, Samples>) -> String {
    let mut shapes = grid();
    // The upper name is lifted, since the two lines can end close together.
    for (statistic, share, lift) in [("p99", 0.99, 8.0), ("median", 0.5, 0.0)] {
        let points = |side: fn(&Samples) -> &[f64]| {
            let measured = by_size.iter().filter(|(_, all)| !side(all).is_empty());
            Vec::from_iter(measured.map(|(routes, all)| (*routes, quantile(side(all), share))))
        };
        let (ours, peer) = (points(|all| &all.ours), points(|all| &all.peer));
        for (who, colour, points) in [
            ("edgepod", OUR_COLOUR, ours),
            ("Traefik", PEER_COLOUR, peer),
        ] {
            shapes.extend(line(&format!("{who}, {statistic}"), lift, colour, &points));
        }
    }
    let shapes = shapes.join("\n");
    let font = r#"font-family="sans-serif" font-size="12""#;
    let head = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {SIZE} {font}>"#);
    format!("{head}\n<rect {SIZE} fill=\"white\"/>\n{shapes}\n</svg>\n")
}

fn grid() -> Vec<String> {
    let mut shapes = vec![format!(
        r#"<text x="16" y="26" font-weight="bold">{TITLE}</text>"#
    )];
    let right = x(SIZES[SIZES.len() - 1]);
    for time in MILLISECONDS {
        let y = y(time);
        shapes.push(format!(
            r#"<path d="M{LEFT} {y:.0}H{right:.0}" stroke="gainsboro"/>"#
        ));
        shapes.push(text(LEFT - 12.0, y + 4.0, "end", &format!("{time} ms")));
    }
    for routes in SIZES {
        shapes.push(text(
            x(routes),
            BOTTOM + 22.0,
            "middle",
            &format!("{routes} routes"),
        ));
    }
    shapes
}

/// Its name stands beside its last point.
fn line(name: &str, lift: f64, colour: &str, points: &[(usize, f64)]) -> Vec<String> {
    let places = Vec::from_iter(points.iter().map(|(routes, time)| (x(*routes), y(*time))));
    let Some((last_x, last_y)) = places.last() else {
        return Vec::new();
    };
    let path = Vec::from_iter(places.iter().map(|(x, y)| format!("{x:.0},{y:.0}"))).join(" ");
    let mut shapes = vec![
        format!(r#"<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>"#),
        text(last_x + 10.0, last_y + 4.0 - lift, "start", name),
    ];
    for (x, y) in places {
        shapes.push(format!(
            r#"<circle cx="{x:.0}" cy="{y:.0}" r="4" fill="{colour}"/>"#
        ));
    }
    shapes
}
