//! The targets, and the samples judged against them.

use super::contender::Contender;
use super::samples::{Samples, quantile};
use super::{curve, plot};
use edgepod_lab::repository;
use serde_json::{Map, json};
use std::collections::BTreeMap;
use std::{fmt, fs};

pub struct Row {
    pub name: &'static str,
    /// The quantile that stands for the samples.
    share: f64,
    target: Target,
}

#[derive(Clone, Copy)]
enum Target {
    OursAtMost(f64),
    RatioAtMost(f64),
    RatioAtLeast(f64),
}

const fn median(name: &'static str, target: Target) -> Row {
    Row {
        name,
        share: 0.5,
        target,
    }
}

const fn p99(name: &'static str, target: Target) -> Row {
    Row {
        name,
        share: 0.99,
        target,
    }
}

pub const ROWS: [Row; 16] = [
    p99("propagation_p99", Target::RatioAtMost(0.06)),
    p99("propagation_growth", Target::RatioAtMost(3.0)),
    p99("endpoints_p99", Target::RatioAtMost(0.06)),
    median("churn_cpu", Target::RatioAtMost(0.25)),
    median("memory_idle", Target::RatioAtMost(0.8)),
    median("memory_1000", Target::RatioAtMost(0.8)),
    median("memory_own", Target::OursAtMost(20.0)),
    median("memory_own_10000", Target::OursAtMost(100.0)),
    median("cold_start", Target::RatioAtMost(1.5)),
    median("throughput", Target::RatioAtLeast(0.95)),
    median("throughput_tunnel", Target::RatioAtLeast(1.05)),
    median("throughput_guarded", Target::RatioAtLeast(1.0)),
    median("transfer", Target::RatioAtLeast(0.9)),
    median("growth", Target::RatioAtMost(10.0)),
    median("churn_errors", Target::OursAtMost(0.0)),
    median("idle_writes", Target::OursAtMost(0.0)),
];

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OursAtMost(most) => write!(formatter, "ours at most {most}"),
            Self::RatioAtMost(most) => write!(formatter, "at most {most}"),
            Self::RatioAtLeast(least) => write!(formatter, "at least {least}"),
        }
    }
}

/// The two numbers that stand for a row's samples.
#[derive(Clone, Copy)]
pub struct Figures {
    pub ours: f64,
    pub peer: f64,
}

impl Figures {
    fn ratio(self) -> f64 {
        // JSON has no number for 0/0.
        if self.ours == 0.0 {
            0.0
        } else {
            self.ours / self.peer
        }
    }
}

impl Row {
    fn figures(&self, samples: &Samples) -> Figures {
        Figures {
            ours: quantile(&samples.ours, self.share),
            peer: quantile(&samples.peer, self.share),
        }
    }

    fn is_met(&self, figures: Figures) -> bool {
        match self.target {
            Target::OursAtMost(most) => figures.ours <= most,
            Target::RatioAtMost(most) => figures.ratio() <= most,
            Target::RatioAtLeast(least) => figures.ratio() >= least,
        }
    }

    fn print(&self, samples: &Samples) {
        let figures = self.figures(samples);
        let ours = with_range(figures.ours, &samples.ours);
        let peer = with_range(figures.peer, &samples.peer);
        let ratio = figures.ratio();
        let remark = if self.is_met(figures) { "" } else { ", MISSED" };
        println!(
            "{:18} {ours:>30} {peer:>30} {ratio:>6.2}  {}{remark}",
            self.name, self.target
        );
    }
}

fn with_range(figure: f64, values: &[f64]) -> String {
    let least = quantile(values, 0.0);
    let most = quantile(values, 1.0);
    format!("{figure:.1} ({least:.1} to {most:.1})")
}

#[derive(Default)]
pub struct Report {
    samples: BTreeMap<&'static str, Samples>,
    /// The times until a new route is served, by the number of routes in place.
    pub propagation: BTreeMap<usize, Samples>,
}

impl Report {
    pub fn add(&mut self, row: &'static str, who: Contender, sample: f64) {
        self.samples.entry(row).or_default().add(who, sample);
    }

    pub fn set(&mut self, row: &'static str, samples: Samples) {
        self.samples.insert(row, samples);
    }

    /// A rate that is measured in several ways is judged by the worst of them.
    pub fn set_slowest(&mut self, row: &'static str, ways: Vec<(String, Samples)>) {
        for (way, samples) in &ways {
            let (ours, peer) = (quantile(&samples.ours, 0.5), quantile(&samples.peer, 0.5));
            println!("{row}, {way}: {ours:.0} against {peer:.0}");
        }
        let ratio = Samples::ratio_of_medians;
        let all = ways.into_iter().map(|(_, samples)| samples);
        let slowest = all.min_by(|one, other| ratio(one).total_cmp(&ratio(other)));
        self.set(row, slowest.unwrap());
    }

    /// Whether a rate's ratio is further from its target than its noise, on either side. Prints the
    /// ratio and the noise.
    pub fn is_decided(&self, name: &str) -> bool {
        let row = ROWS.iter().find(|row| row.name == name);
        let Some(Target::RatioAtLeast(least)) = row.map(|row| row.target) else {
            unreachable!("{name} is not a rate");
        };
        let samples = &self.samples[name];
        let rounds = samples.ours.len();
        let ratio = samples.ratio_of_medians();
        let noise = samples.noise();
        println!(
            "{name} after {rounds} rounds: {ratio:.3} ± {:.3}",
            ratio * noise
        );
        (ratio / least).ln().abs() > noise
    }

    /// Prints the table, and writes `results.json` and the plots. Fails on any miss.
    pub fn finish(&self) -> anyhow::Result<()> {
        println!(
            "\n{:18} {:>30} {:>30} {:>6}  target",
            "", "ours (least to most)", "peer (least to most)", "ratio"
        );
        let mut results = BTreeMap::new();
        let mut missed = Vec::new();
        for row in &ROWS {
            let Some(samples) = self.samples.get(row.name) else {
                continue;
            };
            row.print(samples);
            let figures = row.figures(samples);
            results.insert(row.name, figures);
            if !row.is_met(figures) {
                missed.push(row.name);
            }
        }
        write_files(&results, &self.propagation)?;
        anyhow::ensure!(
            missed.is_empty(),
            "these miss their target: {}",
            missed.join(", ")
        );
        Ok(())
    }
}

fn write_files(
    results: &BTreeMap<&str, Figures>,
    propagation: &BTreeMap<usize, Samples>,
) -> anyhow::Result<()> {
    let mut rows = Map::new();
    for row in &ROWS {
        if let Some(figures) = results.get(row.name) {
            let entry =
                json!({"ours": figures.ours, "peer": figures.peer, "ratio": figures.ratio()});
            rows.insert(row.name.into(), entry);
        }
    }
    let folder = repository().join("target/bench");
    fs::create_dir_all(&folder)?;
    fs::write(
        folder.join("results.json"),
        serde_json::to_string_pretty(&rows)?,
    )?;
    fs::write(folder.join("plot.svg"), plot::draw(results))?;
    fs::write(folder.join("propagation.svg"), curve::draw(propagation))?;
    Ok(())
}
